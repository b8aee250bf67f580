import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import clustered
from test_export import IDS, QUERIES, D, X, exported, filled

from tash_index import BadFileError, TASHIndex, read_index
from tash_index.cli import main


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


def test_an_inner_product_export_comes_back_with_its_scores():
    native = exported(filled("ip", nlist=4))
    back = TASHIndex.from_faiss(native, rerank="float32")
    np.testing.assert_allclose(back.search(QUERIES, 5)[0], native.search(QUERIES, 5)[0], atol=1e-2)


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


def source_of(description, ids=None, x=X):
    source = faiss.index_factory(D, description)
    source.train(x)
    source.add(x) if ids is None else source.add_with_ids(x, ids)
    return source


def recall(index, x, queries):
    truth = np.square(queries[:, None].astype(np.float64) - x).sum(axis=2).argsort(axis=1)[:, :10]
    return (index.search(queries, 10)[1][:, :, None] == truth[:, None]).any(axis=2).mean()


def test_migration_keeps_the_recall_of_short_codes_and_originals_raise_it():
    x, queries = clustered(2000, D), clustered(200, D, seed=1)
    source = source_of("IVF8,PQ10x4np", x=x)
    source.nprobe = 8
    before = recall(source, x, queries)
    assert recall(TASHIndex.from_faiss(source), x, queries) >= before - 0.01
    rebuilt = TASHIndex.from_faiss(source, vectors=x)
    assert rebuilt.rerank is None and recall(rebuilt, x, queries) > before + 0.05
    with pytest.raises(ValueError, match="vectors="):
        TASHIndex.from_faiss(source, rerank=None)


SHUFFLED = np.random.default_rng(1).permutation(len(X))


@pytest.mark.parametrize(
    ("description", "ids", "given"),
    [
        ("IVF4,PQ5x4np", None, {"vectors": X.astype(np.float64)}),
        ("IVF4,PQ5x4np", SHUFFLED, {"vectors": X[SHUFFLED.argsort()]}),
        ("IVF4,PQ5x4np", np.sort(IDS), {"vectors": X}),
        ("IVF4,PQ5x4np", IDS, {"vectors": X[::-1], "ids": IDS[::-1]}),
        ("IDMap,IVF4,PQ5x4np", SHUFFLED, {"vectors": X}),
        ("IDMap,PQ5x4np", SHUFFLED, {"vectors": X[SHUFFLED.argsort()]}),
        ("L2norm,PQ5x4np", None, {"vectors": X}),
        ("IVF4,ITQ,SH", None, {"vectors": X}),
    ],
)
def test_originals_are_matched_to_their_items(description, ids, given):
    index = TASHIndex.from_faiss(source_of(description, ids), nbits=16, rerank="float32", **given)
    assert np.array_equal(index.reconstruct_batch(np.arange(len(X)) if ids is None else ids), X)


def test_originals_may_include_removed_items():
    source = source_of("IVF4,PQ5x4np")
    source.remove_ids(np.arange(5))
    index = TASHIndex.from_faiss(source, vectors=X, nbits=16, rerank="float32")
    assert np.array_equal(index.reconstruct_batch(index.ids), X[5:])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"vectors": X}, "do not match"),
        ({"vectors": X[:-1]}, "give their ids"),
        ({"vectors": X[:, :5]}, "dimension 5"),
        ({"vectors": X[1:], "ids": IDS[1:]}, f"id {IDS[0]}"),
        ({"vectors": X, "ids": IDS[1:]}, "shape"),
        ({"ids": IDS}, "give vectors"),
    ],
)
def test_wrong_originals_are_refused(given, cause):
    with pytest.raises(ValueError, match=cause):
        TASHIndex.from_faiss(source_of("IVF4,PQ5x4np", IDS), **given)


def test_reading_a_faiss_file_names_the_import(tmp_path):
    faiss.write_index(source_of("Flat"), str(tmp_path / "old.faiss"))
    with pytest.raises(BadFileError, match="from_faiss"):
        read_index(tmp_path / "old.faiss")


def test_the_command_rebuilds_from_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faiss.write_index(source_of("IVF4,PQ5x4np", IDS), "old.faiss")
    pq.write_table(pa.table({"id": IDS, "vector": list(X)}), "x.parquet")
    assert main(["convert", "old.faiss", "-o", "new.arrow", "--vectors", "x.parquet"]) != 0
    assert (
        main(["convert", "old.faiss", "-o", "new.arrow", "--vectors", "x.parquet", "--id-column", "id"]) == 0
    )
    index = read_index("new.arrow")
    assert index.rerank is None and np.array_equal(index.search(X, 1)[1][:, 0], IDS)
