"""Programs that are right on FAISS. Each runs on both, so the real one vouches for the test."""

import subprocess

import faiss as native
import numpy as np
import pytest
from faiss.contrib.inspect_tools import get_invlist_sizes
from support import python_command, python_environment

import tash_index.faiss as switch

D = 16
X = np.random.default_rng(0).standard_normal((600, D)).astype(np.float32)
ROWS = np.arange(len(X))
FLAT = ["PQ16x4np", "PQ16x4fs", "RR,PQ16x4np"]


@pytest.fixture(params=[native, switch], ids=["native", "switch"])
def faiss(request):
    return request.param


def trained(faiss, description="IVF4,PQ16x4np", metric=native.METRIC_L2):
    index = faiss.index_factory(D, description, metric)
    index.train(X)
    if lists := faiss.try_extract_index_ivf(index):
        lists.nprobe = 4
    return index


def filled(faiss, description="IVF4,PQ16x4np"):
    index = trained(faiss, description)
    index.add(X)
    return index


def nearest(index, x):
    return index.search(x, 1)[1][:, 0].tolist()


@pytest.mark.parametrize("description", FLAT)
def test_flat_rows_are_numbered_by_position(faiss, description):
    index = trained(faiss, description)
    other = faiss.clone_index(index)
    index.add(X[:200])
    other.add(X[200:])
    index.merge_from(other)
    assert index.remove_ids(np.array([0, 5, 399, 7000])) == 3
    index = faiss.deserialize_index(faiss.serialize_index(index))
    assert index.remove_ids(faiss.IDSelectorRange(10, 20)) == 10
    kept = np.delete(np.delete(X, [0, 5, 399], axis=0), range(10, 20), axis=0)
    assert index.ntotal == len(kept)
    assert nearest(index, kept) == list(range(len(kept)))


def test_an_id_map_keeps_its_ids_and_its_index_keeps_positions(faiss):
    index = trained(faiss, "IDMap,PQ16x4np")
    index.add_with_ids(X, 1000 - ROWS)
    index.remove_ids(np.array([1000]))
    assert nearest(index, X[1:3]) == [999, 998]
    inner = faiss.downcast_index(index.index)
    for alone in (faiss.clone_index(inner), faiss.deserialize_index(faiss.serialize_index(inner))):
        assert nearest(alone, X[1:3]) == [0, 1]
        alone.remove_ids(np.array([0]))
        alone.add(X[:1])
        assert nearest(alone, X[[2, 0]]) == [0, len(X) - 2]


def test_lists_number_new_rows_from_ntotal(faiss):
    index = trained(faiss)
    index.add_with_ids(X[:10], 5000 + ROWS[:10])
    index.add(X[10:20])
    index.remove_ids(ROWS[15:20])
    index.add_sa_codes(index.sa_encode(X[20:22]), ROWS[15:17])
    index.add(X[22:24])
    assert nearest(index, X[[0, 10, 20, 23]]) == [5000, 10, 15, 18]


def test_training_a_filled_index_again_keeps_its_items(faiss):
    index = filled(faiss)
    index.train(X)
    assert nearest(index, X) == ROWS.tolist()


def test_a_multi_index_quantizer(faiss):
    index = faiss.IndexIVFPQ(faiss.MultiIndexQuantizer(D, 2, 2), D, 16, 16, 4)
    index.quantizer_trains_alone = 1
    index.train(X)
    index.add(X)
    assert isinstance(index, faiss.IndexIVFPQ) and nearest(index, X[:9]) == list(range(9))


def test_keywords(faiss):
    index = trained(faiss)
    other = faiss.clone_index(index)
    other.add(x=X[:9], numeric_type=faiss.Float32)
    index.add_with_ids(x=X[9:], ids=ROWS[9:], numeric_type=faiss.Float32)
    index.merge_from(otherIndex=other, add_id=0)
    assert index.remove_ids(x=np.array([1])) == 1
    assert index.search(x=X[:1], k=1, numeric_type=faiss.Float32)[1] == 0
    assert index.range_search(x=X[:1], thresh=2.0)[2].tolist() == [0]


def test_what_a_factory_string_sets(faiss):
    index = faiss.index_factory(D, "IVF4_HNSW8,PQ8x4fs_64", faiss.METRIC_INNER_PRODUCT)
    assert (index.bbs, index.by_residual, index.cp.spherical) == (64, False, True)
    faiss.downcast_index(index.quantizer).hnsw.efSearch = 50
    index.train(X)
    assert isinstance(faiss.downcast_index(faiss.clone_index(index).quantizer), faiss.IndexHNSWFlat)
    assert faiss.index_factory(D, "PQ4").do_polysemous_training


def test_the_chain_leads_to_the_inner_index(faiss):
    index = filled(faiss, "RR,IVF4,PQ16x4np")
    transform = faiss.downcast_VectorTransform(index.chain.at(0))
    assert np.array_equal(index.index.search(transform.apply(X[:9]), 3)[1], index.search(X[:9], 3)[1])


def lists_of(index):
    lists = index.invlists
    return [native.rev_swig_ptr(lists.get_ids(n), lists.list_size(n)).copy() for n in range(index.nlist)]


def test_the_lists_can_be_read(faiss):
    index = trained(faiss)
    lists = faiss.downcast_InvertedLists(index.invlists)
    assert lists.list_size(0) == 0
    index.add(X)
    assert index.check_ids_sorted()
    index.remove_ids(ROWS[:10])
    sizes = get_invlist_sizes(lists)
    assert lists.compute_ntotal() == sizes.sum() == len(X) - 10
    assert lists.imbalance_factor() == pytest.approx(4 * (sizes @ sizes) / sizes.sum() ** 2)
    assert (index.get_list_size(2), lists.get_single_id(2, 1)) == (sizes[2], lists_of(index)[2][1])
    assigned = index.quantizer.assign(X, 1)[:, 0]
    assert all((assigned[ids] == number).mean() > 0.97 for number, ids in enumerate(lists_of(index)))


def test_searches_are_counted(faiss):
    index = filled(faiss, "RR,IVF4,PQ16x4np")
    stats = faiss.cvar.indexIVF_stats
    for _ in range(2):
        stats.reset()
        index.search(X[:9], 1)
        assert (stats.nq, stats.ndis) == (9, 9 * len(X))


def test_a_search_in_given_lists(faiss):
    index = filled(faiss)
    index.nprobe = 2
    numbers = np.array([[1, 3], [2, -1]])
    distances, found = index.search_preassigned(X[:2], len(X), numbers, None)
    lists = lists_of(index)
    assert [set(row) - {-1} for row in found] == [{*lists[1], *lists[3]}, {*lists[2]}]
    limits, _, inside = index.range_search_preassigned(X[:2], 1e9, numbers, None)
    assert set(inside[limits[1] :]) == {*lists[2]} and (np.diff(distances) >= 0).all()


@pytest.mark.parametrize(
    ("kind", "bounds"),
    [
        (0, [(0, 70), (70, 600)]),
        (1, [(2, 0), (2, 1)]),
        (2, [(0, 70), (70, 600)]),
        (3, [(2, 0), (2, 1)]),
        (4, [(0, 1), (1, 4)]),
    ],
)
def test_subsets_make_up_the_whole(faiss, kind, bounds):
    index = filled(faiss)
    shards = faiss.IndexShards(False, False)
    for a1, a2 in bounds:
        part = faiss.clone_index(index)
        part.reset()
        index.copy_subset_to(part, kind, a1, a2)
        assert 0 < part.ntotal < len(X)
        shards.add_shard(part)
    assert shards.ntotal == len(X)
    assert np.array_equal(shards.search(X[:20], 3)[1], index.search(X[:20], 3)[1])


@pytest.mark.parametrize("metric", [native.METRIC_L2, native.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize("successive", [False, True])
def test_shards(faiss, metric, successive):
    shards = faiss.IndexShards(D, True, successive)
    for description in ("IVF4,Flat", "IVF4,PQ16x4np", "IVF4,PQ16x4np"):
        shards.add_shard(faiss.index_factory(D, description, metric))
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    shards.train(units)
    shards.add(units)
    faiss.ParameterSpace().set_index_parameters(shards, "nprobe=3")
    assert isinstance(shards, faiss.IndexShards) and isinstance(shards, faiss.Index)
    assert (shards.count(), shards.ntotal, shards.is_trained, shards.metric_type) == (3, 600, True, metric)
    assert faiss.downcast_index(shards.at(2)).nprobe == 3
    assert nearest(shards, units) == ROWS.tolist()
    assert shards.search(units[:1], 700)[1][0, -1] == -1
    with pytest.raises(RuntimeError):
        shards.add_shard(faiss.index_factory(D + 16, "IVF4,PQ16x4np", metric))
    shards.reset()
    assert shards.at(1).ntotal == 0


def test_replicas(faiss):
    replicas = faiss.IndexReplicas()
    members = [trained(faiss, "PQ16x4np") for _ in range(2)]
    for member in members:
        replicas.addIndex(member)
    replicas.add(X)
    assert [each.ntotal for each in (replicas, *members)] == [len(X)] * 3
    assert nearest(replicas, X) == ROWS.tolist()
    assert np.array_equal(replicas.reconstruct(3), members[0].reconstruct(3))


def test_shards_of_native_indexes_can_be_wrapped(faiss):
    shards = faiss.IndexShards(D)
    shards.add_shard(faiss.IndexFlatL2(D))
    index = faiss.IndexIDMap(shards)
    index.add_with_ids(X, ROWS + 7)
    assert nearest(index, X[:1]) == [7]


def test_distinct_vectors_are_never_at_distance_zero(faiss):
    """Weights of 1 / distance are common."""
    rng = np.random.default_rng(1)
    x = (rng.random((3000, 3)) @ rng.normal(size=(3, D))).astype(np.float32)
    index = faiss.index_factory(D, "IVF4,PQ2x4np")
    index.train(x)
    index.add(x[500:])
    assert index.search(x[:500], 5)[0].min() > 0


def test_a_bitmap_whose_length_counts_ids(faiss):
    """FAISS reads only as far as the ids that it holds. Reading further would end the process."""
    program = f"""
        import numpy as np, {faiss.__name__} as faiss
        count, x = 80_000_000, np.random.default_rng(0).random((200, 16), "f4")
        ids = np.linspace(0, count - 1, 200).astype("i8")
        index = faiss.index_factory(16, "IVF2,PQ4x4np")
        index.train(x)
        index.add_with_ids(x, ids)
        bits = np.zeros(count // 8, "u1")
        bits[ids[::2] // 8] = 255
        selector = faiss.IDSelectorBitmap(count, faiss.swig_ptr(bits))
        assert np.isin(index.search(x, 5, params=faiss.SearchParametersIVF(sel=selector))[1], ids[::2]).all()
        assert index.remove_ids(selector) == 100
    """
    assert subprocess.run(python_command(program), env=python_environment()).returncode == 0


def test_the_switch_never_gives_out_a_live_id():
    index = filled(switch)
    index.remove_ids(ROWS[:5])
    with pytest.warns(UserWarning, match="in use"):
        index.add(X[:5])
    assert nearest(index, X[[0, 599]]) == [600, 599]


def test_a_flat_index_that_was_given_ids_keeps_them():
    index = trained(switch, "PQ16x4")
    index.add_with_ids(X, ROWS)
    index = switch.clone_index(index)
    index.remove_ids([0])
    assert nearest(index, X[1:2]) == [1]


@pytest.mark.parametrize("transformed", [False, True])
def test_a_mapped_rerank_store_is_read_only(transformed, tmp_path):
    index = switch.index_factory(D, "IVF4,PQ4,RFlat")
    if transformed:
        index = switch.IndexPreTransform(switch.NormalizationTransform(D), index)
    index.train(X)
    index.add(X)
    switch.write_index(index, tmp_path / "index")
    mapped = switch.read_index(tmp_path / "index", switch.IO_FLAG_MMAP)
    store = mapped.tash_index._collection.vectors
    assert store.is_mapped and not store._base.flags.writeable
