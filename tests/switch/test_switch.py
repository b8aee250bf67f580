import copy
import io
import pickle

import faiss as native
import numpy as np
import pytest

import tash_index
import tash_index.faiss as faiss
from tash_index import TASHIndex

D = 16
X = (np.random.default_rng(0).normal(size=(620, D)) * np.linspace(2, 0.5, D)).astype(np.float32)
QUERIES, X = X[:20], X[20:]
IDS = np.arange(len(X))[::-1] * 7 + 1000
NEAREST = native.knn(QUERIES, X, 1)[1]


def ivfpq(d=D, *metric):
    return faiss.IndexIVFPQ(faiss.IndexFlatL2(d), d, 4, 8, 8, *metric)


def filled(index):
    index.train(X)
    index.add_with_ids(X, IDS) if isinstance(index, faiss.IndexIDMap) else index.add(X)
    return index


def factory(description):
    return lambda: faiss.index_factory(D, description)


PROGRAMS = {
    "IndexIVFPQ": ivfpq,
    "IndexIVFPQFastScan": lambda: faiss.IndexIVFPQFastScan(faiss.IndexFlatL2(D), D, 4, 16, 4),
    "IndexPQ": lambda: faiss.IndexPQ(D, 8, 8),
    "IndexPQFastScan": lambda: faiss.IndexPQFastScan(D, 16, 4, faiss.METRIC_L2, 32),
    "IndexIDMap": lambda: faiss.IndexIDMap(faiss.IndexRefineFlat(ivfpq())),
    "IndexIDMap2": lambda: faiss.IndexIDMap2(faiss.IndexPreTransform(faiss.PCAMatrix(D, 15), ivfpq(15))),
    "IndexRefine": lambda: faiss.IndexRefine(ivfpq(), faiss.index_factory(D, "SQfp16")),
    "IndexRefineFlat": factory("PCA8,IVF4,PQ16x4fs,RFlat"),
    "IndexPreTransform": factory("OPQ8_8,IVF4_HNSW8,PQ8np"),
}


@pytest.mark.filterwarnings("ignore:refine_index")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gets_a_tash_index_that_survives_every_way_of_copying(name, tmp_path):
    index = PROGRAMS[name]()
    assert type(index.tash_index) is TASHIndex and not isinstance(index, TASHIndex)
    assert (index.d, index.nbits, index.is_trained) == (D, 64, False)
    filled(index)
    faiss.ParameterSpace().set_index_parameters(index, "nprobe=3, ht=20")
    distances, ids = index.search(QUERIES, 5)
    assert (ids == (IDS[NEAREST] if "IDMap" in name else NEAREST)).any(axis=1).mean() >= 0.9
    assert index.search_and_reconstruct(QUERIES, 2)[2].shape == (len(QUERIES), 2, D)
    assert np.square(index.sa_decode(index.sa_encode(X)) - X).mean() < 0.1

    path, stream = tmp_path / "index", io.BytesIO()
    faiss.write_index(index, path)
    faiss.write_index(index, faiss.PyCallbackIOWriter(stream.write))
    for other in (
        faiss.read_index(str(path)),
        faiss.read_index(path, faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY),
        faiss.read_index(faiss.PyCallbackIOReader(io.BytesIO(stream.getvalue()).read)),
        faiss.deserialize_index(faiss.serialize_index(index)),
        faiss.clone_index(index),
        pickle.loads(pickle.dumps(index)),
        copy.deepcopy(index),
    ):
        assert type(other) is type(faiss.downcast_index(index)) is getattr(faiss, name)
        assert isinstance(other, faiss.Index)
        assert np.array_equal(other.search(QUERIES, 5)[0], distances)
        other.merge_from(faiss.clone_index(index), 10**6)
        assert other.ntotal == 2 * index.ntotal == 2 * len(X)
    assert isinstance(index.to_faiss(), native.Index)
    assert (index.to_faiss().search(QUERIES, 5)[1] == ids[:, :1]).any(axis=1).mean() >= 0.9


def test_the_module_is_all_of_faiss_and_patches_nothing():
    names = {}
    exec("from tash_index.faiss import *", names)
    assert {name for name in dir(native) if name[0] != "_"} - {"contrib"} <= names.keys()
    assert names["IndexIVFPQ"] is faiss.IndexIVFPQ
    assert (faiss.IndexFlatL2, faiss.cvar, faiss.__version__) == (
        native.IndexFlatL2,
        native.cvar,
        native.__version__,
    )
    assert faiss.IndexPQ.ST_PQ == native.IndexPQ.ST_PQ
    for name in ("IndexIVFPQ", "IndexIDMap", "IndexShards", "IDSelectorBatch", "read_index", "index_factory"):
        assert getattr(native, name).__module__.startswith("faiss")


def test_contrib():
    from tash_index.faiss.contrib.evaluation import knn_intersection_measure

    from tash_index.faiss.contrib import exhaustive_search

    assert exhaustive_search is faiss.contrib.exhaustive_search is native.contrib.exhaustive_search
    assert knn_intersection_measure(filled(ivfpq()).search(QUERIES, 1)[1], NEAREST) > 0.7


def test_native_indexes_stay_native(tmp_path):
    for description in ("Flat", "IVF4,Flat", "HNSW8,PQ4", "IMI2x2,PQ4", "IVF4,PQ4+4", "OPQ4,IVF4,SQ8"):
        assert isinstance(faiss.index_factory(D, description), native.Index)
    old = native.index_factory(D, "IVF4,PQ4x4np")
    wrapped = filled(faiss.IndexIDMap2(faiss.IndexRefineFlat(old)))
    assert type(wrapped) is native.IndexIDMap2
    faiss.ParameterSpace().set_index_parameter(wrapped, "nprobe", 3)
    assert faiss.extract_index_ivf(wrapped).nprobe == 3
    faiss.write_index(old, tmp_path / "old")
    reader = faiss.PyCallbackIOReader(io.BytesIO((tmp_path / "old").read_bytes()).read)
    copies = faiss.clone_index(old), faiss.deserialize_index(faiss.serialize_index(old))
    for other in (faiss.read_index(tmp_path / "old"), faiss.read_index(reader), *copies):
        assert type(other) is native.IndexIVFPQ
        assert isinstance(other, faiss.IndexIVFPQ) and isinstance(other, faiss.IndexIVF)
        assert np.array_equal(other.search(QUERIES, 3)[1], old.search(QUERIES, 3)[1])
    assert type(faiss.IndexIVFPQFastScan(old)) is native.IndexIVFPQFastScan
    shards = faiss.IndexShards(D)
    shards.add_shard(old)
    assert shards.ntotal == len(X)


def test_unreadable_files_raise_what_faiss_programs_catch(tmp_path):
    faiss.serialize_index(ivfpq())[:-9].tofile(tmp_path / "cut")
    for name in ("cut", "missing"):
        with pytest.raises(RuntimeError, match=name):
            faiss.read_index(tmp_path / name)


def test_the_parts_of_an_ivf_index():
    quantizer = faiss.IndexFlatL2(D)
    index = faiss.IndexIVFPQ(quantizer, D, 4, 5, 4)
    index.cp.niter, index.by_residual, index.use_precomputed_table = 5, False, -1
    index.metric_type = faiss.METRIC_INNER_PRODUCT
    filled(index).set_direct_map_type(faiss.DirectMap.Hashtable)
    assert index.quantizer is quantizer
    assert isinstance(index, faiss.IndexIVF) and not isinstance(index, faiss.IndexPQ)
    index = faiss.clone_index(index)
    assert (index.pq.M, index.pq.nbits, index.pq.ksub, index.code_size, index.metric) == (5, 4, 16, 3, "ip")
    assert (index.by_residual, index.direct_map.type) == (False, faiss.DirectMap.Hashtable)
    assert np.array_equal(index.quantizer.reconstruct_n(0, 4), quantizer.reconstruct_n(0, 4))
    index.update_vectors(np.array([3]), X[9:10])
    assert np.array_equal(index.reconstruct(3), index.reconstruct(9))
    assert index.ntotal == len(X)
    with pytest.warns(UserWarning, match="learn its own"):
        filled(faiss.IndexIVFPQ(quantizer, D, 2, 8, 8))
    assert quantizer.ntotal == 4


def test_wrappers_share_the_index_that_they_wrap():
    base = ivfpq()
    base.train(X)
    refined = faiss.IndexRefineFlat(base)
    index = faiss.IndexIDMap(refined)
    index.add_with_ids(X, IDS)
    base.nprobe, refined.k_factor = 4, 50
    assert faiss.extract_index_ivf(index) is faiss.downcast_index(index.index).base_index is base
    assert (index.nprobe, index.k_factor, base.ntotal) == (4, 50, len(X))
    assert np.array_equal(index.search(QUERIES, 1)[1], IDS[NEAREST])
    assert index.remove_ids(faiss.IDSelectorBatch(IDS[:2])) == 2
    for each in (index, faiss.clone_index(index)):
        id_map = faiss.vector_to_array(each.id_map)
        assert np.array_equal(id_map[each.index.search(QUERIES, 3)[1]], each.search(QUERIES, 3)[1])
        assert np.array_equal(each.index.reconstruct_n(0, each.ntotal), X[2:])
        assert np.array_equal(each.reconstruct(int(IDS[5])), X[5])


def test_refining_a_filled_index():
    flat = filled(faiss.IndexFlatL2(D))
    with pytest.raises(RuntimeError, match="empty"):
        faiss.IndexRefineFlat(filled(ivfpq()))
    for wrap, vectors in ((faiss.IndexRefineFlat, faiss.swig_ptr(X)), (faiss.IndexRefine, flat)):
        assert np.array_equal(wrap(filled(ivfpq()), vectors).reconstruct_n(), X)


def test_a_transform_that_changes_distances_is_applied(tmp_path):
    index = filled(faiss.index_factory(D, "L2norm,OPQ8,IVF4,PQ16", faiss.METRIC_INNER_PRODUCT))
    np.testing.assert_allclose(index.search(100 * X[:9], 1)[0], 1, atol=0.05)
    assert index.chain.size() == 1
    faiss.write_index(index, tmp_path / "index")
    with pytest.raises(tash_index.BadFileError, match=r"tash_index\.faiss"):
        tash_index.read_index(tmp_path / "index")
    with pytest.raises(ValueError, match="transforms"):
        index.merge_from(faiss.clone_index(index.index))


def test_the_package_reads_the_switchs_files(tmp_path):
    index = filled(faiss.index_factory(D, "IDMap,OPQ4,IVF4,PQ4,Refine(SQ8)"))
    faiss.write_index(index, tmp_path / "index")
    assert np.array_equal(tash_index.read_index(tmp_path / "index").ids, IDS)


def test_explore_finds_operating_points():
    index, space = filled(faiss.index_factory(D, "IVF8,PQ4,RFlat")), faiss.ParameterSpace()
    space.initialize(index)
    criterion = faiss.OneRecallAtRCriterion(len(QUERIES), 1)
    criterion.set_groundtruth(None, NEAREST)
    points = space.explore(index, QUERIES, criterion)
    best = points.optimal_pts.at(points.optimal_pts.size() - 1)
    space.set_index_parameters(index, best.cno)
    assert (index.search(QUERIES, 1)[1] == NEAREST).mean() == pytest.approx(best.perf)
    assert best.perf > points.all_pts.at(0).perf


def test_what_needs_a_native_index_says_so():
    index = filled(ivfpq())
    for attempt in (
        lambda: index.invlists.get_codes,
        lambda: index.pq.centroids,
        lambda: index.search_and_return_codes,
        lambda: setattr(index, "quantizer", None),
        lambda: setattr(index, "metric_type", faiss.METRIC_INNER_PRODUCT),
        lambda: faiss.IndexShardsIVF(index.quantizer, 4).add_shard(index),
        lambda: faiss.index_cpu_to_all_gpus(index),
        lambda: faiss.merge_into(native.index_factory(D, "IVF4,PQ4"), index, True),
        lambda: faiss.IndexIDMap(ivfpq()).index.remove_ids([1]),
    ):
        with pytest.raises((AttributeError, TypeError), match=r"to_faiss\(\)"):
            attempt()
    with pytest.raises(TypeError), pytest.warns(UserWarning, match="to_faiss"):
        native.IndexIDMap(index)
    with pytest.warns(UserWarning, match="stay empty"):
        faiss.IndexRefine(ivfpq(), faiss.IndexFlatL2(D))
    with pytest.raises(AttributeError, match="nprobes"):
        index.nprobes = 3
