"""The benchmark class, loaded as the harnesses load it. plugins/ann/compare.py runs the real ones."""

import importlib
import shutil
import sys
from itertools import product
from pathlib import Path

import faiss
import numpy as np
import pytest
from hosts import require

yaml = require("yaml")

PLUGIN = Path(__file__).parents[2] / "plugins" / "ann"
X = np.random.default_rng(0).normal(size=(2050, 24)).astype(np.float32)
TRAIN, TEST = X[50:], X[:50]


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    root = tmp_path_factory.mktemp("harness")
    for folder in ("base", "tash"):
        (root / "algorithms" / folder).mkdir(parents=True)
    (root / "algorithms" / "base" / "module.py").write_text("class BaseANN: ...")
    shutil.copy(PLUGIN / "module.py", root / "algorithms" / "tash")
    sys.path.insert(0, str(root))
    yield importlib.import_module("algorithms.tash.module")
    sys.path.remove(str(root))


def entries(harness):
    return yaml.safe_load((PLUGIN / harness / "config.yml").read_text())["float"]["any"]


def combinations(grid):
    return list(product(*(values if isinstance(values, list) else [values] for values in grid)))


def test_both_harnesses_have_the_same_grids_for_all_three_stores():
    first, second = (
        [(entry["constructor"], entry["run_groups"]) for entry in entries(harness)]
        for harness in ("ann-benchmarks", "vibe")
    )
    assert first == second and len(first) == 3


@pytest.mark.parametrize(("number", "metric"), [(0, "euclidean"), (1, "angular"), (2, "ip")])
def test_a_grid_runs_from_low_recall_to_high(module, number, metric):
    entry = entries("vibe")[number]
    group = entry["run_groups"]["base"]
    algorithm = getattr(module, entry["constructor"])(metric, *combinations(group["args"])[0])
    algorithm.fit(TRAIN)
    rows = TRAIN / np.linalg.norm(TRAIN, axis=1, keepdims=True) if metric == "angular" else TRAIN
    truth = faiss.knn(TEST, rows, 10, faiss.METRIC_L2 if number == 0 else faiss.METRIC_INNER_PRODUCT)[1]
    recalls = []
    for arguments in combinations(group["query_args"]):
        algorithm.set_query_arguments(*arguments)
        algorithm.batch_query(TEST, 10)
        found = np.array(algorithm.get_batch_results())
        assert algorithm.query(TEST[0], 10).tolist() == found[0].tolist()
        recalls.append((found[:, :, None] == truth[:, None]).any(2).mean())
    assert min(recalls) < 0.6 and max(recalls) >= 0.98
    assert f"={arguments[-1]})" in str(algorithm)
    assert sorted(algorithm.query(TEST[0], 3000)) == list(range(2000))  # no padding
