"""Degenerate data gives real recall and true distances, and no numerical warning."""

import numpy as np
import pytest
from support import METRICS, STORES, Config, D, as_scores, clustered, exact_scores, recall

from tash_index import clone_index
from tash_index.base import checks

pytestmark = pytest.mark.filterwarnings("error")

COUNT = 430  # the first 30 are the queries
X, RNG, ROW = clustered(COUNT), np.random.default_rng(0), np.arange(COUNT)[:, None]
CASES = {
    "all rows equal": X[np.zeros(COUNT, int)],
    "all zero": 0 * X,
    "some zero": X * (ROW % 3 > 0),
    "constant columns": np.where(np.arange(D) % 2, X, 7),
    "rank 3": clustered(COUNT, 3) @ RNG.standard_normal((3, D)),
    "heavy duplicates": X[RNG.integers(12, size=COUNT)],
    "one dimension": clustered(COUNT, 1),
    "one giant list": X * np.where(ROW > COUNT - 12, 30, 1),
    "scale 1e-9": X * 1e-9,
    "scale 1e9": X * 1e9,
    "the largest values": X * (0.99 * checks.MAX_MAGNITUDE / np.abs(X).max()),
    "a large offset": X + 1e4,
    "outliers": X * np.where(ROW % 140 == 139, 1e6, 1),
    "columns in different units": X * np.logspace(-3, 3, D),
}


def searched(config, rows, **changes):
    """The recall, and the largest error of a distance relative to the query's typical score."""
    queries, x = np.split(rows.astype(np.float32), [30])
    index = config.untrained(x.shape[1], **changes)
    index.train(x)
    index.add(x)
    distances, found = clone_index(index).search(queries, 10)
    scores = exact_scores(queries, x, config.metric)
    true = np.take_along_axis(scores, found, 1)
    errors, typical = np.abs(as_scores(distances, config.metric) - true), np.median(np.abs(scores), axis=1)
    return recall(found, scores), (errors / (np.abs(true) + typical[:, None] + 1e-30)).mean()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("case", CASES)
def test_degenerate_data(case, store, metric):
    found, error = searched(Config(store, None, metric), CASES[case])
    least_recall, most_error = (0.9, 0.06) if store == "lists" else (0.7, 0.25)
    assert found >= least_recall and error <= most_error
    if store != "multihash":  # which reranks as the flat store does
        found, error = searched(Config(store, "float32", metric), CASES[case])
        assert found >= 0.96 and error <= 1e-5


@pytest.mark.parametrize("rerank, most_error", [("sq8", 5e-3), ("fp16", 5e-4)])
@pytest.mark.parametrize("case", CASES)
def test_rounded_rerank_stores_on_degenerate_data(case, rerank, most_error):
    found, error = searched(Config("lists", rerank, "l2"), CASES[case])
    assert found >= 0.96 and error <= most_error


def test_tight_clusters_far_apart():
    """Each list has its own centroid, so its codes see the fine detail; the Hamming stores need a rerank."""
    x = X + 1e3 * np.random.default_rng(0).standard_normal((5, D))[ROW[:, 0] % 5]
    assert searched(Config("lists", None, "l2"), x)[0] >= 0.7
    assert searched(Config("lists", "fp16", "l2"), x)[0] >= 0.7
    for store in STORES:
        assert searched(Config(store, "float32", "l2"), x)[0] >= 0.9


@pytest.mark.parametrize("store, metric", [("lists", "l2"), ("multihash", "cosine")])
def test_4096_dimensions(store, metric):
    x = X[:230] @ np.random.default_rng(0).standard_normal((D, 4096))
    found, error = searched(Config(store, "sq8", metric), x, nbits=48)
    assert found >= 0.95 and error <= 5e-3


def test_a_single_list():
    assert searched(Config("lists", None, "l2"), X, nlist=1)[0] >= 0.9
