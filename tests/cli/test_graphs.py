"""`tash graph` and `tash dedup`, here and on Dask."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import BASE, ROWS, Config

from tash_index import read_index, write_index
from tash_index.batch.locations import Location
from tash_index.batch.spreading import SavedIndex
from tash_index.cli import graphs, main, searching
from tash_index.index import graphs as index_graphs

KEYS = np.array([f"doc{row}" for row in range(ROWS + 3)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With an index that has string keys and three copies, and jobs cut into many parts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(graphs, "_ROWS_AT_ONCE", 24)
    monkeypatch.setattr(index_graphs, "_ITEMS_PER_PART", 250)
    index = Config("lists", "sq8", "l2").empty()
    index.add(np.vstack([BASE, BASE[[9, 4, 9]]]), keys=KEYS)
    write_index(index, "index.arrow")
    write_index(Config("lists", "sq8", "l2").filled(), "plain.arrow")


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=True, **local) as cluster:
        yield cluster.scheduler_address


def table(line):
    assert main([*line.split(), "-o", "out.parquet", "--json"]) == 0
    return pq.read_table("out.parquet").to_pydict()


def test_graph_writes_the_edges_by_name():
    distances, found = read_index("index.arrow").knn_graph(3)
    assert table("graph index.arrow -k 3") == {
        "id": np.repeat(KEYS, 3).tolist(),
        "rank": [1, 2, 3] * len(KEYS),
        "neighbour": KEYS[found].ravel().tolist(),
        "distance": distances.ravel().tolist(),
    }


def test_dedup_lists_only_the_items_in_groups(capsys):
    assert table("dedup index.arrow") == {
        "id": ["doc4", "doc601", "doc9", "doc600", "doc602"],
        "group": ["doc4", "doc4", "doc9", "doc9", "doc9"],
    }
    facts = json.loads(capsys.readouterr().out)
    assert (facts["groups"], facts["largest_group"], facts["duplicates"]) == (2, 3, 3)
    assert table("dedup plain.arrow") == {"id": [], "group": []}
    assert table("dedup plain.arrow --threshold 1e9")["group"] == [0] * ROWS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("graph index.arrow -o index.arrow", "never overwritten"),
        ("graph . -o out.parquet", "tash merge"),
        ("graph absent.arrow -o out.parquet", "no file absent.arrow"),
        ("dedup index.arrow -o out.parquet --threshold -1", "squared distance"),
    ],
)
def test_errors_name_the_cause(line, cause, capsys):
    assert main(line.split()) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("line", ["graph index.arrow -k 3", "dedup index.arrow", "search index.arrow q.npy"])
def test_dask_writes_the_same_table(line, scheduler, monkeypatch):
    monkeypatch.setattr(searching, "_RESULTS_AT_ONCE", 100)
    np.save("q.npy", BASE[:50])
    assert table(f"{line} --scheduler {scheduler}") == table(line)


def test_workers_refuse_an_index_that_was_replaced(scheduler):
    saved = SavedIndex(Location.of("index.arrow"))
    write_index(read_index("plain.arrow"), "index.arrow")
    with pytest.raises(RuntimeError, match="changed during the job"):
        list(saved.map(getattr, ["ntotal"], scheduler))
