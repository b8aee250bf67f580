"""Adding, removing, merging and copying, on every store, rerank store and metric."""

import copy
import pickle

import faiss
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BASE, EXTRA, NBITS, QUERIES, ROWS, Config, D, assert_finds, assert_same, file_bytes

from tash_index import TASHIndex, clone_index, deserialize_index, read_index, serialize_index, write_index

INT64 = np.iinfo(np.int64)


def test_any_int64_id(config, index):
    ids = np.sort(np.random.default_rng(0).integers(INT64.min, INT64.max, ROWS))
    ids[[0, -1]] = INT64.min, INT64.max
    own = config.empty()
    own.add_with_ids(BASE, ids)
    distances, rows = index.search(QUERIES, 10)
    assert_same(own.search(QUERIES, 10), (distances, ids[rows]))
    assert_same([own.reconstruct(INT64.min), clone_index(own).ids], [index.reconstruct(0), ids])
    with pytest.raises(ValueError, match="no automatic id"):
        own.add(EXTRA)


def test_duplicate_ids_are_kept_returned_and_removed_together(index):
    index.add_with_ids(EXTRA[:3], [7, 7, 9000])
    assert index.search(QUERIES[:1], 4, filter=[7])[1].tolist() == [[7, 7, 7, -1]]
    assert_same([index.reconstruct(7)], [index.sa_decode(index.sa_encode(EXTRA[1:2]))[0]])
    assert index.remove_ids([7]) == 3 and index.ntotal == ROWS
    assert 7 not in index.search(QUERIES[:1], ROWS)[1]


@pytest.mark.parametrize("end", [60, 400], ids=["tombstones", "compacted"])
def test_remove_ids(index, config, end):
    vectors = index.reconstruct_n()
    assert index.remove_ids(np.array([0, 1, 1, -3, 10**9])) == 2
    assert index.remove_ids(faiss.IDSelectorRange(0, end)) == end - 2
    assert index.remove_ids([5]) == 0 and index.ntotal == ROWS - end
    kept = np.arange(end, ROWS)
    assert_same([index.ids, index.reconstruct_batch(kept)], [kept, vectors[kept]])
    assert index.contains([end - 1, end]).tolist() == [False, True]
    assert_finds(index, config, BASE[kept], ids=kept)
    assert (np.sort(index.search(QUERIES[:1], ROWS)[1][0])[end:] == kept).all()


def test_automatic_ids_never_collide(index):
    index.remove_ids([3, ROWS - 1])
    index.add(EXTRA[:1])
    index.add_with_ids(EXTRA[1:2], [5000])
    assert index.ids[-2:].tolist() == [ROWS, 5000]
    assert index.remove_ids(faiss.IDSelectorAll()) == ROWS
    index = clone_index(index)
    index.add(EXTRA[:2])
    assert index.ids.tolist() == [5001, 5002]


def test_standalone_codes(index, config):
    codes, other = index.sa_encode(BASE), config.empty()
    assert codes.dtype == np.uint8 and codes.shape == (ROWS, index.sa_code_size())
    assert config.untrained().sa_code_size() == index.sa_code_size()
    assert_same([index.sa_decode(codes), index.encode(BASE)], [index.reconstruct_n(), codes[:, : NBITS // 8]])
    other.add_sa_codes(codes[:100])
    other.add_sa_codes(np.asfortranarray(codes[100:]), np.arange(100, ROWS))
    codes[:] = 0  # the index keeps no view of them
    assert file_bytes(other) == file_bytes(index)


def test_a_code_does_not_depend_on_its_batch(config, set_threads):
    index, x = config.empty(), np.tile(BASE, (2, 1))
    set_threads(3)
    codes = index.sa_encode(x)
    set_threads(1)
    pieces = [index.sa_encode(piece) for piece in np.split(BASE, [1, 2, 7, 20, 117])]
    assert_same([codes[:ROWS], codes[ROWS:]], [np.vstack(pieces)] * 2)


def test_a_trickle_of_rows_gives_the_same_index(some_config):
    index = some_config.empty()
    for number, piece in enumerate(np.split(BASE, [*range(1, 150), 300, *range(301, 400, 7)])):
        index.add(piece)
        assert_same([index.reconstruct(number)], [index.sa_decode(index.sa_encode(BASE[[number]]))[0]])
    assert file_bytes(index) == file_bytes(some_config.filled())


def test_merge_from(index, config):
    first, second = config.empty(), config.empty()
    first.add(BASE[:200])
    second.add(np.vstack([BASE[200:], EXTRA]))
    second.remove_ids(np.arange(400, 450))
    first.merge_from(second, 200)
    assert second.ntotal == 0 and second.is_trained
    assert file_bytes(first) == file_bytes(index)


def test_merge_refuses_another_model(store_config):
    index, other = store_config.filled(), store_config.untrained(seed=1)
    other.train(BASE[:300])
    other.add(EXTRA)
    for wrong in (other, index, store_config.untrained(), store_config._replace(rerank=None).filled()):
        with pytest.raises(ValueError, match="cannot merge"):
            index.merge_from(wrong)
    with pytest.raises(TypeError, match="from_faiss"):
        index.merge_from(faiss.IndexFlatL2(D))
    with pytest.raises(ValueError, match="add_id"):
        index.merge_from(store_config.filled(), INT64.max)
    assert (index.ntotal, other.ntotal) == (ROWS, len(EXTRA))


def test_reset_keeps_the_training(index):
    before = file_bytes(index)
    index.reset()
    assert index.is_trained and index.ntotal == 0
    index.add(BASE)
    assert file_bytes(index) == before


def test_copies_are_exact_and_independent(index, tmp_path):
    index.add_with_ids(EXTRA, np.arange(50) * 10**10, keys=[f"k{n}" for n in range(50)])
    index.remove_ids([4, 10**10])
    index.nprobe, index.k_factor, index.nflip, index.verbose = 3, 2.5, 2, True
    expected, path = index.search_and_reconstruct(QUERIES, 10), tmp_path / "índice 索引.arrow"
    write_index(index, path)
    pickled = pickle.loads(pickle.dumps(index))
    copies = [pickled, copy.deepcopy(index), clone_index(index), deserialize_index(serialize_index(index))]
    for other in [*copies, read_index(str(path)), read_index(path, mmap=True)]:
        assert_same(other.search_and_reconstruct(QUERIES, 10), expected)
        assert file_bytes(other) == path.read_bytes()
        other.remove_ids(expected[1][:, 0])
        other.add(EXTRA)
    assert pickled.verbose and file_bytes(index) == path.read_bytes()


class Named(TASHIndex):
    def __init__(self, name):
        super().__init__(D)
        self.name = name


def test_a_subclass_survives_pickling():
    other = pickle.loads(pickle.dumps(Named("mine")))
    assert (type(other), other.name, other.d) == (Named, "mine", D)


def test_keys(some_config):
    index, keys = some_config.filled(), ["a", "naïve 🙂", "a", "secret"]
    assert index.keys_of([0, -1]).tolist() == [None, None] and not len(index.ids_with_keys(["a"]))
    index.add(EXTRA[:4], keys=keys)
    index.add(EXTRA[4:5])
    index.add(EXTRA[5:6], keys=pa.chunked_array([["skipped", "z"]])[1:])
    assert index.keys_of([[0, 600, 601], [604, 605, -1]]).tolist() == [[None, *keys[:2]], [None, "z", None]]
    index.remove_ids([600, 603])
    assert b"secret" not in file_bytes(index)
    other = some_config.empty()
    other.merge_from(clone_index(index))
    index.remove_ids(np.arange(500))
    for holder in (index, other):
        assert holder.ids_with_keys(np.array(["a", "z", "secret", "unknown"])).tolist() == [602, 605]
        assert holder.to_arrow()["key"].to_pylist()[-5:] == [None, keys[1], "a", None, "z"]


def test_to_arrow(index, config):
    index.remove_ids([0])
    table = index.to_arrow()
    assert table.column_names == ["id", "code"] + ["vector"] * bool(config.rerank)
    assert table["id"].to_pylist() == list(range(1, ROWS))
    assert b"".join(table["code"].to_pylist()) == index.encode(BASE[1:]).tobytes()
    if config.rerank:
        assert table["vector"][0].as_py() == index.reconstruct(1).tolist()
    assert config.empty().to_arrow().num_rows == config.untrained().to_arrow().num_rows == 0


@pytest.mark.parametrize("store, kind", [("flat", "IndexBinaryFlat"), ("multihash", "IndexBinaryMultiHash")])
def test_binary_index_holds_the_codes(store, kind):
    index = Config(store, None, "l2").filled()
    index.remove_ids([0])
    distances, rows = index.binary_index.search(index.encode(BASE[1:20]), 1)
    assert type(index.binary_index).__name__ == kind and index.binary_index.ntotal == ROWS - 1
    assert not distances.any() and rows.ravel().tolist() == list(range(19))


SOME_IDS = st.lists(st.integers(-3, 40) | st.sampled_from([2**31, -(2**31) - 1, 2**40]), max_size=25)
STEPS = st.lists(st.tuples(st.sampled_from(["add", "add_with_ids", "remove", "clone", "merge"]), SOME_IDS))


@settings(max_examples=40)
@given(steps=STEPS, trained=st.booleans())
def test_any_sequence_of_changes_matches_a_list(store_config, steps, trained):
    config = store_config._replace(rerank="float32")
    new = config.empty if trained else config.untrained
    index, items, next_id, used = new(), [], 0, 0  # an item is an id and a row of BASE, which is also its key
    for step, ids in steps[:20]:
        rows = list(range(used, used := used + len(ids)))
        keys = list(map(str, rows))
        if step == "clone":
            index = clone_index(index)
        elif step == "remove":
            assert index.remove_ids(ids) == sum(id in ids for id, _ in items)
            items = [item for item in items if item[0] not in ids]
        else:
            if step == "add":
                ids = range(next_id, next_id + len(ids))
                index.add(BASE[rows], keys=keys)
            else:
                target = new() if step == "merge" else index
                target.add_with_ids(BASE[rows], ids, keys=keys)
                if step == "merge":
                    index.merge_from(target)
            items += zip(ids, rows, strict=True)
            next_id = max(next_id, max(ids, default=-1) + 1)
        newest = dict(items)
        assert index.ids.tolist() == [id for id, _ in items]
        assert index.keys_of(list(newest)).tolist() == list(map(str, newest.values()))
        assert_same([index.reconstruct_batch(list(newest))], [BASE[list(newest.values())]])
        if items:
            assert index.assign(BASE[[row for _, row in items]]).ravel().tolist() == index.ids.tolist()
