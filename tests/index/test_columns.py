"""Columns follow their items through every change and every file; upserts replace items whole."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from support import (
    BASE,
    EXTRA,
    QUERIES,
    ROWS,
    Config,
    D,
    clustered,
    file_bytes,
    python_command,
    python_environment,
)

from tash_index import (
    FileChangedError,
    TASHIndex,
    UpdateReport,
    build,
    clone_index,
    edit_index,
    read_index,
    write_index,
)
from tash_index.collection.collection import Collection

CONFIG = Config("lists", "sq8", "l2")
KEYS = [f"doc {n}" for n in range(ROWS)]
COLUMNS = {"n": np.arange(ROWS), "title": [f"title {n}" for n in range(ROWS)]}


def filled(config=CONFIG):
    index = config.empty()
    index.add(BASE, keys=KEYS, columns=COLUMNS)
    return index


def column(index, name):
    return index.to_arrow()[name].to_pylist()


def test_query_gives_what_search_finds():
    index = build(BASE, keys=KEYS, columns=COLUMNS | {"rank": np.zeros(ROWS)})
    distances, ids = index.search(QUERIES, 4, filter={"n": {"$lt": 3}})
    table = index.query(QUERIES, 4, filter={"n": {"$lt": 3}}, columns=["title", "rank"])
    assert table.column_names == ["query", "rank", "id", "key", "distance", "title", "rank_column"]
    assert table["id"].to_pylist() == ids[:, :3].ravel().tolist()
    assert table["distance"].to_pylist() == distances[:, :3].ravel().tolist()
    assert table["rank"].to_pylist() == [1, 2, 3] * len(QUERIES)
    assert all(
        (row["key"], row["title"]) == (KEYS[row["id"]], f"title {row['id']}") for row in table.to_pylist()
    )
    assert index.query(QUERIES, 2, filter=[]).schema == index.query(QUERIES, 2).schema
    with pytest.raises(ValueError, match="no column 'titel'"):
        index.query(QUERIES, 2, columns=["titel"])


def test_frames_and_tables_give_the_same_columns():
    pandas = pytest.importorskip("pandas")
    plain = {"n": [1, 2], "word": ["a", None], "tags": [["x"], []]}
    frame = pandas.DataFrame(plain, index=[7, 3]).astype({"word": "category"})
    for given in (plain, pa.table(plain), frame, pl.DataFrame(plain).cast({"word": pl.Categorical})):
        index = TASHIndex(1)
        index.add([[0], [1]], columns=given)
        assert index.to_arrow().select(list(plain)).to_pydict() == plain


def test_columns_come_widen_and_are_copied():
    index, values = TASHIndex(1), np.array([1], np.int8)
    index.add([[0]])
    index.add([[1]], columns={"a": values, "b": [None]})
    values[0] = 9
    assert index.search([[0]], 1, filter={"a": 1})[1] == 1
    index.add([[2]], columns={"a": [2.5], "b": ["x"]})
    index.add([[3]])
    assert (column(index, "a"), column(index, "b")) == ([None, 1, 2.5, None], [None, None, "x", None])
    assert index.search([[0]], 1, filter={"a": {"$gt": 1}})[1] == 2


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"n": [1]}, "2 vectors, but the column 'n' has 1"),
        ({"n": ["a", "b"]}, "'n' holds int64, not large_string"),
        ({"n": [1, "b"]}, "'n' cannot be stored"),
        ({"title": "ab"}, "must be an array"),
        ({"$or": [1, 2]}, "name"),
        ([{"n": 1}, {"n": 2}], "dict of arrays"),
    ],
)
def test_bad_columns_change_nothing(columns, cause):
    index = filled()
    before = file_bytes(index)
    for call in (index.add, index.upsert):
        with pytest.raises((TypeError, ValueError), match=cause):
            call(EXTRA[:2], keys=["doc 1", "new"], columns=columns)
    assert file_bytes(index) == before


def test_columns_follow_their_items(some_config, tmp_path):
    index = filled(some_config)
    index.remove_ids([7])
    write_index(index, tmp_path / "a")
    assert b"title 6title 8" in (tmp_path / "a").read_bytes()
    assert b"title 6title 7" not in (tmp_path / "a").read_bytes()
    index = read_index(tmp_path / "a", mmap=True)
    index.remove_ids({"n": {"$gte": 300}})
    index.retrain(BASE[index.ids])
    other = clone_index(index)
    other.reset()
    other.merge_from(index, add_id=1000)
    assert column(other, "n") == (other.ids - 1000).tolist() == [n for n in range(300) if n != 7]


def test_mapped_columns_are_not_copied(tmp_path):
    write_index(filled(), tmp_path / "a")
    before = pa.total_allocated_bytes()
    index = read_index(tmp_path / "a", mmap=True)
    assert pa.total_allocated_bytes() <= before and index.schema.names == ["n", "title"]


def test_an_upsert_replaces_only_what_differs(some_config):
    index = filled(some_config)
    x = np.vstack([BASE[0], EXTRA[1], BASE[2], EXTRA[3]])
    report = index.upsert(x, keys=[*KEYS[:3], "new"], columns={"n": [0, 1, -2, -3]})
    assert report == UpdateReport(added=1, replaced=2, unchanged=1)
    assert index.ids_with_keys([*KEYS[:3], "new"]).tolist() == [0, 1, 2, ROWS] and index.ntotal == ROWS + 1
    found = index.query(x, 1, filter=[*KEYS[:3], "new"]).to_pydict()
    assert (found["n"], found["title"]) == ([0, 1, -2, -3], [*COLUMNS["title"][:3], None])
    assert index.upsert(EXTRA[5:7], [5, 900]) == UpdateReport(1, 1, 0)
    assert index.keys_of([5, 900]).tolist() == ["doc 5", None]
    before = file_bytes(index)
    assert index.upsert(x, keys=[*KEYS[:3], "new"]).unchanged == 4 and file_bytes(index) == before


def test_an_upsert_encodes_only_changed_vectors(monkeypatch):
    index, encode, counts = filled(), Collection.encode, []
    monkeypatch.setattr(Collection, "encode", lambda self, x: counts.append(len(x)) or encode(self, x))
    index.upsert(np.vstack([EXTRA[:3], BASE[3:]]), keys=KEYS, columns={"n": np.arange(ROWS) % 500})
    assert counts == [3]


def test_an_upsert_keeps_labels_and_replaces_all_namesakes():
    index = filled()
    index.add(EXTRA[:1], keys=["doc 9"])
    index.refine([[0, 1], [2, 3]], [True, False])
    assert index.upsert(EXTRA[:3], keys=["doc 9", "doc 0", "doc 3"]) == UpdateReport(0, 2, 1, removed=1)
    assert len(index._collection.supervision.labels()[0]) == 2 and index.ntotal == ROWS


@pytest.mark.parametrize(
    "names", [{"keys": ["doc 1"] * 2}, {"keys": ["new"] * 2}, {"ids": [1, 1]}, {"ids": [-5, -5]}]
)
def test_an_upsert_refuses_repeats(names):
    with pytest.raises(ValueError, match="more than once"):
        filled().upsert(BASE[:2], **names)


def test_an_upsert_that_trains_the_index_replaces_too():
    index, x = TASHIndex(D, nlist="auto", rerank="sq8"), clustered(5000)
    index.upsert(x[:100] + 1, np.arange(100), columns={"n": np.zeros(100, int)})
    index.upsert(x, np.arange(5000), columns={"n": np.arange(5000)})
    assert index.is_trained and index.ntotal == 5000
    assert index.query(x[:50], 1)["n"].to_pylist() == list(range(50))


def test_queries_see_whole_upserts():
    index = filled()

    def step(number):
        index.upsert(BASE[:200] + number / 99, keys=KEYS[:200], columns={"n": np.full(200, -1 - number)})
        return index.query(QUERIES[:1], ROWS, filter={"n": {"$lt": 0}})

    with ThreadPoolExecutor(3) as pool:
        for table in pool.map(step, range(30)):
            assert len(table) == 200 and len(table["n"].unique()) == 1


def test_a_file_updated_through_its_mapping_does_not_grow(tmp_path):
    path, rng, x = tmp_path / "a", np.random.default_rng(0), BASE.copy()
    write_index(filled(), path)
    size = path.stat().st_size
    for _ in range(20):
        rows = rng.choice(ROWS, 60, replace=False)
        x[rows] = clustered(60, seed=rng.integers(99))
        with edit_index(path) as index:
            index.upsert(x[rows], rows)
        assert path.stat().st_size < 1.4 * size
    index = read_index(path)
    assert column(index, "n") == index.ids.tolist() and [p.name for p in tmp_path.iterdir()] == ["a"]
    np.testing.assert_allclose(index.reconstruct_batch(np.arange(ROWS)), x, atol=0.03)


def test_editors_in_several_processes_lose_nothing(tmp_path):
    write_index(TASHIndex(1), tmp_path / "a")
    script = """
        import sys
        from tash_index import edit_index
        print(flush=True)
        input()
        for _ in range(15):
            with edit_index(sys.argv[1]) as index:
                index.add([[0]])
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": python_environment()}
    running = [subprocess.Popen(python_command(script, tmp_path / "a"), **pipes) for _ in range(2)]
    for process in running:
        process.stdout.readline()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda process: process.communicate(b"\n"), running))
    assert read_index(tmp_path / "a").ntotal == 30


def test_an_edit_that_fails_waits_too_long_or_is_overtaken_saves_nothing(tmp_path):
    path = tmp_path / "a"
    write_index(filled(), path)
    with pytest.raises(KeyError), edit_index(path) as index:
        index.reset()
        raise KeyError
    assert read_index(path).ntotal == ROWS
    with pytest.raises(FileChangedError), edit_index(path) as index, ThreadPoolExecutor(1) as pool:
        with pytest.raises(TimeoutError, match="still changing"):
            pool.submit(edit_index(path, timeout=0).__enter__).result()
        write_index(CONFIG.empty(), path)
    assert read_index(path).ntotal == 0
