"""The commands of a nightly job: build with columns, update, remove, retrain, and search by a filter."""

import csv
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tash_index import edit_index, read_index
from tash_index.batch import scratch
from tash_index.cli import main
from tash_index.cli.tables import as_cell
from tash_index.documents import DocumentStore, Record

X = np.random.default_rng(0).normal(size=(700, 8)).astype(np.float32)
ROWS = np.arange(600)
KEEP = "--keep-columns tenant,price"


def write(path, rows, x=None, **changes):
    x = X[rows] if x is None else x
    columns = {"doc": [f"d{row}" for row in rows], "n": 5 * rows, "tenant": rows % 10, "price": rows / 4}
    vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), 8)
    pq.write_table(pa.table(columns | {"v": vectors} | changes), path, row_group_size=200)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    write(folder / "day1.parquet", ROWS)
    np.save(folder / "q.npy", X[:3])
    for name in ("doc", "n"):
        line = f"build {folder}/day1.parquet -o {folder}/{name}.arrow --id-column {name} {KEEP}"
        assert not main(line.split())
    return folder


@pytest.fixture
def tash(built, tmp_path, run_tash):
    """Runs a command among copies of the files."""
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return run_tash


@pytest.mark.parametrize(
    "where", ['--where {"tenant":7,"price":{"$lt":5}}', "--where tenant=7 --where price<5"]
)
def test_search_by_a_filter_with_columns(tash, where):
    for found in tash(f"search doc.arrow q.npy {where} --select price")["results"]:
        assert dict(zip(found["ids"], found["columns"]["price"], strict=True)) == {"d7": 1.75, "d17": 4.25}
    tash(f"search n.arrow q.npy {where} --select price,tenant -o out.parquet")
    table = pq.read_table("out.parquet")
    assert table.column_names == ["query", "rank", "id", "distance", "price", "tenant"]
    assert sorted(table["id"].to_pylist()) == [35] * 3 + [85] * 3


def test_a_filter_that_nothing_passes(tash):
    assert [found["ids"] for found in tash("search doc.arrow q.npy --where tenant=11")["results"]] == [[]] * 3
    tash("search doc.arrow q.npy --where tenant=11 --select price -o out.csv")
    assert Path("out.csv").read_text() == "query,rank,id,distance,price\n"


def test_shards_filter_as_their_merged_index_does(tash):
    tash(f"build day1.parquet -o a.arrow --id-column doc {KEEP} --shard-rows 200 --keep-shards")
    options = "q.npy --where tenant=3 --select price"
    assert tash(f"search a.arrow.shards {options}") == tash(f"search a.arrow {options}")
    assert Path("a.arrow").read_bytes() == Path("doc.arrow").read_bytes()


@pytest.mark.parametrize("name", ["doc", "n"])
@pytest.mark.parametrize("sync", [False, True])
def test_an_update_applies_only_the_differences(tash, name, sync):
    with edit_index(f"{name}.arrow") as index:
        index.refine(index.ids[[[100, 101], [0, 102]]], [True, False])
        index.nprobe = 7
    rows = np.random.default_rng(0).permutation(np.arange(20, 630))
    x = np.where((rows[:, None] >= 100) & (rows[:, None] < 105), -X[rows], X[rows])
    write("day2.parquet", rows, x, price=np.where(rows == 200, -1, rows / 4))
    facts = tash(f"update {name}.arrow day2.parquet" + " --sync" * sync)
    counts = [facts[count] for count in ("added", "replaced", "unchanged", "removed", "ntotal")]
    assert counts == [30, 6, 574, 20 * sync, 630 - 20 * sync]
    index = read_index(f"{name}.arrow")
    found = index.query(x, 1)
    assert (
        found["key" if name == "doc" else "id"].to_pylist() == pq.read_table("day2.parquet")[name].to_pylist()
    )
    assert found["price"].to_pylist() == np.where(rows == 200, -1, rows / 4).tolist()
    assert index.nprobe == 7 and tash(f"info {name}.arrow")["labelled_pairs"] == 2 - sync
    assert tash(f"update {name}.arrow day2.parquet")["unchanged"] == 610


def test_remove(tash):
    assert tash("remove doc.arrow --where tenant=7")["removed"] == 60
    facts = tash("remove doc.arrow d1 d7 2")
    assert (facts["removed"], facts["notes"]) == (1, ["not in the index: 'd7', '2'"])
    Path("ids.txt").write_text("\ufeffd2\r\n\r\nd3 \r\n", "utf-8")
    Path("ids.csv").write_text("why;DOC\nold;d4\n")
    write("ids.parquet", np.array([5, 6]))
    removed = [
        tash(f"remove doc.arrow --ids-from ids.{kind}")["removed"] for kind in ("txt", "csv", "parquet")
    ]
    assert removed == [2, 1, 2] and read_index("doc.arrow").keys_of(range(9)).tolist() == [
        "d0",
        *[None] * 7,
        "d8",
    ]
    assert tash("remove n.arrow 5 10 11")["ntotal"] == 598


def test_vectors_match_by_id_after_any_change(tash):
    tash(f"build day1.parquet -o codes.arrow --id-column doc {KEEP} --rerank none --nbits 128 -k 1")
    tash("remove codes.arrow --where tenant=7")
    write("shuffled.parquet", np.random.default_rng(0).permutation(650))
    assert "holds only codes" in tash("retrain codes.arrow", fails=True)
    assert tash("retrain codes.arrow --vectors shuffled.parquet")["ntotal"] == 540
    found = read_index("codes.arrow").query(X[:7], 1)
    assert found["key"].to_pylist() == [f"d{row}" for row in range(7)] and found["tenant"].to_pylist() == [
        *range(7)
    ]
    write("some.parquet", ROWS[1:])
    assert "lack 1 of the index's items, such as the id 'd0'" in tash(
        "retrain codes.arrow --vectors some.parquet", fails=True
    )


@pytest.mark.parametrize(("keep", "prices"), [("first", [1]), ("last", [150]), ("all", [1, 150])])
@pytest.mark.parametrize("name", ["doc", "n"])
def test_repeated_ids(tash, name, keep, prices):
    write("twice.parquet", np.append(ROWS, 4), X[:601], price=np.arange(601) / 4)
    build = f"build twice.parquet -o a.arrow --id-column {name} {KEEP} --shard-rows 200"
    for command in (build, f"update {name}.arrow twice.parquet"):
        assert "--duplicates" in tash(command, fails=True)
    assert tash(f"{build} --duplicates {keep}")["ntotal"] == 599 + len(prices)
    tash("retrain a.arrow --vectors twice.parquet")
    found = read_index("a.arrow").query(X[[4, 600]], 9, filter=["d4"] if name == "doc" else [20])
    assert sorted(set(found["price"].to_pylist())) == prices
    if keep != "all":
        assert tash("update a.arrow twice.parquet")["unchanged"] == 600


def test_a_build_spares_labels(tash):
    with edit_index("doc.arrow") as index:
        index.refine([[0, 1], [2, 3]], [True, False])
    for command in ("build day1.parquet -o doc.arrow", "merge n.arrow -o doc.arrow"):
        assert "2 labelled pairs" in tash(command, fails=True)
    tash("build day1.parquet -o doc.arrow --discard-labels")
    assert tash("info doc.arrow")["labelled_pairs"] == 0


def test_a_build_keeps_no_scratch_copy_of_the_vectors(tash, monkeypatch):
    sizes, memmap = [], np.memmap

    def measured(file, *arguments, **options):
        mapped = memmap(file, *arguments, **options)
        if mapped.flags.writeable:
            sizes.append(mapped.shape[1])
        return mapped

    monkeypatch.setattr(scratch.np, "memmap", measured)
    tash("build day1.parquet -o a.arrow --rerank float32 --nbits 16")
    assert sizes and 4 * X.shape[1] not in sizes


def test_adds_at_once_all_count(tash):
    write("more.parquet", np.arange(600, 610))
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(main, [["add", "n.arrow", "more.parquet"]] * 4))
    assert read_index("n.arrow").to_arrow()["tenant"].to_pylist()[600:] == [*range(10)] * 4


def test_the_command_updates_a_plugins_file(tash):
    store = DocumentStore("l2")
    store.upsert([Record(f"d{row}", "old", {"year": 2020 + row}) for row in range(3)], X[:3])
    store.save("store.arrow")
    write("texts.parquet", np.array([2, 3]), text=["two", "three"])
    tash("update store.arrow texts.parquet --id-column doc")
    found = tash("search store.arrow q.npy --where year>=2022 --select text,year")["results"][0]
    assert (found["ids"], found["columns"]) == (["d2"], {"text": ["two"], "year": [2022]})
    assert DocumentStore.load("store.arrow").get(["d3"]) == [Record("d3", "three", {})]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("remove doc.arrow", "either ids, or a filter"),
        ("remove doc.arrow --where {}", "no condition"),
        ("remove doc.arrow --where tenat!=7", "no column 'tenat'"),
        ("remove doc.arrow --where tenant!=seven", "holds number values"),
        ("remove doc.arrow --where tenant=7,price<1", "several conditions"),
        ("remove doc.arrow --where {tenant:7}", "double quotes"),
        ("search doc.arrow q.npy --select prize", "no column 'prize'"),
        ("update doc.arrow q.npy", "no id column"),
        ("update doc.arrow bare.parquet --sync", "--keep-columns"),
        ("update doc.arrow day1.parquet bad.parquet --sync", "bad.parquet: row 0 holds NaN"),
    ],
)
def test_mistakes_change_nothing(tash, command, cause):
    pq.write_table(pq.read_table("day1.parquet").drop_columns("price"), "bare.parquet")
    write("bad.parquet", np.array([650]), X[:1] * np.nan)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in tash(command, fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_csv_marks_only_what_a_spreadsheet_would_run_or_change(tash):
    ids = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(300)]
    safe = [*ids, str(uuid.UUID(int=0)), "3f2a9c", "1st", "_x", "/a/1.pdf", "2024_01", "éa", "may"]
    altered = ["=1", "＝1", "\t=1", "-x", "1e5", "1,5", "$5", "(5)", "5%", "1/2", "1-Mar", "3 PM", "#N/A"]
    altered += ["2024-05-01T10:00:00Z", "true", "'a"]
    assert list(map(as_cell, safe + altered)) == safe + [f"'{text}" for text in altered]
    write("odd.parquet", ROWS[:2], note=["=1+1", None], size=[None, 0.5], tags=[["=a"], []])
    tash("build odd.parquet -o odd.arrow --keep-columns note,size,tags")
    tash("search odd.arrow q.npy -k 1 --select note,size,tags -o out.csv")
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert [row[4:] for row in rows[1:3]] == [["'=1+1", "", '["=a"]'], ["", "0.5", "[]"]]


def test_an_update_with_finer_vectors_gets_a_finer_rerank_store(tash):
    """Rows that differ by a thousandth of their range are all alike in sq8."""
    rng = np.random.default_rng(0)
    tight = (50 * X[0] + rng.normal(size=(1200, 8)) / 20).astype(np.float32)
    write("tight.parquet", np.arange(1000, 2200), tight)
    tash("update n.arrow tight.parquet")
    index = read_index("n.arrow")
    np.testing.assert_allclose(index.reconstruct_batch(5 * np.arange(1000, 2200)), tight, atol=0.04)


def test_a_nights_csv_need_not_spell_the_same_types(tash):
    header = "doc,zip,price,v\n"
    Path("a.csv").write_text(header + 'a,007,1.5,"[1, 2, 3]"\nb,x1,2,"[3, 2, 1]"\n')
    Path("b.csv").write_text(header + 'b,12,,"[3, 2, 1]"\n')
    tash("build a.csv -o a.arrow --id-column doc --keep-columns zip,price")
    assert tash("update a.arrow b.csv")["replaced"] == 1
    table = read_index("a.arrow").to_arrow()
    assert (table["zip"].to_pylist(), table["price"].to_pylist()) == (["007", "12"], [1.5, None])
