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


@pytest.mark.parametrize(
    "description",
    [
        "Flat",
        "HNSW8",
        "IVF4,Flat",
        "IVF4,PQ5x4np",
        "IVF4,PQ10x4fsr",
        "IVF4,SQ4fs",
        "PQ10x4fs",
        "RR,IVF4,SQ8",
        "PCAW20,Flat",
        "IDMap,PCA20,Flat",
        "IDMap2,IVF4,Flat",
    ],
)
def test_migration_keeps_ids_and_vectors(description):
    source = faiss.index_factory(D, description)
    source.train(X)
    ids = IDS if "IDMap" in description or "IVF" in description else np.arange(len(X))
    source.add_with_ids(X, ids) if ids is IDS else source.add(X)
    saved = faiss.serialize_index(source)
    source = faiss.deserialize_index(saved)
    index = TASHIndex.from_faiss(source, nbits=16, rerank="float32")
    assert index.ids.tolist() == sorted(ids)
    error = np.square(index.reconstruct_batch(ids) - X).mean()
    assert error < (0.5 * X.var() if "PQ" in description or "fs" in description else 1e-3)
    assert np.array_equal(faiss.serialize_index(source), saved)


def test_migration_carries_settings_and_duplicates():
    source = faiss.index_factory(D, "IDMap,IVF4,SQ4,RFlat", faiss.METRIC_INNER_PRODUCT)
    source.train(X)
    source.add_with_ids(X, np.arange(len(X)) // 2)
    faiss.ParameterSpace().set_index_parameters(source, "nprobe=3,k_factor_rf=8")
    index = TASHIndex.from_faiss(source)
    assert (index.metric, index.nlist, index.nprobe, index.k_factor) == ("ip", 4, 3, 8)
    assert (index.ntotal, index.rerank) == (len(X), "float32")
    index.nprobe, index.k_factor = 4, len(X)
    assert index.search(QUERIES, 1)[1][:, 0].tolist() == ((QUERIES @ X.T).argmax(axis=1) // 2).tolist()


def test_migration_of_shards_and_exports():
    shards = faiss.IndexShards(D)
    for part in np.split(X, [100]):
        shards.add_shard(shard := faiss.IndexFlatL2(D))
        shard.add(part)
    shards.syncWithSubIndexes()
    assert np.array_equal(
        TASHIndex.from_faiss(shards, nhash=4, nbits=32, rerank="float32").reconstruct_n(), X
    )
    index = filled("l2", nlist=4)
    back = TASHIndex.from_faiss(exported(index), nbits=16, rerank="float32")
    np.testing.assert_allclose(
        back.reconstruct_batch(index.ids), index.reconstruct_batch(index.ids), atol=1e-3
    )


def test_migration_refuses_with_the_cause():
    assert TASHIndex.from_faiss(faiss.index_factory(D, "IVF4,PQ4")).ntotal == 0
    with pytest.raises(TypeError, match="float vectors"):
        TASHIndex.from_faiss(faiss.IndexBinaryFlat(8))
    with pytest.raises(ValueError, match="metric"):
        TASHIndex.from_faiss(faiss.IndexFlat(D, faiss.METRIC_L1))
    hashed = faiss.index_factory(D, "IVF4,ITQ,SH")
    hashed.train(X)
    hashed.add(X)
    with pytest.raises(ValueError, match="cannot reconstruct"):
        TASHIndex.from_faiss(hashed)
