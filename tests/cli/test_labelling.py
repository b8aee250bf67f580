"""`tash pairs --select`, and `tash refine` with clicks and with items that are gone."""

import csv
from pathlib import Path

import numpy as np
import pytest

from tash_index import TASHIndex, read_index, write_index

X = np.random.default_rng(0).standard_normal((300, 8)).astype(np.float32)
Q = np.roll(X, 1, axis=1) + X / 2


@pytest.fixture
def tash(run_tash):
    """Runs a command beside an index whose item 5 was removed."""
    np.save("q.npy", Q)
    for name, keys in (("plain", None), ("named", [f"doc{row}" for row in range(len(X))])):
        index = TASHIndex(8)
        index.add(X, keys=keys, columns={"title": [f"=Title, {row}" for row in range(len(X))]})
        index.remove_ids([5])
        write_index(index, f"{name}.arrow")
    return run_tash


def test_pairs_show_stored_columns_as_text_and_come_back(tash):
    tash("pairs named.arrow -o pairs.csv -n 20 --select title")
    header, *rows = csv.reader(Path("pairs.csv").read_text().splitlines())
    assert header == ["id_a", "id_b", "similar", "title_a", "title_b"]
    assert all(row[3:] == [f"'=Title, {name[3:]}" for name in row[:2]] for row in rows)
    with Path("pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:2], "no", *row[3:]] for row in rows)])
    assert tash("refine named.arrow pairs.csv")["labels"] == 20
    assert "no column 'titel'" in tash("pairs named.arrow -o other.csv --select titel", fails=True)


@pytest.mark.parametrize(("index", "prefix"), [("plain", ""), ("named", "doc")])
def test_rows_about_removed_items_are_skipped_and_counted(tash, index, prefix):
    Path("pairs.csv").write_text(f"id_a,id_b,similar\n{prefix}1,{prefix}2,yes\n{prefix}1,{prefix}5,no\n")
    facts = tash(f"refine {index}.arrow pairs.csv")
    assert (facts["labels"], facts["missing"]) == (1, 1) and "line 3" in facts["notes"][0]
    Path("pairs.csv").write_text(f"id_a,id_b,similar\n{prefix}1,{prefix}5,no\n")
    assert "like every other row" in tash(f"refine {index}.arrow pairs.csv", fails=True)


@pytest.mark.parametrize(
    ("header", "line"), [("Query;ID", "{0};doc{0}"), ("query,rank,id,clicked", "{0},1,doc{0},1")]
)
def test_clicks_refine(tash, header, line):
    def hits():
        return np.mean(read_index("named.arrow").search(Q[200:], 1)[1][:, 0] == np.arange(200, 300))

    before = hits()
    Path("clicks.csv").write_text("\n".join([header, *map(line.format, range(200)), ""]))
    facts = tash("refine named.arrow clicks.csv --queries q.npy")
    assert (facts["labels"], facts["missing"], facts["kept_old_model"]) == (199, 1, False)
    assert hits() > before + 0.3


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("query,id\n300,1", "line 2: the query '300' is not a row number"),
        ("query,id\nshoes,1", "the query 'shoes' is not a row number"),
        ("query,id\n1,300", "line 2: the id '300' is not in the index"),
        ("query,id,price\n1,2,9", "no header with one each of query, id, clicked"),
    ],
)
def test_bad_clicks_name_their_cause(tash, table, cause):
    Path("clicks.csv").write_text(table)
    assert cause in tash("refine plain.arrow clicks.csv --queries q.npy", fails=True)
