import gc
from dataclasses import replace

import faiss
import numpy as np
import pytest
from support import clustered, exact_scores

from tash_index import TASHIndex, build, serialize_index
from tash_index.encoder.space import QueryMap, Space

D = 20
RNG = np.random.default_rng(0)
X = (RNG.normal(size=(700, D)) * np.linspace(2, 0.5, D) + 1).astype(np.float32)
QUERIES, X = X[:20], X[20:]
IDS = RNG.permutation(len(X)) * 3 + (1 << 40)
METRICS = ["l2", "ip", "cosine"]


def filled(metric, mapped=False, trained=True, **options):
    index = TASHIndex(D, metric=metric, **{"nbits": 32} | options)
    if mapped:
        matrix = (np.eye(D) + 0.2 * np.random.default_rng(1).normal(size=(D, D))).astype(np.float32)
        empty = index._collection
        index._collection = empty.untrained(empty.layout, Space(metric, D, matrix, X.mean(axis=0)))
    if trained:
        index.train(X)
    index.add_with_ids(X, IDS)
    index.remove_ids(IDS[::9])
    index.nprobe = 1000
    return index


def exported(index):
    native = index.to_faiss()
    gc.collect()
    return faiss.deserialize_index(faiss.serialize_index(native))


def shared(found, wanted):
    return (found[:, :, None] == wanted[:, None]).any(axis=2).mean()


def assert_scores_as_the_codes(index):
    collection, native = index._collection, exported(index)
    codes, queries = collection.store.codes(collection.ids.live_rows()), collection.space.apply(QUERIES)
    decoded, offsets = collection.store.decode(codes), collection.store.score_offsets(codes)
    if index.metric == "l2":
        scores = np.maximum(np.square(queries[:, None] - decoded).sum(axis=2) + offsets, 0)
    else:
        scores = queries @ decoded.T - offsets
    assert (native.d, native.ntotal, native.metric_type) == (D, index.ntotal, index.metric_type)
    distances, ids = native.search(QUERIES, index.ntotal)
    by_id = np.take_along_axis(distances, ids.argsort(axis=1), axis=1)
    assert (np.sort(ids) == np.sort(index.ids)).all()
    expected = scores[:, index.ids.argsort()]
    if index.metric == "l2" or not index.nlist:
        np.testing.assert_allclose(by_id, expected, atol=1e-4 * np.abs(scores).max())
    else:  # the correction along the centroid is approximated, to within the codes' own error
        true = queries @ collection.space.apply(X[np.isin(IDS, index.ids)]).T
        assert np.square(by_id - expected).mean() < 1.5 * np.square(true - scores).mean()
    return native


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("store", [{}, {"nhash": 2}, {"nlist": 8}], ids=str)
def test_export_scores_as_the_codes(metric, mapped, store):
    assert_scores_as_the_codes(filled(metric, mapped, **store))


@pytest.mark.parametrize("options", [{"nbits": 8, "nlist": 1}, {"nbits": 88, "nlist": 300}], ids=str)
def test_lists_export_at_any_size(options):
    assert_scores_as_the_codes(filled("l2", **options))


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_export_probes_the_same_lists(metric):
    index = filled(metric, nlist=8)
    index.nprobe = 2
    native = exported(index)
    lists = faiss.extract_index_ivf(native)
    assert lists.nlist == 8 and lists.nprobe in (2, 3)
    assert lists.code_size == (4 + D // 8 + 1 + 8 if metric == "l2" else 4 + 8)
    assert shared(native.search(QUERIES, 5)[1], index.search(QUERIES, 5)[1]) > (
        0.95 if metric == "l2" else 0.85
    )


@pytest.mark.parametrize("metric", METRICS)
def test_untrained_export_is_exact(metric):
    index = filled(metric, mapped=True, trained=False, nlist=8)
    assert (exported(index).search(QUERIES, 5)[1] == index.search(QUERIES, 5)[1]).all()
    assert exported(TASHIndex(D, metric=metric)).ntotal == 0


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("store", [{"nlist": 8}, {"nhash": 2}], ids=str)
def test_export_keeps_the_rerank_store_and_the_map_for_queries(metric, store):
    index = filled(metric, mapped=True, rerank="float32", **store)
    index.k_factor, index.nflip = len(X), 16
    query_map = QueryMap(np.eye(D, dtype=np.float32)[::-1].copy(), np.ones(D, np.float32))
    index._collection = replace(index._collection, space=index._collection.space.with_query_map(query_map))
    (distances, ids), expected = exported(index).search(QUERIES, 5), index.search(QUERIES, 5)
    assert np.array_equal(ids, expected[1])
    np.testing.assert_allclose(distances, expected[0], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("reranked", [True, False])
def test_export_keeps_the_recall_at_under_twice_the_size(metric, reranked):
    x, queries = clustered(5000, 96), clustered(400, 96, seed=1)
    if reranked:
        index = build(x, metric)
    else:
        index = TASHIndex(96, nlist=32, metric=metric)
        index.train(x)
        index.add(x)
    truth = exact_scores(queries, x, metric).argsort(axis=1)[:, :10]
    native = exported(index)
    assert shared(native.search(queries, 10)[1], truth) > shared(index.search(queries, 10)[1], truth) - 0.02
    assert metric == "l2" or len(faiss.serialize_index(native)) < 2 * len(serialize_index(index))


@pytest.mark.parametrize(
    ("rerank", "x", "size"),
    [
        ("sq8", np.clip(np.rint(20 * X + 100), 0, 255), 1),
        ("fp16", X, 2),
        ("fp16", 1e6 * X, 4),
        ("fp16", X + 3000, 4),
    ],
    ids=["bytes", "halves", "large", "off centre"],
)
def test_vectors_take_more_bytes_only_where_faiss_would_round_them_too_much(rerank, x, size):
    index = TASHIndex(D, 32, nlist=4, rerank=rerank)
    index.train(x)
    index.add(x)
    index.nprobe, index.k_factor = 4, 30
    native = exported(index)
    assert faiss.downcast_index(faiss.downcast_index(native.index).refine_index).code_size == size * D
    assert shared(native.search(x, 5)[1], index.search(x, 5)[1]) > 0.99


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rows", [0, 1, 50])
def test_few_or_equal_rows_export(metric, rows):
    for rerank in (None, "sq8"):
        index = TASHIndex(D, 32, nlist=4, metric=metric, rerank=rerank)
        index.train(X)
        index.add(np.repeat(X[:1], rows, axis=0))
        assert exported(index).search(X[:1], 1)[1].item() in (range(rows) or [-1])
