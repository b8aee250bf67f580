"""The file is what docs/file-format.md says, other tools open it, and every version stays readable."""

import pickle
import re

import numpy as np
import pyarrow as pa
import pytest
from frozen.make import COLUMNS, EXAMPLES, REFINED, results
from frozen.make_documents import REMOVED, contents
from plain_reader import arrays_of, contents_of, items_of, sealed
from support import QUERIES, ROOT, clustered, exact_scores, file_bytes, recall

from tash_index import TASH, read_index
from tash_index.documents import DocumentStore
from tash_index.storage import FORMAT_VERSION

VERSIONS = [ROOT / "tests" / "frozen" / f"version{number}" for number in range(1, FORMAT_VERSION + 1)]
NAMES = pytest.mark.parametrize("name", EXAMPLES)


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def frozen(request):
    return request.param


def assert_close(found, expected):
    """CPUs round differently."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@NAMES
@pytest.mark.parametrize("mmap", [False, True])
def test_frozen_files_give_their_recorded_results(frozen, name, mmap):
    index, recorded = read_index(frozen / f"{name}.arrow", mmap), np.load(frozen / f"{name}.npz")
    found = results(index, recorded["queries"])
    assert found["ids"].tolist() == recorded["ids"].tolist()
    assert_close(found["distances"], recorded["distances"])
    assert_close(found["vectors"], recorded["vectors"])
    assert index.keys_of([2, 3]).tolist() == ["clé 2", None] and index.k_factor == 15


@NAMES
def test_frozen_files_can_still_be_changed(frozen, name):
    index, queries = read_index(frozen / f"{name}.arrow"), np.load(frozen / f"{name}.npz")["queries"]
    index.add_with_ids(queries, np.arange(5000, 5005))
    assert (index.search(queries, 10)[1] == np.arange(5000, 5005)[:, None]).any(axis=1).all()
    if name in REFINED:
        refined = index.search(queries, 10)[1]
        index.undo_refine()
        assert (index.search(queries, 10)[1] != refined).any()


def test_the_frozen_files_cover_the_optional_arrays(frozen):
    names = {name for path in frozen.glob("*.arrow") for name in arrays_of(path.read_bytes())}
    assert names >= {
        "model/store/basis/digits",
        "model/store/shells/promises",
        "model/space/matrix",
        "ids/ids",
    }


def test_the_frozen_encoder(frozen):
    recorded = np.load(frozen / "encoder.npz")
    assert_close(TASH.load(frozen / "encoder.arrow").transform(recorded["queries"]), recorded["solutions"])


@NAMES
def test_a_reader_written_from_the_docs_finds_the_same_items(frozen, name):
    index = read_index(frozen / f"{name}.arrow")
    data, table = file_bytes(index), index.to_arrow()
    assert sealed(data) == data
    items = items_of(data)
    assert items["id"].tolist() == table["id"].to_pylist()
    assert [key or None for key in items["key"]] == table["key"].to_pylist()
    if index.is_trained:
        assert items["code"].tobytes() == b"".join(table["code"].to_pylist())
    if name == "lists-basis":
        queries = np.load(frozen / f"{name}.npz")["queries"]
        distances, found = index.search(queries, index.ntotal)
        rows = np.searchsorted(items["id"], found)
        exact = np.square(queries[:, None] - items["decoded"]).sum(axis=2) + items["offset"]
        np.testing.assert_allclose(distances, np.take_along_axis(exact, rows, 1), rtol=5e-3)
    assert_close(items.get("vector", items.get("decoded")), index.reconstruct_batch(index.ids))


@NAMES
def test_the_docs_name_every_field(frozen, name):
    def names(tree):
        for key, value in tree.items():
            yield key
            yield from names(value) if isinstance(value, dict) else ()

    page = (ROOT / "docs" / "file-format.md").read_text()
    data = file_bytes(read_index(frozen / f"{name}.arrow"))
    fields = {*names(contents_of(data)["tree"]), *(path.split("/")[-1] for path in arrays_of(data))}
    assert not {field for field in fields if not field.isdigit() and not re.search(rf"[`/]{field}[`/]", page)}


@NAMES
def test_pyarrow_and_polars_open_the_file_as_a_table(frozen, name):
    pl = pytest.importorskip("polars")
    path = frozen / f"{name}.arrow"
    table, arrays = pa.ipc.open_file(path).read_all(), arrays_of(path.read_bytes())
    table.validate(full=True)
    assert pl.read_ipc(path).to_dicts() == table.to_pylist()
    *rows, last = table.to_pylist()
    assert last["name"] == "contents.json" and [row["name"] for row in rows] == list(arrays)
    for row in rows:
        array = np.frombuffer(row["data"], row["dtype"]).reshape(row["shape"])
        np.testing.assert_array_equal(array, arrays[row["name"]], strict=True)
    assert pl.from_arrow(read_index(path).to_arrow()).height == 147


@NAMES
def test_frozen_columns(name):
    path = VERSIONS[1] / f"{name}.arrow"
    index, stream = read_index(path, mmap=True), arrays_of(path.read_bytes())["ids/columns/table"]
    found = index.query(np.zeros((1, index.d)), 9, filter={"n": {"$lt": 9}, "tags": {"$contains": "é"}})
    assert found.select(["key", "n", "tags"]).to_pylist() == [
        {"key": "clé 7", "n": 7, "tags": COLUMNS["tags"][7]}
    ]
    assert pa.ipc.open_stream(stream).read_all()["n"].to_pylist()[:5] == [0, 1, 2, None, 4]


def test_a_frozen_build_keeps_its_target():
    index = read_index(VERSIONS[1] / "built.arrow")
    assert index.target_recall == 0.95
    assert recall(index.search(QUERIES, 10)[1], exact_scores(QUERIES, clustered(1500), "l2")) > 0.9


def test_a_frozen_document_store(frozen):
    records = DocumentStore.load(frozen / "documents-small.store").get()
    assert records == [record for record in contents(20)[0] if record.id not in REMOVED]


def test_a_released_pickle():
    index = pickle.loads((VERSIONS[0] / "index.pickle").read_bytes())
    assert file_bytes(index) == file_bytes(read_index(VERSIONS[0] / "lists.arrow"))
