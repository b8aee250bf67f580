"""The file is what docs/file-format.md says, other tools open it, and version 1 files stay readable."""

import re

import numpy as np
import pyarrow as pa
import pytest
from frozen.make import EXAMPLES, REFINED, results
from plain_reader import arrays_of, contents_of, items_of, sealed
from support import ROOT, file_bytes

from tash_index import TASH, read_index

FROZEN = ROOT / "tests" / "frozen" / "version1"
NAMES = pytest.mark.parametrize("name", EXAMPLES)


def assert_close(found, expected):
    """CPUs round differently."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@NAMES
@pytest.mark.parametrize("mmap", [False, True])
def test_frozen_files_give_their_recorded_results(name, mmap):
    index, recorded = read_index(FROZEN / f"{name}.arrow", mmap), np.load(FROZEN / f"{name}.npz")
    found = results(index, recorded["queries"])
    assert found["ids"].tolist() == recorded["ids"].tolist()
    assert_close(found["distances"], recorded["distances"])
    assert_close(found["vectors"], recorded["vectors"])
    assert index.keys_of([2, 3]).tolist() == ["clé 2", None] and index.k_factor == 15


@NAMES
def test_frozen_files_can_still_be_changed(name):
    index, queries = read_index(FROZEN / f"{name}.arrow"), np.load(FROZEN / f"{name}.npz")["queries"]
    index.add_with_ids(queries, np.arange(5000, 5005))
    assert (index.search(queries, 10)[1] == np.arange(5000, 5005)[:, None]).any(axis=1).all()
    if name in REFINED:
        refined = index.search(queries, 10)[1]
        index.undo_refine()
        assert (index.search(queries, 10)[1] != refined).any()


def test_the_frozen_files_cover_the_optional_arrays():
    names = {name for path in FROZEN.glob("*.arrow") for name in arrays_of(path.read_bytes())}
    assert names >= {
        "model/store/basis/digits",
        "model/store/shells/promises",
        "model/space/matrix",
        "ids/ids",
    }


def test_the_frozen_encoder():
    recorded = np.load(FROZEN / "encoder.npz")
    assert_close(TASH.load(FROZEN / "encoder.arrow").transform(recorded["queries"]), recorded["solutions"])


@NAMES
def test_a_reader_written_from_the_docs_finds_the_same_items(name):
    index = read_index(FROZEN / f"{name}.arrow")
    data, table = file_bytes(index), index.to_arrow()
    assert sealed(data) == data
    items = items_of(data)
    assert items["id"].tolist() == table["id"].to_pylist()
    assert [key or None for key in items["key"]] == table["key"].to_pylist()
    if index.is_trained:
        assert items["code"].tobytes() == b"".join(table["code"].to_pylist())
    if name == "lists-basis":
        queries = np.load(FROZEN / f"{name}.npz")["queries"]
        distances, found = index.search(queries, index.ntotal)
        rows = np.searchsorted(items["id"], found)
        exact = np.square(queries[:, None] - items["decoded"]).sum(axis=2) + items["offset"]
        np.testing.assert_allclose(distances, np.take_along_axis(exact, rows, 1), rtol=5e-3)
    assert_close(items.get("vector", items.get("decoded")), index.reconstruct_batch(index.ids))


@NAMES
def test_the_docs_name_every_field(name):
    def names(tree):
        for key, value in tree.items():
            yield key
            yield from names(value) if isinstance(value, dict) else ()

    page = (ROOT / "docs" / "file-format.md").read_text()
    data = file_bytes(read_index(FROZEN / f"{name}.arrow"))
    fields = {*names(contents_of(data)["tree"]), *(path.split("/")[-1] for path in arrays_of(data))}
    assert not {field for field in fields if not field.isdigit() and not re.search(rf"[`/]{field}[`/]", page)}


@NAMES
def test_pyarrow_and_polars_open_the_file_as_a_table(name):
    pl = pytest.importorskip("polars")
    path = FROZEN / f"{name}.arrow"
    table, arrays = pa.ipc.open_file(path).read_all(), arrays_of(path.read_bytes())
    table.validate(full=True)
    assert pl.read_ipc(path).to_dicts() == table.to_pylist()
    *rows, contents = table.to_pylist()
    assert contents["name"] == "contents.json" and [row["name"] for row in rows] == list(arrays)
    for row in rows:
        array = np.frombuffer(row["data"], row["dtype"]).reshape(row["shape"])
        np.testing.assert_array_equal(array, arrays[row["name"]], strict=True)
    assert pl.from_arrow(read_index(path).to_arrow()).height == 147
