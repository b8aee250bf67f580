"""`refine` and `undo_refine` on a whole index, whose few telling columns hide among louder ones."""

import functools

import numpy as np
import pytest
from support import assert_same

from tash_index import TASHIndex, clone_index, serialize_index
from tash_index.collection.collection import Collection
from tash_index.collection.supervision import UNDO_DEPTH, Supervision

D, N = 16, 500
STORES = {"flat": {}, "multihash": {"nhash": 4}, "inverted": {"nlist": 4}}


def classes(count, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=count)
    x = rng.standard_normal((count, D)) * np.r_[[0.3] * 4, [1.5] * (D - 4)]
    x[np.arange(count), y] += 1.5
    return x.astype(np.float32), y


(X, Y), (QUERIES, QUERY_Y) = classes(N, 0), classes(100, 1)


def labels(count, seed=0, y=Y):
    pairs = np.random.default_rng(seed).integers(len(y), size=(count, 2))
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    return pairs, y[pairs[:, 0]] == y[pairs[:, 1]]


@functools.cache
def _filled(store, metric, rerank):
    index = TASHIndex(D, 32, metric=metric, rerank=rerank, **STORES[store])
    index.train(X[:300])
    index.add(X)
    return index


def filled(store="flat", metric="l2", rerank="float32"):
    return clone_index(_filled(store, metric, rerank))


def precision(index, y=Y, queries=QUERIES):
    return (y[index.search(queries, 10)[1]] == QUERY_Y[:, None]).mean()


def assert_same_results(index, other):
    assert_same(index.search(QUERIES, 10), other.search(QUERIES, 10))


@pytest.mark.parametrize("rerank", [None, "float32"])
@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("store", STORES)
def test_refining_improves_search_and_undo_restores_it_after_a_reload(store, metric, rerank):
    index, original = filled(store, metric, rerank), filled(store, metric, rerank)
    vectors = None if rerank else X
    report = index.refine(*labels(600), vectors=vectors)
    assert not report.kept_old_model and report.auc_after > report.auc_before
    assert precision(index) > precision(original) + 0.25
    reloaded = clone_index(index)
    assert_same_results(reloaded, index)
    reloaded.undo_refine(vectors=vectors)
    assert_same_results(reloaded, original)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_results_follow_the_learned_map_and_vectors_stay_the_users(metric):
    index = filled(metric=metric)
    index.refine(*labels(600))
    index.add(QUERIES)
    space, stored = index._collection.space, np.r_[X, QUERIES]
    mapped, (distances, ids) = space.apply(stored), index.search(QUERIES, 5)
    q, found = mapped[N:, None], mapped[ids]
    if metric == "l2":
        expected = space.reported(np.square(q - found).sum(axis=2))
    else:
        expected = -space.reported(-(q * found).sum(axis=2))
    np.testing.assert_allclose(distances, expected, atol=1e-3)
    np.testing.assert_array_equal(index.reconstruct_n(), stored)
    if metric == "cosine":
        np.testing.assert_allclose(index.search(7 * QUERIES, 5)[0], distances, atol=1e-4)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_thresholds_admit_about_as_many_results_as_before(metric):
    index = filled("inverted", metric)
    index.nprobe = 4
    threshold = float(np.median(index.search(QUERIES, 10)[0][:, -1]))
    assert not index.refine(*labels(600)).kept_old_model
    limits, scores, _ = clone_index(index).range_search(QUERIES, threshold)
    assert 7 <= np.median(np.diff(limits)) <= 13
    assert (scores < threshold if metric == "l2" else scores > threshold).all()
    if metric != "ip":  # a copy still scores as a copy
        np.testing.assert_allclose(index.search(X[:5], 1)[0], float(metric == "cosine"), atol=1e-3)
    assert (
        index.search(QUERIES[:1], N + 1)[0][0, -1] == filled("flat", metric).search(X[:1], N + 1)[0][0, -1]
    ).all()


def test_the_report_gives_the_figure_that_decided():
    reports = [filled().refine(*labels(count, seed)) for count in (80, 150, 600) for seed in range(3)]
    assert {report.kept_old_model for report in reports} == {False, True}
    for report in reports:
        assert ("rose from" in str(report)) == (not report.kept_old_model)
        if not report.kept_old_model:
            assert report.precision_after > report.precision_before
            assert f"{report.precision_before:.1%} to {report.precision_after:.1%}" in str(report)


def test_labels_about_removed_items_are_skipped_and_counted():
    index, (pairs, similar) = filled(), labels(600)
    index.remove_ids(np.arange(50))
    report = index.refine(pairs, similar)
    gone = np.count_nonzero(pairs.min(axis=1) < 50)
    assert (report.missing, report.labels) == (gone, len(pairs) - gone) and f"{gone} skipped" in str(report)


def test_labels_accumulate_and_rounding_does_not():
    index, seen = filled(rerank="sq8"), set()
    stored = index.reconstruct_n()
    for seed in range(3):
        pairs, similar = labels(300, seed)
        seen |= set(map(tuple, pairs))
        index = clone_index(index)
        report = index.refine(pairs, similar)
        assert report.labels == len(seen)
        assert seed == 2 or not report.kept_old_model  # by then the first results are right already
    np.testing.assert_array_equal(index.reconstruct_n(), stored)


def test_undo_goes_back_step_by_step_and_at_last_to_the_start():
    index, states = filled(), []
    for seed in range(UNDO_DEPTH + 2):
        states.append(clone_index(index))
        index.refine(*labels(150, seed))
    for state in [*states[:-UNDO_DEPTH:-1], states[0]]:
        index.undo_refine()
        assert_same_results(index, state)
        np.testing.assert_array_equal(
            index._collection.supervision.pairs, state._collection.supervision.pairs
        )
    with pytest.raises(RuntimeError, match="no refinement"):
        index.undo_refine()


def test_undo_after_retraining_does_not_bring_back_a_stale_model():
    index, plain = filled(), filled()
    index.refine(*labels(600))
    for each in (index, plain):
        each.add(QUERIES + 9)
        each.retrain()
    index.undo_refine()
    assert_same_results(index, plain)


@pytest.mark.parametrize("refined_before", [False, True])
@pytest.mark.parametrize("count", [20, 200, 1500])
def test_coin_flips_leave_the_index_alone(count, refined_before):
    index = filled()
    if refined_before:
        index.refine(*labels(600, 9))
    store = index._collection.store
    for seed in range(3):
        pairs = labels(count, seed)[0]
        report = index.refine(pairs, np.random.default_rng(seed).random(len(pairs)) < 0.5)
        assert report.kept_old_model and index._collection.store is store
        index.undo_refine()


def test_twenty_labels_do_no_harm():
    for seed in range(8):
        index = filled()
        index.refine(*labels(20, seed))
        assert precision(index) >= precision(filled()) - 0.02


def test_labels_that_the_metric_already_explains_change_nothing():
    pairs = labels(600)[0]
    distances = np.linalg.norm(X[pairs[:, 0]] - X[pairs[:, 1]], axis=1)
    report = filled().refine(pairs, distances < np.median(distances))
    assert report.kept_old_model and report.auc_before > 0.98


def test_labels_of_one_kind_wait_for_the_other():
    index, (pairs, similar) = filled(), labels(600)
    report = index.refine(pairs[similar], similar[similar])
    assert report.kept_old_model and report.auc_after is None and "no dissimilar pairs" in str(report)
    assert not index.refine(pairs[~similar], similar[~similar]).kept_old_model


def test_a_later_label_corrects_an_earlier_one_and_a_skip_does_not():
    index = filled()
    index.refine([[1, 2], [3, 4], [3, 4]], [1, 1, 1])
    assert index.refine([[2, 1], [3, 4], [5, 6]], [False, None, np.nan]).labels == 2
    pairs, similar, _ = index._collection.supervision.labels()
    assert pairs.tolist() == [[3, 4], [2, 1]] and similar.tolist() == [True, False]


@pytest.mark.parametrize(
    ("pairs", "similar", "message"),
    [
        ([[0, 1], [2, N]], [1, 0], f"id {N} in pair 1 is not in the index"),
        ([[0, 1], [3, 3]], [1, 0], "id 3 with itself"),
        ([[0, 1], [1, 0]], [1, 0], "both similar and not"),
        ([[0, 1, 2]], [1], r"shape \(m, 2\)"),
        ([[0.5, 1]], [1], "integers"),
        ([[0, 1]], [1, 0], "one answer for each"),
        ([[0, 1]], [-1], "not -1"),
        ([[0, 1]], [0.7], "not 0.7"),
        ([[0, 1]], ["no"], "not 'no'"),
    ],
)
def test_bad_labels_are_refused_and_change_nothing(pairs, similar, message):
    index = filled()
    with pytest.raises((ValueError, TypeError), match=message):
        index.refine(pairs, similar)
    np.testing.assert_array_equal(serialize_index(index), serialize_index(filled()))


def test_an_index_of_codes_alone_says_what_it_needs():
    with pytest.raises(ValueError, match="vectors="):
        filled(rerank=None).refine(*labels(600))


def test_an_interrupted_refinement_changes_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    index, before = filled(), serialize_index(filled())
    monkeypatch.setattr(Collection, "_append_rows", interrupt)
    with pytest.raises(KeyboardInterrupt):
        index.refine(*labels(600))
    np.testing.assert_array_equal(serialize_index(index), before)


def test_removal_drops_labels_and_keeps_the_model():
    index, (pairs, similar) = filled(), labels(600)
    index.refine(pairs, similar)
    codes = index.encode(QUERIES)
    index.remove_ids(np.arange(200))
    np.testing.assert_array_equal(index.encode(QUERIES), codes)
    np.testing.assert_array_equal(index._collection.supervision.pairs, pairs[pairs.min(axis=1) >= 200])


def test_own_ids_duplicates_and_removed_rows():
    index = TASHIndex(D, 32)
    index.train(X)
    index.add_with_ids(np.r_[X[::-1][:20], X], np.r_[np.arange(20), np.arange(N)] * 10**10)
    index.remove_ids([(N - 1) * 10**10])
    pairs, similar = labels(600, y=Y[:-1])
    assert not index.refine(pairs * 10**10, similar, vectors=np.r_[X[::-1][:20], X[:-1]]).kept_old_model
    assert (Y[index.search(QUERIES, 10)[1] // 10**10] == QUERY_Y[:, None]).mean() > 0.85


def test_merging_brings_labels_along():
    index, other, (pairs, similar) = filled(), filled(), labels(600)
    other.refine(pairs[:1], similar[:1])
    index.merge_from(other, N)
    assert index._collection.supervision.pairs.tolist() == (pairs[:1] + N).tolist()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_an_untrained_index_stays_exact_in_any_units(scale):
    index = TASHIndex(D)
    index.add((X + 50) * scale)
    index.refine(*labels(600))
    assert not index.is_trained and precision(index, queries=(QUERIES + 50) * scale) > 0.9


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("x", [X[:, :1], X[:3], np.zeros_like(X), np.tile(X[:40], 64)], ids=np.shape)
def test_odd_data_stays_searchable(x, metric):
    index = TASHIndex(x.shape[1], 16, metric=metric, rerank="float32")
    index.train(x)
    index.add(x)
    index.refine(*labels(300, y=Y[: len(x)]))
    distances, ids = index.search(x[:3], 3)
    assert np.isfinite(distances).all() and ids.min() >= 0


def test_the_thread_count_does_not_matter(set_threads):
    files = []
    for threads in (1, 3):
        set_threads(threads)
        index = filled()
        index.refine(*labels(1500))
        files.append(serialize_index(index))
    np.testing.assert_array_equal(*files)


@pytest.mark.parametrize(
    "damage",
    [
        lambda tree: tree.update(answers=tree["answers"] + 2),
        lambda tree: tree.update(batches=tree["batches"][1:]),
        lambda tree: tree.update(pairs=tree["pairs"] * 0),
        lambda tree: tree.update(learned=-1),
        lambda tree: tree["map"].update(rest=float("nan")),
        lambda tree: tree["map"].update(axes=tree["map"]["axes"][1:]),
    ],
)
def test_impossible_saved_labels_are_refused(damage):
    index = filled()
    index.refine(*labels(300))
    tree = index._collection.supervision.tree()
    Supervision.restore(tree, D)
    damage(tree)
    with pytest.raises(ValueError):
        Supervision.restore(tree, D)
