"""Filters of every kind allow exactly the rows that a plain Python test of each row does."""

import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from support import BASE, QUERIES, ROWS, Config, assert_same

from tash_index import TASHIndex, clone_index
from tash_index.collection import columns, postings
from tash_index.index import access
from tash_index.search import filters

ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def holding(**values):
    count = len(next(iter(values.values())))
    index = TASHIndex(1)
    index.add(np.arange(count)[:, None], columns=values)
    return index


def allowed(index, filter):
    found = index.search([[0]], max(index.ntotal, 1), filter=filter)[1]
    k, query = found.shape[1], np.zeros((1, 1), np.float32)  # which takes the short cuts
    for way in ({"filter": filter}, {"filters": [filter]}):
        np.testing.assert_array_equal(index.search(query, k, **way)[1], found)
    return sorted(found[found >= 0].tolist())


def random_rows(rng, count):
    def row():
        values = {
            "few": int(rng.integers(3)),
            "many": int(rng.integers(300)),
            "real": float(rng.integers(-50, 50)) / 4,
            "word": f"w{rng.integers(40)}",
        }
        tags = {"tags": rng.integers(30, size=rng.integers(4)).tolist()}
        return {name: value if rng.random() > 0.1 else None for name, value in values.items()} | tags

    return [row() for _ in range(count)]


def random_filter(rng, depth=0):
    """A filter, and the same as a function of a row."""
    if not depth and rng.random() < 0.3:  # two entries of one dict
        (first, one), (second, other) = random_filter(rng, 2), random_filter(rng, 2)
        if not first.keys() & second.keys():
            return first | second, lambda row: one(row) and other(row)
    choice = rng.integers(9 if depth < 2 else 6)
    name = str(rng.choice(["few", "many", "real", "word"]))
    values = [row[name] for row in random_rows(rng, rng.choice([2, 20]))]
    value = next((value for value in values if value is not None), "w1" if name == "word" else 1)
    if choice == 0:
        return {name: value}, lambda row: row[name] == value
    if choice == 1:
        return {name: values}, lambda row: row[name] in values
    if choice == 2:
        tests = {
            str(rng.choice(list(ORDERINGS))): limit for limit in (value, *values[:2]) if limit is not None
        }
        return (
            {name: tests},
            lambda row: (
                row[name] is not None
                and all(ORDERINGS[how](row[name], limit) for how, limit in tests.items())
            ),
        )
    if choice == 3:
        tag = int(rng.integers(30))
        return {"tags": {"$contains": tag}}, lambda row: tag in row["tags"]
    if choice == 4:
        return {name: {"$exists": False}}, lambda row: row[name] is None
    if choice == 5:
        return {"word": {"$contains": "3"}}, lambda row: "3" in (row["word"] or "")
    specs, tests = zip(*(random_filter(rng, depth + 1) for _ in range(rng.integers(1, 4))), strict=True)
    if choice == 6:
        return {"$not": specs[0]}, lambda row: not tests[0](row)
    word, join = ("$and", all) if choice == 7 else ("$or", any)
    return {word: list(specs)}, lambda row: join(test(row) for test in tests)


def test_random_filters_agree_with_python_through_any_change(monkeypatch):
    monkeypatch.setattr(columns, "BLOCK_ROWS", 256)
    monkeypatch.setattr(postings, "_LISTED_VALUES", 20)
    rng, index, rows = np.random.default_rng(0), TASHIndex(1), {}
    for step, count in enumerate([900, 1, 30, 2, 1, 200, 5, 1, 600, 3]):
        new = random_rows(rng, count)
        ids = rng.choice(2000, count, replace=False)
        schema = pa.Table.from_pylist(random_rows(rng, 30)).schema
        index.upsert(np.full((count, 1), step), ids, columns=pa.Table.from_pylist(new, schema))
        rows |= zip(ids.tolist(), new, strict=True)
        if step % 3 == 2:
            gone = [id for id, row in rows.items() if row["few"] == step % 2 and row["word"] != "w0"]
            assert index.remove_ids({"few": step % 2, "word": {"$ne": "w0"}}) == len(gone)
            rows = {id: rows[id] for id in rows.keys() - set(gone)}
        if step == 6:
            index = clone_index(index)
        for _ in range(50):
            spec, test = random_filter(rng)
            assert allowed(index, spec) == sorted(id for id, row in rows.items() if test(row)), spec
        table = index.to_arrow().drop_columns("vector").to_pylist()
        assert {row.pop("id"): row for row in table} == rows


@pytest.mark.parametrize("count", [300, 3000])
def test_wide_ranges_of_many_values_end_exactly(count):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(count) < 0.1, count // 2, rng.permutation(count))
    index = holding(v=values)
    for low, high in np.sort(rng.integers(-5, count + 5, (40, 2))).tolist():
        expected = np.flatnonzero((values >= low) & (values < high)).tolist()
        assert allowed(index, {"v": {"$gte": low, "$lt": high}}) == expected
        assert (
            len(allowed(index, {"$not": {"v": {"$gte": low, "$lte": low + 1}}}))
            == count - np.isin(values, [low, low + 1]).sum()
        )


@pytest.mark.parametrize("pairs", [0, 1])
def test_a_conjunction_gives_the_same_rows_with_an_index_of_both_columns(monkeypatch, pairs):
    monkeypatch.setattr(postings, "_MOST_PAIRS", pairs)
    rng = np.random.default_rng(0)
    tenant, day, flag = rng.integers([[20], [400], [2]], size=(3, 1500))
    index = holding(tenant=tenant, day=day, flag=flag)
    for step, (own, low) in enumerate(rng.integers([22, 410], size=(100, 2)).tolist()):
        spec = {"tenant": own, "day": {"$gte": low, "$lt": low + step}}
        passing = (tenant == own) & (day >= low) & (day < low + step)
        assert allowed(index, spec) == np.flatnonzero(passing).tolist()
        assert allowed(index, {"$not": spec, "flag": 1}) == np.flatnonzero(~passing & (flag == 1)).tolist()
    with access.reading(index) as collection:
        assert len(collection.ids.columns.spans[0]._pairs) == pairs


NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("values", "test", "rows"),
    [
        (np.array([9.99, 10, np.nan], np.float32), 9.99, [0]),
        (np.array([9.99, 10, np.nan], np.float32), {"$gt": 9.99}, [1]),
        (np.array([0.0, -0.0, np.inf]), 0, [0, 1]),
        (np.array([2**60, 2**60 + 1]), {"$gt": float(2**60)}, [1]),
        (np.array([1, 200], np.uint8), {"$gt": -1, "$lt": 1e30}, [0, 1]),
        (np.arange(256), {"$gte": 255}, [255]),
        (np.arange(5), np.array([1, 3]), [1, 3]),
        (np.arange(5), {"$in": range(2)}, [0, 1]),
        (np.arange(5), {"$in": pl.Series([4])}, [4]),
        ([True, False, None], False, [1]),
        ([Decimal("9.99"), Decimal("1")], 9.99, [0]),
        ([date(2024, 1, 1), date(2025, 1, 1)], {"$gte": "2024-06-01"}, [1]),
        ([NOON, NOON + timedelta(1)], {"$lt": "2024-05-02"}, [0]),
        ([NOON, NOON + timedelta(1)], "2024-05-01T14:00+02:00", [0]),
        (np.array(["2024-01-01", "2025-01-01"], "M8[ns]"), {"$gt": np.datetime64("2024-06-01", "ns")}, [1]),
        (pa.array([-1, 0, 1, 2**50], pa.timestamp("ms")), {"$gte": datetime(1970, 1, 1)}, [1, 2, 3]),
        (pa.array([-1, None, 1], pa.timestamp("us")), {"$ne": "1969-12-31T23:59:59.999999"}, [1, 2]),
        # The clocks went back at 01:00 UTC, so both are 02:30 there.
        (pa.array([1729989000, 1729992600], pa.timestamp("s", "Europe/Paris")), "2024-10-27T01:30Z", [1]),
        (pa.array(["a", "b", "a"]).dictionary_encode(), "a", [0, 2]),
        (pa.array([UUID(int=1).bytes, UUID(int=2).bytes], pa.uuid()), str(UUID(int=2)), [1]),
        ([["a", "b"], ["b", "b"], None], {"$contains": "b"}, [0, 1]),
        ([["a", "b"], ["b"]], {"$eq": ["b"]}, [1]),
        ([None, None], {"$exists": True}, []),
    ],
)
def test_values_compare_as_their_column_does(values, test, rows):
    assert allowed(holding(c=values), {"c": test}) == rows


def test_dotted_paths_reach_into_structs_and_json():
    nested = [{"kind": "pdf", "size": {"pages": 3}}, {"kind": "web"}, None]
    texts = pa.array(['{"a": {"b": 1}}', '{"a.b": 1}', '{"a": 1}'], pa.json_())
    index = holding(source=nested, raw=texts, **{"with.dot": [1, 2, 3]})
    assert allowed(index, {"source.kind": "pdf"}) == allowed(index, {"source.size.pages": {"$gt": 2}}) == [0]
    assert allowed(index, {"source.size": {"$exists": False}}) == [1, 2]
    assert allowed(index, {"raw.a.b": 1}) == [0, 1] and allowed(index, {"with.dot": 3}) == [2]
    assert index.query([[0]], 3, columns=["source.kind"])["source.kind"].to_pylist() == ["pdf", "web", None]


@pytest.mark.parametrize(
    ("filter", "cause"),
    [
        ({"tenat": 1}, "no column 'tenat': it has 'n', 'tags'"),
        ({"n": "1"}, "holds number values"),
        ({"n": {"$contains": 1}}, "cannot contain"),
        ({"tags": "a"}, r"use \$contains"),
        ({"n": {"kind": 1}}, "source.kind"),
        ({"n": {"$exists": "no"}}, "true or false"),
        ([[0, 1], [1, 0]], "filters="),
        ([[0, 1], [1]], "filters="),
        ([{"n": 1}, {"n": 2}], "filters="),
        ("key", "one string"),
        (np.ones(1, bool), "ids run from 0 to 1"),
        (lambda row: True, "function"),
    ],
)
def test_bad_filters_name_the_cause(filter, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        allowed(holding(n=[1, 2], tags=[["a"], []]), filter)


@pytest.mark.parametrize(
    "filter",
    [{}, {"$and": []}, {"n": {}}, {"$or": [{}, {"n": 1}]}, {"$not": {"$or": []}}, {"n": {"$nin": []}}],
)
def test_a_filter_without_a_condition_finds_all_and_removes_nothing(filter):
    index = holding(n=[1, 2])
    with pytest.raises(ValueError, match="no condition"):
        index.remove_ids(filter)
    assert allowed(index, filter) == [0, 1]


def test_masks_go_by_id_and_keys_by_name():
    index = TASHIndex(1)
    index.add_with_ids(np.zeros((4, 1)), [9, 2, 5, 3], keys=["a", "b", "a", "c"])
    index.remove_ids([9])
    mask = np.arange(6) % 2 == 1
    assert allowed(index, mask) == allowed(index, mask.tolist()) == [3, 5]
    mask[2] = True
    assert allowed(index, mask) == [2, 3, 5]
    for keys in (["a", "c", "unknown"], {"a", "c"}, np.array(["c", "a"]), pa.array(["a", "c"])):
        assert allowed(index, keys) == [3, 5]
    assert index.ids_with_keys(["c", "unknown", "b", "a"]).tolist() == [3, 2, 5]
    assert index.remove_ids(["b"]) == 1


def test_a_changed_dict_is_read_again():
    index, spec = holding(n=[1, 2]), {"n": [1]}
    assert allowed(index, spec) == [0]
    spec["n"].append(2)
    assert allowed(index, spec) == [0, 1]


def test_each_query_gets_its_own_filter(some_config):
    index = some_config.empty()
    index.add(BASE, columns={"tenant": np.arange(ROWS) % 40})
    each = [{"tenant": n % 20} for n in range(26)] + [None, [1, 2], np.arange(ROWS) < 300, {"tenant": -1}]
    alone = [index.search(query[None], 5, filter=own) for query, own in zip(QUERIES, each, strict=True)]
    together = index.search(QUERIES, 5, filters=each)
    np.testing.assert_array_equal(together[1], np.vstack([ids for _, ids in alone]))
    assert (together[1][:26] % 40 == np.arange(26)[:, None] % 20).all()
    assert_same(index.search_and_reconstruct(QUERIES, 5, filters=each)[:2], together)
    for bad, cause in [
        ({"filters": each[1:]}, "30 queries, but 29"),
        ({"filters": each, "filter": [1]}, "both"),
    ]:
        with pytest.raises(ValueError, match=cause):
            index.search(QUERIES, 5, **bad)
    with pytest.raises(TypeError, match="filter 0 is the number 0"):
        index.search(QUERIES, 5, filters=np.arange(30))


def test_the_cache_keeps_what_is_reused_within_its_bytes(monkeypatch):
    monkeypatch.setattr(filters, "_LEAST_CACHE_BYTES", 40_000)
    monkeypatch.setattr(filters, "_USES_PER_SETTLING", 8)
    index = Config("lists", "sq8", "l2").empty()
    index.add(BASE, columns={"n": np.arange(ROWS)})
    with access.reading(index) as collection:
        reused, first = filters.select(collection, {"n": 0}), filters.select(collection, {"n": 1})
        for n in range(2, 200):
            filters.select(collection, {"n": n})
            assert filters.select(collection, {"n": np.int64(0)}) is reused
        assert filters.select(collection, {"n": 1}) is not first
