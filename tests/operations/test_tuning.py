"""`tune` and `build`: the recall they promise is what fresh queries get."""

import numpy as np
import pytest
from support import BASE, STORES, Config, clustered, exact_scores, recall

from tash_index import TASHIndex, build
from tash_index.operations.rounding import choose_rerank

X, FRESH = clustered(8000, 48), clustered(500, 48, seed=1)


def fresh_recall(index, x=X, queries=FRESH, k=10):
    return recall(index.search(queries, k)[1], exact_scores(queries, x, index.metric))


@pytest.mark.parametrize(("metric", "target"), [("l2", 0.8), ("l2", 0.99), ("ip", 0.95), ("cosine", 0.9)])
def test_build_reaches_its_target_without_much_to_spare(metric, target):
    index = build(X, metric, target)
    assert target - 0.01 <= fresh_recall(index) < target + 0.06
    assert index.nprobe < index.nlist / 2


def test_a_row_is_not_its_own_neighbour():
    """With k = 1 it would make any setting look perfect."""
    index = build(X, target_recall=0.9, k=1)
    assert fresh_recall(index, k=1) > 0.87


@pytest.mark.parametrize("store", STORES)
def test_tune_with_the_users_queries_and_vectors(store):
    index, queries = Config(store, "float32", "l2").filled(), 3 * clustered(400, seed=5)
    index.remove_ids(np.arange(50))
    report = index.tune(0.97, queries=queries, vectors=BASE[50:])
    assert report.reached and report.k_factor == index.k_factor
    measured = recall(index.search(queries, 10)[1] - 50, exact_scores(queries, BASE[50:], "l2"))
    assert measured == pytest.approx(report.recall) and measured >= 0.97


def test_codes_alone_need_vectors_and_say_when_they_fall_short():
    index = TASHIndex(48, 32, nlist=50)
    index.train(X)
    index.add(X)
    with pytest.raises(ValueError, match="vectors="):
        index.tune(0.9)
    with pytest.warns(UserWarning, match="no setting reaches recall 0.9"):
        report = index.tune(0.9, vectors=X)
    assert not report and abs(report.recall - fresh_recall(index)) < 0.03


def test_the_rounding_of_the_rerank_store_is_not_mistaken_for_the_truth():
    rng = np.random.default_rng(0)
    x = (
        rng.standard_normal((4300, 24)) + 60 * rng.standard_normal((6, 24))[rng.integers(6, size=4300)]
    ).astype("f4")
    index = TASHIndex(24, nlist=24, rerank="sq8")
    index.train(x[300:])
    index.add(x[300:])
    with pytest.warns(UserWarning, match="finer rerank store"):
        report = index.tune(0.95)
    assert abs(report.recall - fresh_recall(index, x[300:], x[:300])) < 0.06
    assert fresh_recall(build(x[300:]), x[300:], x[:300]) >= 0.94


def test_the_smallest_rerank_store_that_suffices_is_chosen():
    assert choose_rerank(np.rint(X * 20), "l2", 0.999) == "sq8"
    assert choose_rerank(X, "l2", 0.9) == "sq8"
    assert choose_rerank(X, "l2", 0.999) != "sq8"


@pytest.mark.parametrize("rows", [1, 2, 11, 200])
def test_build_on_few_rows(rows):
    index = build(X[:rows], ids=np.arange(rows) + 5)
    assert index.search(X[:rows], 1)[1].ravel().tolist() == list(range(5, rows + 5))


@pytest.mark.parametrize(
    "bad", [{"target_recall": 0}, {"target_recall": 95}, {"k": 0}, {"queries": np.ones((2, 3))}]
)
def test_bad_settings_are_refused_and_change_nothing(bad):
    index = Config("lists", "sq8", "l2").filled()
    before = index.nprobe, index.k_factor
    with pytest.raises(ValueError):
        index.tune(**bad)
    assert (index.nprobe, index.k_factor) == before
