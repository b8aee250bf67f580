"""The scan against plain NumPy, and what is particular to the inverted lists."""

import numpy as np
import pytest
from support import assert_same, clustered, exact_scores, recall, spilled, unit

from tash_index import SearchParameters, TASHIndex, clone_index
from tash_index.encoder.lists.centroids import Centroids
from tash_index.encoder.lists.frame import Frame
from tash_index.encoder.lists.model import BinaryModel
from tash_index.search.pipeline import search_directly
from tash_index.stores.lists import quantizer
from tash_index.stores.lists.store import InvertedStore

NINE = SearchParameters(nprobe=9).settings


def filled(x, nbits=None, **options):
    index = TASHIndex(x.shape[1], nbits, **options)
    index.train(x)
    index.add(x)
    return index


def model_scores(index, queries):
    """What the model says of every row, without tables or blocks."""
    store = index._collection.store
    codes = store.codes(np.arange(index.ntotal))
    metric = "l2" if index.metric == "l2" else "ip"
    mapped = index._collection.space.apply(queries)
    return exact_scores(mapped, store.decode(codes), metric) + store.score_offsets(codes)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize(("d", "nbits"), [(5, 8), (19, 72), (40, 200)])
def test_the_scan_scores_rows_as_the_model_does(metric, d, nbits):
    index, queries = filled(clustered(700, d), nbits, nlist=9, metric=metric), clustered(40, d, seed=1)
    index.nprobe = 9
    expected = model_scores(index, queries)
    scores, rows = index._collection.searcher().search(
        index._collection.space.apply(queries), 700, NINE, None
    )
    floored = np.maximum(expected, scores.min()) if metric == "l2" else expected  # no distance is 0 or less
    np.testing.assert_allclose(scores, np.take_along_axis(floored, rows, 1), atol=2e-3 * expected.std())
    assert recall(index.search(queries, 10)[1], expected) > 0.98  # which the rounded tables shortlist


def test_codes_too_long_for_one_16_bit_sum():
    nbits, rng = 4400, np.random.default_rng(0)
    origin = np.zeros((1, 4), np.float32)
    centroids = Centroids.rounded(origin[0], origin, 1.0, False, fine=True)
    frame = Frame.rounded(np.full((nbits, 4), 1 / nbits, np.float32), 1.0)
    index = TASHIndex(4, nbits, nlist=1)
    store = InvertedStore(quantizer.Quantizer(BinaryModel(centroids, frame, 1.0)))
    index._collection.store, index._collection.vectors = store, None
    codes = np.zeros((20, nbits // 8 + 8), np.uint8)
    codes[:, :-8] = np.packbits(rng.random((20, nbits)) < np.linspace(0, 1, 20)[:, None], axis=1)
    codes[:, -8:-6] = np.array([~np.uint16(np.float32(1).view(np.uint32) >> 15)]).view(np.uint8)
    index.add_sa_codes(codes)
    query = np.ones((1, 4), np.float32)
    expected = exact_scores(query, store.decode(codes), "l2") + store.score_offsets(codes)
    assert index.search(query, 3)[1].tolist() == np.argsort(expected)[:, :3].tolist()
    estimates = store.quantizer.workspaces.own.probing.scan.estimates[:20]
    np.testing.assert_allclose(estimates, expected[0], atol=0.1)


@pytest.fixture(scope="module", params=["l2", "ip", "cosine", "l2 spilled", "l2 grouped", "cosine grouped"])
def many_lists(request):
    x = clustered(6000, 24)
    x, (metric, *form) = np.vstack([x, x[:300]]), request.param.split()
    if not form:
        return filled(x, nlist=150, metric=metric, rerank="sq8")
    return spilled(x, metric, in_groups=form == ["grouped"])


def test_rows_are_in_two_lists_only_where_neighbours_lie_far_apart():
    def copies(x, **options):
        index = TASHIndex(64, **options)
        index.train(x, expected_rows=50_000)
        return index._collection.store.quantizer.copies

    scattered = np.random.default_rng(0).standard_normal((12_000, 64))
    assert copies(scattered) == 2
    assert copies(scattered * 0.5 ** np.arange(64)) == 1
    assert copies(scattered, nlist=200, rerank="sq8") == copies(scattered, nlist="auto") == 1


@pytest.mark.parametrize("nprobe", [None, 1, 4, 40, 1000])
def test_a_query_finds_the_same_alone_and_in_a_batch(many_lists, nprobe):
    """Duplicates make ties."""
    many_lists.nprobe, queries = nprobe, clustered(300, 24, seed=1)
    together = many_lists.search(queries, 7)
    assert all(len(set(line)) == 7 for line in together[1].tolist())
    for size in (1, 12):
        parts = [many_lists.search(queries[at : at + size], 7) for at in range(0, 300, size)]
        assert_same(together, [np.vstack(column) for column in zip(*parts, strict=True)])
    assert_same(together, clone_index(many_lists).search(queries, 7))


def test_a_target_of_one_and_a_large_k_find_everything(many_lists):
    many_lists.nprobe, queries = None, clustered(20, 24, seed=1)
    scores = exact_scores(queries, many_lists.reconstruct_n(), many_lists.metric)
    assert recall(many_lists.search(queries, 10, params=SearchParameters(target_recall=1))[1], scores) == 1
    assert (np.sort(many_lists.search(queries, 6300)[1]) == np.arange(6300)).all()


def test_removing_and_merging_keep_both_codes_of_a_row(many_lists):
    index, other, queries = clone_index(many_lists), clone_index(many_lists), clustered(50, 24, seed=1)
    index.nprobe = other.nprobe = 1000
    expected = index.search(queries, 5)[0]
    index.remove_ids(np.arange(3000))
    other.remove_ids(np.arange(3000, 6300))
    assert index.search(queries, 50)[1].min() >= 3000
    index.merge_from(other)
    np.testing.assert_allclose(index.search(queries, 5)[0], expected, rtol=0.02)


@pytest.mark.parametrize("count", [1, 1500])
def test_the_direct_call_takes_plain_input_and_declines_the_rest(many_lists, count):
    many_lists.nprobe, query = 20, clustered(count, 24, seed=1)

    def quick(x, k):
        return search_directly(many_lists._collection, many_lists._settings, None, x, k)

    assert_same(quick(query, 3), many_lists.search(query.astype(float), 3))
    for x, k in (
        (np.vstack([query[1:], query[:1] * np.nan]), 3),
        (query * 1e16, 3),
        (query[:, 1:].copy(), 3),
        (query, 0),
        (query, 10**6),
    ):
        assert quick(x, k) is None


def test_queries_probe_nprobe_lists_on_average_and_all_of_them_on_request():
    index = filled(clustered(6000, 24), nlist=150)
    totals = index._collection.store.quantizer.totals

    def probes(query):
        before = totals[0]
        index.search(query[None], 1)
        return totals[0] - before

    index.nprobe = 10
    counts = np.array([probes(query) for query in clustered(500, 24, seed=1)])
    assert 9 < counts.mean() < 11 and 3 <= counts.min() < 10 < counts.max() <= 25
    index.nprobe = 150
    assert {probes(query) for query in clustered(50, 24, seed=1)} == {150}


@pytest.mark.parametrize("nbits", [8, 16, 40])
def test_more_probes_do_not_lower_the_recall_of_short_codes(nbits):
    rng = np.random.default_rng(0)
    x = 1.5 * rng.standard_normal((60, 64))[rng.integers(60, size=6200)] + rng.standard_normal((6200, 64))
    index, scores = filled(x[200:], nbits, nlist=64), exact_scores(x[:200], x[200:], "l2")
    few, every = (recall(index.search(x[:200], 10, params=SearchParameters(n))[1], scores) for n in (1, 64))
    assert every >= few - 0.01 > 0.1


@pytest.mark.parametrize(("power", "expected"), [(1.0, True), (0.0, False)])
def test_only_a_steep_spectrum_gets_a_basis(power, expected):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((3050, 300)) / np.arange(1, 301) ** power) @ np.linalg.qr(
        rng.random((300, 300))
    ).Q
    index = filled(x[50:], 96, nlist=90, rerank="float32")
    assert (index._collection.store.quantizer.model.frame.basis is not None) == expected
    if expected:
        assert recall(index.search(x[:50], 10)[1], exact_scores(x[:50], x[50:], "l2")) > 0.95


def test_inner_product_over_widely_varied_lengths_needs_few_lists():
    rng = np.random.default_rng(0)
    x, queries = unit(rng.standard_normal((8000, 32))) * rng.lognormal(0, 1, (8000, 1)), clustered(100, 32)
    index = filled(x, nlist=200, metric="ip", rerank="sq8")
    index.nprobe = 8
    assert recall(index.search(queries, 10)[1], exact_scores(queries, x, "ip")) > 0.9


@pytest.mark.parametrize("spacing", [10, 100])
def test_tight_clusters_far_apart_are_ranked_as_well_as_one(spacing):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4100, 32)) + spacing * rng.standard_normal((8, 32))[rng.integers(8, size=4100)]
    index = filled(x[100:], 128, nlist=32)
    assert recall(index.search(x[:100], 10)[1], exact_scores(x[:100], x[100:], "l2")) > 0.8


def test_the_default_nprobe_rises_for_data_without_clusters():
    x = np.random.default_rng(0).standard_normal((8200, 32))
    index = filled(x[200:], nlist="auto", rerank="float32")
    assert recall(index.search(x[:200], 10)[1], exact_scores(x[:200], x[200:], "l2")) > 0.9
    assert filled(x[200:, :3], nlist=index.nlist).nprobe < index.nprobe / 3
