"""Fixtures that run a test on every store, rerank store and metric."""

import faiss
import pytest
from hypothesis import HealthCheck, settings
from support import CONFIGS, COVERING, STORES, Config

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=CONFIGS, ids=str)
def config(request):
    """All 36 combinations of store, rerank store and metric."""
    return request.param


@pytest.fixture(params=COVERING, ids=str)
def some_config(request):
    """12 of them, which hold every pair of choices; for costlier tests."""
    return request.param


@pytest.fixture(params=STORES)
def store_config(request):
    """Each store, with L2 and an sq8 rerank store."""
    return Config(request.param, "sq8", "l2")


@pytest.fixture
def index(config):
    """A trained index of its own that holds `support.BASE` under the ids 0, 1, 2..."""
    return config.filled()


@pytest.fixture
def set_threads():
    """`faiss.omp_set_num_threads`, undone after the test."""
    before = faiss.omp_get_max_threads()
    yield faiss.omp_set_num_threads
    faiss.omp_set_num_threads(before)
