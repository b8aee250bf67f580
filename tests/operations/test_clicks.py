"""`refine(queries=)`, for queries that are their items turned, moved and blurred."""

import functools

import numpy as np
import pytest
from scipy.linalg import expm
from support import assert_same

from tash_index import TASHIndex, clone_index, serialize_index
from tash_index.collection.supervision import Supervision

D, N = 12, 400
_rng = np.random.default_rng(0)
X = _rng.standard_normal((N, D)).astype(np.float32)
TURN = expm(0.25 * ((skew := _rng.standard_normal((D, D))) - skew.T))
STORES = {"flat": {"nbits": 32}, "inverted": {"nbits": 32, "nlist": 4}}


def searches(count, seed):
    """Queries, and the (row, id) pair of each one's wanted item."""
    rng = np.random.default_rng(seed)
    wanted = rng.integers(N, size=count)
    queries = X[wanted] @ TURN + 0.3 + 0.2 * rng.standard_normal((count, D))
    return queries.astype(np.float32), np.c_[np.arange(count), wanted]


(Q, PAIRS), (FRESH, FRESH_PAIRS) = searches(150, 1), searches(200, 2)
YES = np.ones(len(PAIRS), bool)


@functools.cache
def _index(store, metric, rerank, clicked):
    if clicked:
        index = filled(store, metric, rerank)
        assert not index.refine(PAIRS, YES, queries=Q, vectors=None if rerank else X).kept_old_model
        return index
    index = TASHIndex(D, metric=metric, rerank=rerank, **STORES[store])
    index.train(X)
    index.add(X)
    return index


def filled(store="inverted", metric="l2", rerank="float32", clicked=False):
    return clone_index(_index(store, metric, rerank, clicked))


def hit_rate(index):
    return (index.search(FRESH, 10)[1] == FRESH_PAIRS[:, 1:]).any(axis=1).mean()


def clicks_of(index):
    log = index._collection.supervision.clicks
    pairs, clicked, _ = log.labels()
    return {(log.queries[query].tobytes(), id_) for query, id_ in pairs[clicked]}


@pytest.mark.parametrize(
    "kind", [("inverted", "l2", "float32"), ("inverted", "cosine", "sq8"), ("flat", "ip", None)], ids=str
)
def test_clicks_help_fresh_queries_keep_the_scale_and_can_be_undone(kind):
    index, original = filled(*kind, clicked=True), filled(*kind)
    assert hit_rate(index) > hit_rate(original) + 0.25
    tenths = [np.median(each.search(FRESH, 10)[0][:, -1]) for each in (index, original)]
    assert tenths[0] == pytest.approx(tenths[1], rel=0.1)
    assert_same(index.search(FRESH[:1], 10), [part[:1] for part in index.search(FRESH, 10)])
    index.undo_refine()
    assert_same(index.search(FRESH, 10), original.search(FRESH, 10))
    assert not clicks_of(index)


def test_items_keep_their_codes_and_their_neighbours():
    index, original = filled(clicked=True), filled()
    np.testing.assert_array_equal(index.sa_encode(X), original.sa_encode(X))
    assert_same(index.knn_graph(5), original.knn_graph(5))


def test_a_log_of_shown_results_with_repeats_and_second_thoughts():
    index = filled()
    queries, wanted = searches(400, 3)
    shown = index.search(queries, 20)[1]
    pairs = np.c_[np.arange(400).repeat(20), shown.ravel()]
    clicked = (shown == wanted[:, 1:]).ravel()
    # The same searches again, in which nothing was clicked.
    report = index.refine(
        np.r_[pairs, np.add(pairs, [400, 0])], np.r_[clicked, 0 * clicked], queries=np.r_[queries, queries]
    )
    assert report.labels == len(pairs) and report.precision_after > report.precision_before
    assert hit_rate(index) > hit_rate(filled()) + 0.2


@pytest.mark.parametrize("seed", range(3))
def test_clicks_at_random_and_clicks_on_the_first_result_change_nothing(seed):
    index = filled()
    shown = index.search(Q, 10)[1]
    for ranks in (np.random.default_rng(seed).integers(10, size=len(Q)), 0):
        assert index.refine(np.c_[PAIRS[:, 0], shown[PAIRS[:, 0], ranks]], YES, queries=Q).kept_old_model
        assert_same(index.search(FRESH, 10), filled().search(FRESH, 10))
        index.undo_refine()


def test_a_few_clicks_wait_for_more():
    index = filled()
    assert "too few" in index.refine(PAIRS[:2], YES[:2], queries=Q).reason
    report = clone_index(index).refine(PAIRS[2:], YES[2:], queries=Q)
    assert report.labels == report.held_out == len(PAIRS) and not report.kept_old_model


def test_clicks_outlive_updates_and_go_with_their_items():
    index = filled(clicked=True)
    every = clicks_of(index)
    index.upsert(X[:100] + 0.01, ids=np.arange(100))
    index.retrain()
    assert clicks_of(index) == every and hit_rate(index) > hit_rate(filled()) + 0.25
    index.remove_ids(np.arange(100))
    assert clicks_of(clone_index(index)) == {click for click in every if click[1] >= 100}
    assert index.refine(PAIRS, YES, queries=Q).missing == np.count_nonzero(PAIRS[:, 1] < 100)
    index.reset()
    assert not clicks_of(clone_index(index))


def test_merging_brings_clicks_along():
    index, other = filled(), filled()
    other.refine(PAIRS[:2], YES[:2], queries=Q)
    index.merge_from(other, N)
    assert clicks_of(index) == {(Q[row].tobytes(), id_ + N) for row, id_ in PAIRS[:2]}


def test_a_new_map_for_items_keeps_what_clicks_taught_and_is_undone_alone():
    index = filled(clicked=True)
    targets = index._collection.space.apply_to_queries(FRESH)
    pairs = np.random.default_rng(0).permuted(np.tile(np.arange(N), (600, 1)), axis=1)[:, :2]
    assert not index.refine(pairs, np.equal(*(X[pairs.T, 0] > 0))).kept_old_model
    space = index._collection.space
    np.testing.assert_allclose(space.apply_to_queries(FRESH), space.apply(targets), atol=1e-3)
    index = clone_index(index)
    index.undo_refine()
    assert_same(index.search(FRESH, 10), filled(clicked=True).search(FRESH, 10))


@pytest.mark.parametrize("x", [X[:1], np.zeros_like(X), X[:, :1] * 1e9], ids=np.shape)
@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_odd_data_stays_searchable(x, metric):
    index = TASHIndex(x.shape[1], metric=metric)
    index.add(x)
    index.refine(PAIRS[:20] % [20, len(x)], YES[:20], queries=Q[:, : x.shape[1]])
    assert np.isfinite(index.search(x[:1], 1)[0]).all()


@pytest.mark.parametrize(
    ("pairs", "queries", "message"),
    [
        ([[len(Q), 0]], Q, "a query's row and then an item's id"),
        ([[-1, 0]], Q, "starts with -1"),
        ([[0, N]], Q, f"id {N} in pair 0 is not in the index"),
        ([[0, 0]], Q[:, 1:], "queries"),
        ([[0, 0]], Q * np.nan, "queries"),
    ],
)
def test_bad_clicks_are_refused_and_change_nothing(pairs, queries, message):
    index = filled()
    with pytest.raises(ValueError, match=message):
        index.refine(pairs, [True], queries=queries)
    np.testing.assert_array_equal(serialize_index(index), serialize_index(filled()))


def test_saved_clicks_must_match_their_queries():
    tree = filled(clicked=True)._collection.supervision.tree()
    Supervision.restore(tree, D)
    tree["clicks"]["queries"] = tree["clicks"]["queries"][1:]
    with pytest.raises(ValueError, match="do not match"):
        Supervision.restore(tree, D)
