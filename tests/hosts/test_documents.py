"""The logic that the two vector stores share. Needs no host."""

import operator
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from frozen.make_documents import FOLDER, REMOVED, contents

from tash_index import BadFileError, FileChangedError, build, read_index, write_index
from tash_index.collection.columns import Columns
from tash_index.documents import DocumentStore, Record, parse_filter

D = 12


def vectors(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, D)).astype(np.float32)


def filled(metadatas, **options):
    store, x = DocumentStore(**options), vectors(len(metadatas))
    store.upsert([Record(str(row), f"text {row}", held) for row, held in enumerate(metadatas)], x)
    return store, x


def found(hits):
    return [int(hit.record.id) for hit in hits]


def nearest(x, query, rows, k):
    rows = np.array(rows)
    return rows[np.argsort(-(x[rows] @ query) / np.linalg.norm(x[rows], axis=1))[:k]].tolist()


@pytest.mark.parametrize("start", [0, 4000])  # the second crosses into a trained index
def test_random_changes_agree_with_a_dict(start, tmp_path):
    rng, store, model = np.random.default_rng(start), DocumentStore("l2"), {}
    for step in range(40):
        ids = [str(n) for n in rng.integers(0, 50 + 3 * start, 20 if step else start + 1)]
        if step % 4 == 3:
            ids += list(model)[:: 1 if step == 31 else 3] if step > 20 else []
            assert store.delete(ids) == len(set(ids) & set(model))
            for id in ids:
                model.pop(id, None)
        else:
            ids += [f"{step}-{n}" for n in range(start // 10 * (step < 3))]
            x, records = vectors(len(ids), step), [Record(id, f"{id}@{step}", {"step": step}) for id in ids]
            store.upsert(records, x.tolist())
            model |= {record.id: (record, vector) for record, vector in zip(records, x, strict=True)}
        if step % 9 == 8:
            store.save(tmp_path / "store")
            store = DocumentStore.load(tmp_path / "store")
        assert len(store) == len(model)
        assert set(store.ids(where=parse_filter({"step": {"$gte": step - 2}}))) == {
            id for id, (record, _) in model.items() if record.metadata["step"] >= step - 2
        }
        query = vectors(1, 1000 + step)[0]
        hits = store.search(query, 8)
        assert len(hits) == min(8, len(model))
        for record, score in hits:
            assert record == model[record.id][0]
            assert score == pytest.approx(np.square(model[record.id][1] - query).sum(), rel=1e-4)


@pytest.mark.parametrize("rerank", ["float32", "sq8"])
def test_filters_reach_far_documents_in_a_trained_index(rerank):
    store, x = filled([{"group": row % 2, "row": row} for row in range(6000)], rerank=rerank)
    for spec, rows in [({"group": 1}, range(1, 6000, 2)), ({"row": {"$lt": 12}}, range(12))]:
        for query in vectors(5, 1):
            hits = found(store.search(query, 10, parse_filter(spec)))
            assert len(hits) == 10 and set(hits) <= set(rows)
            assert len(set(hits) & set(nearest(x, query, rows, 10))) >= 9


def test_a_predicate_looks_as_far_as_it_must():
    store, x = filled([{"row": row} for row in range(500)])
    assert found(store.search(x[0], 3, lambda held: held["row"] > 494)) == nearest(
        x, x[0], range(495, 500), 3
    )
    assert store.search(x[0], 3, lambda held: False) == []


MIXED = [
    {"n": 1, "s": "apple", "tags": ["a", "b"], "day": date(2020, 1, 1)},
    {"n": 2.5, "s": "Banana", "tags": ["b"], "day": date(2024, 1, 1)},
    {"n": 2**60 + 1, "s": None, "tags": []},
    {"n": "7", "tags": "cab"},
    {"n": float("nan"), "text": "mine", "at": {"page": 2}},
]


@pytest.mark.parametrize(
    ("spec", "rows"),
    [
        ({"n": 1.0}, [0]),
        ({"n": np.int64(1), "s": "Banana"}, []),
        ({"n": [1, "7"]}, [0, 3]),
        ({"n": {"$gt": 1, "$lte": 2**60}}, [1]),
        ({"n": {"$gt": 2**60}}, [2]),
        ({"s": {"$ne": "apple"}}, [1, 2, 3, 4]),
        ({"s": None}, [2, 3, 4]),
        ({"s": {"$nin": ["apple", None]}}, [1]),
        ({"tags": {"$contains": "a"}}, [0, 3]),
        ({"tags": {"$eq": ["b"]}}, [1]),
        ({"day": {"$lt": date(2021, 1, 1)}}, [0]),
        ({"$or": [{"n": 1}, {"n": 2.5}], "$not": {"s": "apple"}}, [1]),
        ({"$or": []}, []),
        ({"absent": {"$gt": 0}}, []),
        ({"s": {"$exists": True}}, [0, 1]),
        ({"text": "mine", "at.page": 2}, [4]),
    ],
)
def test_filter_meanings(spec, rows):
    store, x = filled(MIXED)
    assert sorted(found(store.search(x[0], 9, parse_filter(spec)))) == rows


def test_ranges_follow_later_additions():
    store, values = DocumentStore(), np.random.default_rng(0).integers(0, 60, 100).tolist()
    for stop in range(10, 101, 10):
        store.upsert(
            [Record(str(row), "", {"n": values[row]}) for row in range(stop - 10, stop)], vectors(10)
        )
        for name, test in {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt}.items():
            expected = [str(row) for row in range(stop) if test(values[row], values[0])]
            assert store.ids(where=parse_filter({"n": {name: values[0]}})) == expected


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"n": {"$like": 1}}, r"\$like"),
        ({"$xor": []}, r"\$xor"),
        ({"n": {"$in": "abc"}}, "takes a list"),
        ({"n": {"$gt": None}}, "ordered"),
        ({"day": {"$gt": "2020"}}, "holds date values"),
    ],
)
def test_bad_filters_name_the_cause(spec, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        filled(MIXED)[0].get(where=parse_filter(spec))


@pytest.mark.parametrize(
    ("metadata", "x", "cause"),
    [
        ({"f": object()}, vectors(2), "document 'new'.*object"),
        ({}, vectors(3), "2 documents, but 3"),
        ({}, [[1.0] * D, [float("nan")] * D], "row 1 .* NaN"),
        ({}, [[1.0] * D, [1e300] * D], "row 1"),
        ({}, [[1.0] * D, [1.0]], "row 1 .* 12 numbers"),
        ({}, [[1.0], [1.0]], "dimension 12"),
    ],
)
def test_a_bad_batch_changes_nothing(metadata, x, cause):
    store, _ = filled([{}, {}])
    before = store.search(np.ones(D), 5)
    with pytest.raises((TypeError, ValueError), match=cause):
        store.upsert([Record("0", "replaced", {}), Record("new", "", metadata)], x)
    assert store.search(np.ones(D), 5) == before


def test_an_interrupted_upsert_leaves_no_vector_without_a_document(monkeypatch):
    store, x = filled([{}, {}])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Columns, "appended", interrupt)
        store.upsert([Record("7", "", {})], x[:1] * 2)
    store.upsert([Record("8", "", {})], -x[:1])
    assert found(store.search(x[0], 5)) == [0, 1, 8]


def test_metadata_survives_saving_and_is_never_shared(tmp_path):
    metadata = {
        "when": datetime(2024, 5, 1, tzinfo=UTC),
        "path": Path("a/b.pdf"),
        "box": ((1, 2), [3.5]),
        3: {"$tash": "tuple", "set": {1}},
        "others": [UUID(int=5), Decimal("1.10"), b"\xff", np.float32(0.5), float("inf"), "\ud800é"],
    }
    store, _ = filled([metadata])
    store.save(tmp_path / "store")
    for copy in (store, DocumentStore.load(tmp_path / "store"), pickle.loads(pickle.dumps(store))):
        assert copy.get()[0].metadata == metadata
    metadata["others"].clear()
    store.get()[0].metadata["others"].clear()
    assert len(store.get()[0].metadata["others"]) == 6


def test_a_failed_save_keeps_the_old_file_and_damage_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "store"
    DocumentStore().save(path)

    def full_disk(_):
        raise OSError("no space left")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr("os.fsync", full_disk)
        filled([{}])[0].save(path)
    assert len(DocumentStore.load(path)) == 0
    filled([{}])[0].save(path)
    path.write_bytes(path.read_bytes().replace(b"text 0", b"text 1"))
    with pytest.raises(BadFileError, match="checksum"):
        DocumentStore.load(path)


def test_searches_see_whole_upserts():
    store, x = filled([{"version": 0}] * 20)

    def step(number):
        store.upsert([Record(str(row), "", {"version": number}) for row in range(20)], x)
        return store.search(x[0], 30)

    with ThreadPoolExecutor(3) as pool:
        for hits in pool.map(step, range(60)):
            assert sorted(found(hits)) == list(range(20))
            assert len({hit.record.metadata["version"] for hit in hits}) == 1


def test_a_save_does_not_hold_up_searches():
    store, x = filled([{}, {}])
    writing, searched = threading.Event(), threading.Event()

    class Slow:
        def write(self, data):
            writing.set()
            assert searched.wait(30)
            return len(data)

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(store.save, Slow())
        writing.wait(30)
        assert found(store.search(x[1], 1)) == [1]
        searched.set()
        saving.result()


def test_a_save_never_drops_another_workers(tmp_path):
    path = tmp_path / "store"
    filled([{}])[0].save(path)
    first, second = DocumentStore.load(path), DocumentStore.load(path)
    for name in "ab":
        first.upsert([Record(name, "", {})], vectors(1))
        first.save(path)
    for late in (second, pickle.loads(pickle.dumps(second))):
        with pytest.raises(FileChangedError, match="load it again"):
            late.save(path)
    second.save(tmp_path / "elsewhere")
    assert DocumentStore.load(path).ids() == ["0", "a", "b"]


def test_a_saved_store_is_an_index(tmp_path):
    store, x = filled([{"year": 2019}, {"year": 2024, "by": {"name": "Ada"}}])
    store.save(tmp_path / "store")
    index = read_index(tmp_path / "store", mmap=True)
    found = index.query(x[:1], 5, filter={"year": {"$gt": 2020}}, columns=["text", "year", "by.name"])
    assert found.drop_columns(["query", "rank", "id", "distance"]).to_pylist() == [
        {"key": "1", "text": "text 1", "year": 2024, "by.name": "Ada"}
    ]


@pytest.mark.parametrize("names", [{"keys": [str(n) for n in range(10, 60)]}, {"ids": np.arange(10, 60)}])
def test_an_index_is_a_store(tmp_path, names):
    x, columns = vectors(50), {"body": [f"text {n}" for n in range(50)], "tenant": np.arange(50) % 5}
    write_index(build(x, columns=columns, **names), tmp_path / "index")
    store = DocumentStore.load(tmp_path / "index", mmap=True, text_column="body")
    assert store.search(x[7], 1)[0].record == Record("17", "text 7", {"tenant": 2})
    store.upsert([Record("12", "moved", {"a": 1}), Record("new", "", {"tenant": 2})], x[:2])
    assert store.delete(["17", "017", "9" * 19]) == 1
    store.save(tmp_path / "index")
    store = DocumentStore.load(tmp_path / "index")
    assert store.get(["12"]) == [Record("12", "moved", {"a": 1})] and len(store) == 50
    assert store.ids(where=parse_filter({"tenant": 2})) == [*map(str, range(22, 60, 5)), "new"]


@pytest.mark.parametrize(
    ("name", "count", "options"),
    [
        ("documents-empty.store", 0, ("ip", "fp16", 3)),
        ("documents-small.store", 20, ("cosine", "float32", 1)),
        ("documents-trained.store", 4100, ("l2", "sq8", 2)),
        ("documents.pickle", 20, ("cosine", "float32", 1)),
    ],
)
def test_released_stores_open_whole(name, count, options):
    path = FOLDER / name
    store = (
        pickle.loads(path.read_bytes()) if name.endswith("pickle") else DocumentStore.load(path, mmap=True)
    )
    records, x = contents(count) if count else ([], [])
    for copy in (store, pickle.loads(pickle.dumps(store))):
        assert (copy.metric, copy.rerank, copy.effort) == options
        assert copy.get() == [record for record in records if record.id not in REMOVED]
        for record, vector in list(zip(records, x, strict=True))[-3:]:
            assert copy.search(vector, 1)[0].record == record
            np.testing.assert_allclose(copy.vector(record.id), vector, atol=0.5)
    store.upsert([Record("new", "", {"n": 3})], np.ones((1, 4)))
    assert store.ids(where=parse_filter({"n": 3}))[-1] == "new"
