"""The scan against plain NumPy, and what is particular to the inverted lists."""

import numpy as np
import pytest
from support import assert_same, clustered, exact_scores, recall, unit

from tash_index import TASHIndex
from tash_index.encoder.lists.centroids import Centroids
from tash_index.encoder.lists.frame import Frame
from tash_index.encoder.lists.int7 import follow
from tash_index.encoder.lists.model import BinaryModel
from tash_index.search import shortcut
from tash_index.stores.lists.store import InvertedStore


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
    scores, rows = index._collection.store.search(index._collection.space.apply(queries), 700, 9, None, True)
    np.testing.assert_allclose(scores, np.take_along_axis(expected, rows, 1), atol=2e-3 * expected.std())
    assert recall(index.search(queries, 10)[1], expected) > 0.98

    scores, rows = index._collection.store.search(index._collection.space.apply(queries), 700, 9, None, False)
    assert np.abs(scores - np.take_along_axis(expected, rows, 1)).mean() < 0.02 * expected.std()


def test_codes_too_long_for_one_16_bit_sum():
    nbits, rng = 4400, np.random.default_rng(0)
    origin = np.zeros((1, 4), np.float32)
    centroids = Centroids.rounded(origin[0], origin, 1.0, None, False, True)
    frame = Frame.rounded(np.full((nbits, 4), 1 / nbits, np.float32), 1.0)
    store = InvertedStore(BinaryModel("l2", centroids, frame, 1.0, None, 0.0))
    codes = np.zeros((20, nbits // 8 + 8), np.uint8)
    codes[:, :-8] = np.packbits(rng.random((20, nbits)) < np.linspace(0, 1, 20)[:, None], axis=1)
    codes[:, -8:-6] = np.array([~np.uint16(np.float32(1).view(np.uint32) >> 15)]).view(np.uint8)
    store.append(codes)
    query = np.ones((1, 4), np.float32)
    scores, rows = store.search(query, 20, 1, None, False)
    expected = exact_scores(query, store.decode(codes), "l2") + store.score_offsets(codes)
    np.testing.assert_allclose(scores, expected[0, rows], atol=0.1)


@pytest.fixture(scope="module", params=["l2", "ip", "cosine"])
def many_lists(request):
    x = clustered(6000, 24)
    return filled(np.vstack([x, x[:300]]), nlist=150, metric=request.param, rerank="sq8")


@pytest.mark.parametrize("nprobe", [1, 4, 40, 150])
def test_a_query_finds_the_same_alone_and_in_a_batch(many_lists, nprobe):
    """Three ways through: one fused call, query by query, and list by list. Duplicates make ties."""
    many_lists.nprobe, queries = nprobe, clustered(300, 24, seed=1)
    together = many_lists.search(queries, 7)
    for size in (1, 12):
        parts = [many_lists.search(queries[at : at + size], 7) for at in range(0, 300, size)]
        assert_same(together, [np.vstack(column) for column in zip(*parts, strict=True)])


def test_the_shortcut_takes_plain_calls_and_declines_the_rest(many_lists):
    many_lists.nprobe, query = 20, clustered(1, 24, seed=1)

    def quick(x, k):
        return shortcut.search(many_lists._collection, many_lists._settings, x, k)

    assert_same(quick(query, 3), many_lists.search(query.astype(float), 3))
    for x, k in (
        (query * np.nan, 3),
        (query * 1e16, 3),
        (query[:, 1:].copy(), 3),
        (query, 0),
        (query, 10**6),
    ):
        assert quick(x, k) is None


def test_queries_probe_nprobe_lists_on_average_and_all_of_them_on_request():
    routes = filled(clustered(6000, 24), nlist=150)._collection.store._model.routes
    counts = follow(routes, clustered(500, 24, seed=1), 10).counts
    assert 9 < counts.mean() < 11 and 3 <= counts.min() < 10 < counts.max() <= 25
    assert (follow(routes, clustered(500, 24, seed=1), 150).counts == 150).all()


@pytest.mark.parametrize(("power", "expected"), [(1.0, True), (0.0, False)])
def test_only_a_steep_spectrum_gets_a_basis(power, expected):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((3050, 300)) / np.arange(1, 301) ** power) @ np.linalg.qr(
        rng.random((300, 300))
    ).Q
    index = filled(x[50:], 96, nlist=90, rerank="float32")
    assert (index._collection.store._model.frame.basis is not None) == expected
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
