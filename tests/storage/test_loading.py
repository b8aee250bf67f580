"""A damaged, foreign or forged file gives one clear error, never a crash, a hang or a large allocation."""

import gc
import io
import json
import os
import pickle
import struct
import tracemalloc
import warnings
from contextlib import suppress

import faiss
import numpy as np
import pyarrow as pa
import pytest
from frozen.make import EXAMPLES, example
from plain_reader import contents_of, sealed
from support import BASE, QUERIES, STORES, Config, file_bytes, large_index

from tash_index import TASH, BadFileError, SearchParameters, deserialize_index, read_index
from tash_index.storage import FORMAT_VERSION, read_tree, write_tree
from tash_index.storage.format import SECTION


def assert_refused(data, message="cannot read"):
    with pytest.raises(BadFileError, match=message):
        deserialize_index(data)


def test_any_flipped_bit_or_truncation_is_refused():
    index = Config("lists", "sq8", "l2").untrained(2, 8, nlist=1)
    index.train(BASE[:, :2])
    index.add(BASE[:3, :2], keys=["a", "b", "c"])
    data = np.frombuffer(file_bytes(index), np.uint8).copy()
    assert deserialize_index(data).ntotal == 3
    for at in range(len(data)):
        for bit in range(8) if at > len(data) - 64 else [at % 8]:
            data[at] ^= 1 << bit
            assert_refused(data)
            data[at] ^= 1 << bit
        assert_refused(data[:at])
    assert_refused(np.append(data, data[-1:]))
    assert_refused(np.append(data, data))


@pytest.mark.parametrize("mmap", [False, True])
def test_damage_in_any_section_of_a_large_file_is_refused(tmp_path, mmap):
    path, data = tmp_path / "a.arrow", file_bytes(large_index(Config("lists", "float32", "l2"), 100_000))
    path.write_bytes(data)
    assert read_index(path, mmap).ntotal == 100_000 and len(data) > 8 * SECTION
    with path.open("r+b", buffering=0) as file:
        for at in (edge + side for edge in range(SECTION, len(data), SECTION) for side in (-1, 0)):
            for byte in (data[at] ^ 1, data[at]):
                file.seek(at)
                file.write(bytes([byte]))
                if byte != data[at]:
                    with pytest.raises(BadFileError, match=r"a\.arrow: it is damaged"):
                        read_index(path, mmap)
        for size in (len(data) - 1, SECTION, 5, 0):
            gc.collect()  # Windows does not shorten a file while an earlier error still maps it
            file.truncate(size)
            with pytest.raises(BadFileError, match="truncated"):
                read_index(path, mmap)
    assert_refused(
        data[:SECTION] + data[2 * SECTION : 3 * SECTION] + data[SECTION : 2 * SECTION] + data[3 * SECTION :]
    )


def test_foreign_and_newer_files():
    table, encoder = io.BytesIO(), io.BytesIO()
    with pa.ipc.new_file(table, pa.schema({"a": pa.int8()})) as writer:
        writer.write_table(pa.table({"a": pa.array([1], pa.int8())}))
    TASH(8).fit(BASE).save(encoder)
    newer = bytearray(file_bytes(Config("flat", None, "l2").empty()))
    struct.pack_into("<I", newer, len(newer) - 22, FORMAT_VERSION + 1)
    assert_refused(faiss.serialize_index(faiss.index_factory(4, "IVF2,Flat")), "FAISS file.*from_faiss")
    assert_refused(pickle.dumps(BASE), "not an Arrow file")
    assert_refused(table.getvalue(), "tash_index did not write it")
    assert_refused(encoder.getvalue(), "holds a saved TASH encoder")
    assert_refused(sealed(newer), f"format version {FORMAT_VERSION + 1}.*newer tash_index")


# Forgeries: the checksum holds, so only validation stands between them and the kernels.

FUZZ_ROUNDS = int(os.environ.get("TASH_FUZZ_ROUNDS", 80))
ODD_VALUES = [
    -1,
    0,
    1,
    7,
    16_384,
    10**6,
    1_400_000_000,
    2**63,
    1e300,
    0.5,
    float("nan"),
    None,
    "auto",
    [],
    {},
]


def leaves(tree):
    for name, value in tree.items():
        yield tree, name
        if isinstance(value, dict):
            yield from leaves(value)


def altered_array(array, rng):
    kind = rng.integers(6)
    if kind == 0 or not array.size:
        return [array[:0], array[1:], array[..., 1:], array[None], np.concatenate([array, array])][
            rng.integers(5)
        ]
    if kind == 1:
        return array.astype(rng.choice(["u1", "i4", "i8", "f4", "?"]))
    array, places = array.copy(), rng.integers(array.size, size=rng.choice([1, 3, array.size]))
    if kind == 2:
        array.view(np.uint8).flat[places * array.itemsize + rng.integers(array.itemsize)] = rng.integers(256)
    elif kind == 3 or array.dtype == bool:
        array.flat[places] = rng.permutation(array.flat[places[::-1]] if len(places) > 1 else array.flat[:1])
    else:
        limits = np.finfo(array.dtype) if array.dtype.kind == "f" else np.iinfo(array.dtype)
        array.flat[places] = rng.choice(np.array([limits.min, limits.max, 0, 1], array.dtype))
    return array


def forged(data, change):
    tree, file = read_tree(io.BytesIO(data), "index", lambda tree: tree), io.BytesIO()
    change(tree)
    write_tree(file, "index", tree)
    return file.getvalue()


def with_contents(data, text):
    """The file with another `contents.json`, placed just before its offset and length."""
    return sealed(data[:-42] + text + struct.pack("<QQ", len(data) - 42, len(text)) + data[-26:])


def survives(data):
    """Whether the forgery loads. If it does, using it must be safe, whatever it answers."""
    with warnings.catch_warnings(action="ignore"):
        try:
            index = deserialize_index(data)
        except BadFileError:
            return False
        queries = np.resize(QUERIES, (len(QUERIES), index.d))
        calls = [
            lambda: index.search(queries[:1], 5, params=SearchParameters(nprobe=3)),
            lambda: index.search(queries, 5, params=SearchParameters(nprobe=3)),
            lambda: [index.reconstruct(id) for id in index.ids[:3]],
            lambda: index.search_and_reconstruct(queries[:3], 5),
            lambda: index.search(queries[:1], 500, filter=index.ids[::2]),
            lambda: index.keys_of(index.ids),
            lambda: index.ids_with_keys(["clé 2"]),
            lambda: index.query(queries[:2], 5).validate(full=True),
            lambda: index.search(queries[:1], 5, filter={"tags": {"$contains": "b"}, "n": {"$ne": None}}),
            lambda: index.add(queries),
            lambda: index.remove_ids(index.ids[::2]),
            lambda: index.range_search(queries[:1], 1),
            lambda: file_bytes(index),
        ]
        for call in calls:
            with suppress(ValueError, TypeError):  # but not the IndexError of a bounds check
                call()
    return True


@pytest.mark.parametrize("store", EXAMPLES)
def test_fuzzed_fields(store):
    data, rng, loaded = file_bytes(example(store)), np.random.default_rng(0), 0

    def change(tree):
        fields = list(leaves(tree))
        arrays = [(branch, name) for branch, name in fields if isinstance(branch[name], np.ndarray)]
        if rng.random() < 0.6:
            branch, name = arrays[rng.integers(len(arrays))]
            with np.errstate(all="ignore"):
                branch[name] = altered_array(branch[name], rng)
        else:
            branch, name = fields[rng.integers(len(fields))]
            branch[name] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
            if rng.random() < 0.1:
                del branch[name]

    for _ in range(FUZZ_ROUNDS):
        loaded += survives(forged(data, change))
    assert 0.1 < loaded / FUZZ_ROUNDS < 0.9


def test_fuzzed_bytes():
    data, rng = np.frombuffer(file_bytes(example("lists")), np.uint8), np.random.default_rng(0)
    outcomes = set()
    for _ in range(FUZZ_ROUNDS):
        changed, at = data.copy(), rng.integers(len(data), size=rng.choice([1, 8]))
        changed[at] = rng.integers(256, size=len(at))
        outcomes.add(survives(sealed(changed.tobytes())))
    assert outcomes == {False, True}


@pytest.mark.parametrize("store", [*STORES, "untrained"])
def test_huge_numbers_in_a_small_file_allocate_nothing(store):
    data = file_bytes(example(store))
    contents = contents_of(data)
    numbers = [(branch, name) for branch, name in leaves(contents["tree"]) if type(branch[name]) is int]
    numbers += [(entry["shape"], 0) for entry in contents["arrays"]]
    assert survives(with_contents(data, json.dumps(contents).encode()))
    tracemalloc.start()
    try:
        for branch, name in numbers:
            usual, branch[name] = branch[name], 1_400_000_000
            with suppress(BadFileError):
                deserialize_index(with_contents(data, json.dumps(contents).encode()))
            branch[name] = usual
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_a_huge_row_count_is_refused():
    data = file_bytes(Config("lists", None, "l2").filled())
    huge = {"rows": 1_400_000_000, "next_id": 1_400_000_000}
    assert_refused(forged(data, lambda tree: tree["ids"].update(huge)), "number of rows")


def test_forged_contents():
    data = file_bytes(example("lists"))
    first, second = contents_of(data)["arrays"][:2]
    for field, value in [
        ("offset", first["offset"]),
        ("offset", -64),
        ("offset", second["offset"] + 1),
        ("offset", 2**40),
        ("dtype", "object"),
        ("shape", [-1]),
        ("shape", [2**62, 0, 2**62]),
        ("name", "layout/d/x"),
    ]:
        contents = contents_of(data)
        contents["arrays"][1][field] = value
        assert_refused(with_contents(data, json.dumps(contents).encode()))
    for text in (b"", b"[]", b"\xff", b"[" * 100_000):
        assert_refused(with_contents(data, text))
