"""The `tash` command, as a user runs it."""

import csv
import shutil
import subprocess
import sys
import time
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tash_index import read_index
from tash_index.cli import main

ODD_NAMES = [
    "007",
    "7",
    "=1+1",
    "+44",
    "-x",
    "@a",
    "'quoted",
    "1e5",
    "TRUE",
    "MARCH1",
    "a;=b",
    'é, "z"\n',
    " pad ",
]
X = np.random.default_rng(0).normal(size=(1500, 12)).astype(np.float32)
NAMES = ODD_NAMES + [f"doc{row}" for row in range(len(ODD_NAMES), len(X))]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    np.save(folder / "x.npy", X)
    np.save(folder / "q.npy", X[: len(ODD_NAMES)])
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), 12)
    pq.write_table(pa.table({"name": NAMES, "v": vectors}), folder / "x.parquet")
    assert not main(["build", f"{folder}/x.npy", "-o", f"{folder}/plain.arrow"])
    assert not main(["build", f"{folder}/x.parquet", "-o", f"{folder}/named.arrow", "--id-column", "name"])
    return folder


@pytest.fixture
def tash(built, tmp_path, run_tash):
    """Runs a command among copies of the files."""
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return run_tash


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save_rows(path, rows, **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def test_build_says_what_it_chose(tash, capsys):
    facts = tash("build x.npy -o new.arrow --metric COSINE --target-recall 0.9")
    index = read_index("new.arrow")
    assert (facts["nlist"], facts["nprobe"], facts["metric"]) == (index.nlist, index.nprobe, "cosine")
    assert facts["reached"] and tash("info new.arrow")["ntotal"] == len(X)
    assert not main(["info", "new.arrow"]) and "1,500" in capsys.readouterr().out


def test_string_ids_come_back_unchanged(tash):
    assert [found["ids"][0] for found in tash("search named.arrow q.npy")["results"]] == ODD_NAMES
    tash("search named.arrow x.parquet --id-column name -k 1 -o found.parquet")
    table = pq.read_table("found.parquet")
    assert table["query"].to_pylist() == table["id"].to_pylist() == NAMES


def test_string_ids_stay_text_in_a_spreadsheet(tash):
    tash("search named.arrow q.npy -k 1 -o found.csv")
    cells = [row[2] for row in rows_of("found.csv")[1:]]
    assert cells == [name if name[0] in "aé" else f"'{name}" for name in ODD_NAMES]
    assert '"a;=b"' in Path("found.csv").read_text(encoding="utf-8")


def test_add_is_all_or_nothing(tash):
    before = Path("plain.arrow").read_bytes()
    np.save("bad.npy", np.full((2, 12), np.inf))
    assert "bad.npy: row 0 holds infinity" in tash("add plain.arrow q.npy bad.npy", fails=True)
    assert Path("plain.arrow").read_bytes() == before
    assert tash("add plain.arrow q.npy")["first_id"] == len(X)
    assert set(tash("search plain.arrow q.npy -k 2")["results"][3]["ids"]) == {3, len(X) + 3}


def test_add_keeps_numeric_names_as_strings(tash):
    save_rows("more.csv", [["id", *"abcdefghijkl"], [12, *(X[0] + 9)]])
    tash("add named.arrow more.csv --id-column id")
    assert tash("search named.arrow more.csv")["results"][0]["ids"][0] == "12"


def test_tune_and_eval(tash):
    pytest.importorskip("matplotlib")
    np.save("fresh.npy", queries := np.random.default_rng(1).normal(size=(200, 12)))
    tuned = tash("tune plain.arrow --target-recall 0.6 --queries fresh.npy --vectors x.npy")
    facts = tash("eval plain.arrow --queries fresh.npy --vectors x.npy --plot curve.png")
    truth = np.argsort(np.square(queries[:, None] - X).sum(axis=2), axis=1)[:, :10]
    found = read_index("plain.arrow").search(queries, 10)[1]
    assert facts["recall"] == pytest.approx((found[:, :, None] == truth[:, None]).any(axis=2).mean())
    assert facts["nprobe"] == tuned["nprobe"] and 0.6 <= facts["recall"] < 0.8
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_shards_can_be_searched_and_merged_later(tash):
    tash("build x.parquet -o parts.arrow --id-column name --shard-rows 400 --keep-shards")
    assert tash("search parts.arrow.shards q.npy")["results"][0]["ids"][0] == "007"
    assert tash("verify parts.arrow.shards")["indexes"][0]["ntotal"] == len(X)
    tash("merge parts.arrow.shards -o again.arrow")
    assert Path("again.arrow").read_bytes() == Path("named.arrow").read_bytes()


def test_merge_asks_about_shared_ids(tash):
    shutil.copy("plain.arrow", "copy.arrow")
    assert "--ids shift" in tash("merge plain.arrow copy.arrow -o both.arrow", fails=True)
    tash("merge plain.arrow copy.arrow -o both.arrow --ids shift")
    assert read_index("both.arrow").ids.tolist() == list(range(2 * len(X)))
    tash("build q.npy -o other.arrow")
    assert "different models" in tash("merge plain.arrow other.arrow -o both.arrow", fails=True)


def test_convert_both_ways(tash):
    theirs = faiss.IndexIDMap2(faiss.IndexFlatL2(12))
    theirs.add_with_ids(X, 3 * np.arange(len(X)))
    faiss.write_index(theirs, "flat.faiss")
    tash("convert flat.faiss -o ours.arrow")
    assert tash("search ours.arrow q.npy")["results"][5]["ids"][0] == 15
    tash("convert ours.arrow -o back.faiss")
    assert faiss.read_index("back.faiss").search(X[5:6], 1)[1][0, 0] == 15


def test_pairs_go_out_and_answers_refine(tash):
    tash("pairs named.arrow -o pairs.csv -n 1200")
    header, *rows = rows_of("pairs.csv")
    side = {name: bool(X[row, 0] > 0) for row, name in enumerate(NAMES)}
    words = [("no", "false", "0"), ("Yes", "TRUE", "1")]
    for number, row in enumerate(rows[10:]):
        row[2] = words[side[row[0].removeprefix("'")] == side[row[1].removeprefix("'")]][number % 3]
    rows[0][2] = "skip"
    save_rows("pairs.csv", [["Round 1"], [], [name.upper() for name in header], *rows], delimiter=";")
    assert "may hold answers" in tash("pairs named.arrow -o pairs.csv", fails=True)
    facts = tash("refine named.arrow pairs.csv")
    assert (facts["answered"], facts["skipped"], facts["unanswered"]) == (1190, 1, 9)
    assert facts["auc_after"] > facts["auc_before"] and tash("info named.arrow")["refined"]


def test_odd_names_survive_the_round_trip(tash):
    tash("search named.arrow q.npy -k 1 -o found.csv")
    cells = [row[2] for row in rows_of("found.csv")[1:]]
    save_rows("pairs.csv", [["id_a", "id_b", "similar"], *([cell, "doc99", "yes"] for cell in cells)])
    tash("refine named.arrow pairs.csv")
    pairs = read_index("named.arrow")._collection.supervision.pairs
    assert sorted(pairs.min(axis=1)) == list(range(len(ODD_NAMES)))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("doc20,doc21,maybe so", "line 2 has the answer 'maybe so'"),
        ("doc20,21,yes", "line 2: the id '21' is not in the index"),
        ("doc20,doc21,yes\ndoc21,doc20,no", "line 3 contradicts pairs.csv, line 2"),
        ("doc20,doc21,", "no answers yet"),
    ],
)
def test_bad_answers_name_their_line(tash, rows, cause):
    Path("pairs.csv").write_text(f"id_a,id_b,similar\n{rows}\n")
    assert cause in tash("refine named.arrow pairs.csv", fails=True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("build x.npy -o x.npy", "never overwritten"),
        ("build *.npy -o link.npy", "never overwritten"),
        ("build x.npy -o x.parquet", "not an index"),
        ("build x.npy -o nowhere/a.arrow", "no folder"),
        ("build absent.npy -o a.arrow", "no file or folder absent.npy"),
        ("build x.npy -o a.arrow --memory lots", "not a size"),
        ("build x.npy -o a.arrow --nbits 12", "multiple of 8"),
        ("build x.npy -o a.arrow --id-column name", "no id column"),
        ("search plain.arrow x.parquet -o x.parquet", "never overwritten"),
        ("search plain.arrow q.npy -o named.arrow", "is an index"),
        ("search plain.arrow narrow.npy", "dimension 5, but the index has 12"),
        ("search x.npy q.npy", "cannot read x.npy"),
        ("add named.arrow q.npy", "--id-column"),
        ("tune plain.arrow --vectors backwards.npy", "not this index's vectors"),
        ("merge plain.arrow named.arrow -o named.arrow", "never overwritten"),
        ("convert x.npy -o a.arrow", "neither"),
        ("verify plain.arrow flipped.arrow", "flipped.arrow: it is damaged"),
    ],
)
def test_errors_are_one_line_and_change_nothing(tash, command, cause):
    np.save("narrow.npy", X[:, :5])
    np.save("backwards.npy", X[::-1])
    Path("link.npy").symlink_to("x.npy")
    flipped = bytearray(Path("plain.arrow").read_bytes())
    flipped[20_000] ^= 1
    Path("flipped.arrow").write_bytes(flipped)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in tash(command, fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("package", "command", "extra"),
    [
        ("matplotlib", "eval plain.arrow --plot a.png", "[plot]"),
        ("distributed", "build x.npy -o a.arrow --scheduler tcp://127.0.0.1:1", "[dask]"),
    ],
)
def test_a_missing_extra_is_named(tash, monkeypatch, package, command, extra):
    monkeypatch.setitem(sys.modules, package, None)
    assert extra in tash(command, fails=True)


def test_the_output_may_lie_among_the_inputs(tash):
    Path("data").mkdir()
    shutil.copy("x.npy", "data")
    for _ in range(2):
        assert tash("build data -o data/index.arrow --keep-shards")["ntotal"] == len(X)


def test_a_killed_build_resumes(tash, tmp_path):
    options = f"build {tmp_path}/x.npy -o {tmp_path}/killed.arrow --shard-rows 15"
    with subprocess.Popen([sys.executable, "-m", "tash_index", *options.split()], cwd=ROOT) as process:
        while process.poll() is None and not list(tmp_path.glob("*.shards/shard-*")):
            time.sleep(0.002)
        process.kill()
    assert tash(options)["resumed_shards"] > 0
    assert Path("killed.arrow").read_bytes() == Path("plain.arrow").read_bytes()


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tash_index", "build", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--target-recall" in result.stdout and "argparse" in result.stderr and "numpy" not in result.stderr


def test_demo_on_the_sample(tash):
    facts = tash("demo")
    assert facts["recall_after_build_save_and_reload"] > 0.93 and facts["nearest_has_the_same_label"] > 0.7
    assert [row["index"].split()[0] for row in facts["results"]] == ["TASH", "FAISS", "FAISS"]
    assert all(row["recall"] >= 0.95 for row in facts["results"])


def test_demo_on_a_small_file_says_what_faiss_cannot_do(tash):
    np.save("small.npy", X[:200, :11])
    facts = tash("demo small.npy --metric ip")
    assert len(facts["results"]) == 2 and "cannot train" in facts["notes"][0]


def test_warmup_says_where_the_cache_is(tash):
    facts = tash("warmup")
    assert len(list(Path(facts["cache"]).glob("*.kernel"))) == facts["kernels"] > 10
