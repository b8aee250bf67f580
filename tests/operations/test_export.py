import gc

import faiss
import numpy as np
import pytest

from tash_index import TASHIndex
from tash_index.encoder.space import Space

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
    np.testing.assert_allclose(by_id, scores[:, index.ids.argsort()], atol=1e-4 * np.abs(scores).max())
    return native


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("store", [{}, {"nhash": 2, "rerank": "sq8"}, {"nlist": 8}], ids=str)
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
    assert (lists.nlist, lists.nprobe) == (8, 2)
    assert lists.code_size == (4 + D // 8 + 1 + 8 if metric == "l2" else 4 * D)
    assert (native.search(QUERIES, 5)[1] == index.search(QUERIES, 5)[1]).mean() > 0.95


@pytest.mark.parametrize("metric", METRICS)
def test_untrained_export_is_exact(metric):
    index = filled(metric, mapped=True, trained=False, nlist=8)
    assert (exported(index).search(QUERIES, 5)[1] == index.search(QUERIES, 5)[1]).all()
    assert exported(TASHIndex(D, metric=metric)).ntotal == 0
