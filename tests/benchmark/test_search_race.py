import itertools
import json
import math
import shutil
import time

import faiss
import numpy as np
import pytest

from benchmarks import datasets, peers, timing
from benchmarks.search import checkouts, command, report, screen
from benchmarks.search.cache import Cache
from benchmarks.search.codes import Coded, _crossing
from benchmarks.search.faiss_peers import PQFastScan, filled_index
from benchmarks.search.family import partition
from benchmarks.search.graph_peers import FaissHNSW
from benchmarks.search.other_peers import Lorann
from benchmarks.search.searcher import PeerSearcher, Setting, Task
from benchmarks.search.speed import BASELINE, GRAPH, LISTS, OURS
from benchmarks.search.sweep import Sweep, recall_of


def write_set(folder, d, distance="euclidean"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1040, 8)) @ rng.normal(size=(8, d)) + 0.1 * rng.normal(size=(1040, d))
    path = folder / f"toy-{d}-{distance}.hdf5"
    datasets.write(path, {"train": x[40:], "test": x[:40]})
    return path


@pytest.fixture(autouse=True)
def one_thread():
    with timing.threads(1):
        yield


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    return Cache(folder, datasets.load(write_set(folder, 67, "angular")))


class Formula(PeerSearcher):
    """An index whose recall and cost are known functions of the setting."""

    most_effort = 256

    def __init__(self, data, ceiling=1.0):
        self.data, self.ceiling, self.now, self.calls = data, ceiling, 0.0, 0

    def recall(self, nprobe, k_factor):
        return self.ceiling * (1 - 0.6 / nprobe) * (1 - 0.25 / k_factor**2)

    def cost(self, nprobe, k_factor):
        return 3 + nprobe + 2 * k_factor

    def batch(self, queries, k, setting):
        self.now, self.calls = self.now + self.cost(*setting) * len(queries), self.calls + 1
        found = self.data.neighbors[:, :k].copy()
        found.flat[math.floor(self.recall(*setting) * found.size) :] = -1
        return found

    singly = batch


@pytest.mark.parametrize("start", [Setting(1, 1), Setting(4, 2), Setting(200, 30)])
def test_a_sweep_finds_the_grids_best_setting_in_few_searches(cache, start):
    index = Formula(cache.data)
    sweep = Sweep(index, cache.data, 100, clock=lambda: index.now)
    best = sweep.fastest(0.95, start)[0]
    grid = [s for s in itertools.product(range(1, 257), sweep.factors) if index.recall(*s) >= 0.95]
    assert best.recall >= 0.95
    assert best.seconds <= 1.03 * min(index.cost(*setting) for setting in grid)
    assert index.calls < 80


def test_a_sweep_reports_nothing_when_the_recall_is_out_of_reach(cache):
    index = Formula(cache.data, ceiling=0.9)
    assert Sweep(index, cache.data, 10, clock=lambda: index.now).fastest(0.95, Setting(4, 2)) == []


@pytest.mark.parametrize("kind", screen.FAMILIES)
def test_every_peer_finds_the_neighbours_in_a_batch_and_singly(cache, kind):
    family = kind(cache)
    if family.obstacle():
        pytest.skip(family.obstacle())
    searcher = family.open(family.start())
    for singly in (False, True):
        task = Task(cache.data.test, 10, singly, time.thread_time)
        answer = searcher.search(task, Setting(min(200, searcher.most_effort), 10))
        assert recall_of(answer, cache.data, 10) > 0.9


@pytest.mark.parametrize("code", ["PQ16x4fs", "PQ16x4fsr", "SQ4fs", "RaBitQfs", "RaBitQfs2"])
def test_an_index_from_shared_lists_is_the_one_that_faiss_builds(cache, code):
    x, queries = cache.data.train[:, :32].copy(), cache.data.test[:, :32].copy()
    centroids = partition(cache, 4, False)[0][:, :32].copy()
    shared = filled_index(code, x, centroids, faiss.knn(x, centroids, 1)[1].ravel(), faiss.METRIC_L2)
    own = faiss.index_factory(32, f"IVF4,{code}")
    own.quantizer.add(centroids)
    if code.startswith("PQ"):
        own.pq.cp = shared.pq.cp
    own.train(x)
    own.add(x)
    np.testing.assert_array_equal(shared.search(queries, 5)[1], own.search(queries, 5)[1])


def test_the_command_screens_once_and_adds_to_its_report(tmp_path, monkeypatch):
    monkeypatch.setattr(screen, "FAMILIES", (PQFastScan, FaissHNSW))
    common = [str(write_set(tmp_path, 9)), "--data", str(tmp_path), "--out", str(tmp_path), "--rounds", "1"]
    command.main([*common, "--measures", "single95", "codes", "build"])
    for built in (PQFastScan, FaissHNSW, checkouts.runner.Runner):
        monkeypatch.setattr(built, "build", lambda *_: pytest.fail("the cache was not used"))
    command.main([*common, "--measures", "batch90", "costs"])

    results = json.loads((tmp_path / "search.json").read_text())["toy-9-euclidean"]
    ours, graph, lists = (report.fastest(results["single95"], side) for side in (OURS, GRAPH, LISTS))
    text = (tmp_path / "search.md").read_text("utf-8")
    assert min(ours["recall"], graph["recall"], lists["recall"]) >= 0.95
    assert f"| {ours['qps'] / max(graph['qps'], lists['qps']):.2f} |" in text
    (hnsw,) = results["costs"]["graphs"]
    assert f"| {results['costs']['ours']['cpu_seconds'] / hnsw['cpu_seconds']:.3f} |" in text
    sizes = [row for row in results["codes"]["sizes"] if row["ours"]]
    assert sizes
    assert all(max(row["ours"]["bytes"], row["ours"]["file_bytes"]) <= row["peer"]["bytes"] for row in sizes)
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")


def test_a_screening_builds_more_only_on_the_axes_that_it_is_given(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(screen, "FAMILIES", (FaissHNSW, Lorann))
    monkeypatch.setattr(Lorann, "package", "absent-peer")
    common = [str(write_set(tmp_path, 9)), "--data", str(tmp_path)]
    peers.main(common)
    assert "LoRANN was skipped: absent-peer is not installed" in capsys.readouterr().out
    assert len(list(tmp_path.glob("cache/*/indexes/*"))) == 1
    peers.main([*common, "--explore", "M"])
    assert list(tmp_path.glob("cache/*/indexes/*M-32*"))
    assert not list(tmp_path.glob("cache/*/indexes/*construction-200*"))
    with pytest.raises(SystemExit):
        peers.main([*common, "--explore", "m"])


def test_a_baseline_is_the_other_checkouts_code(tmp_path, monkeypatch):
    other = tmp_path / "other/tash_index"
    shutil.copytree(checkouts.THIS_CHECKOUT / "tash_index", other)
    with (other / "__init__.py").open("a") as file:
        file.write("\nfrom .api import TASHIndex\nTASHIndex.nbits = property(lambda self: 'marked')\n")
    monkeypatch.setattr(screen, "FAMILIES", (FaissHNSW,))
    common = [str(write_set(tmp_path, 9)), "--data", str(tmp_path), "--out", str(tmp_path), "--rounds", "1"]
    command.main([*common, "--measures", "batch90", "--baseline", str(other.parent)])

    rows = json.loads((tmp_path / "search.json").read_text())["toy-9-euclidean"]["batch90"]
    ours, baseline = report.fastest(rows, OURS), report.fastest(rows, BASELINE)
    assert "marked" in baseline["index"] and "marked" not in ours["index"]
    assert f"| {ours['qps'] / baseline['qps']:.2f} |" in (tmp_path / "search.md").read_text("utf-8")


def race_of(ours=None, graph=None, lists=None):
    about = {"hardware": "", "rows": 1, "d": 1, "metric": "l2", "queries": 1, "source": ""}
    speeds = {OURS: ours, GRAPH: graph, LISTS: lists}
    common = {"index": "", "way": "nprobe", "settings": ""}
    return {"about": about, "batch95": [common | {"side": s, "qps": qps} for s, qps in speeds.items() if qps]}


def test_a_set_on_which_we_miss_the_recall_leaves_no_mean():
    results = {"a": race_of(ours=8, graph=4, lists=1), "b": race_of(ours=8, lists=1)}
    assert "| Geometric mean | 4.00 |" in report.markdown(results)
    assert "| Geometric mean | – |" in report.markdown(results | {"c": race_of(lists=1)})


def test_held_out_sets_are_reported_apart():
    results = {
        "a": race_of(ours=2, graph=1),
        "b": race_of(ours=8, lists=1),
        "speech": race_of(ours=9, graph=1),
    }
    developed, held_out = report.markdown(results).split("held out")
    assert "| Geometric mean | 4.00 |" in developed
    assert "| speech | 9.00 |" in held_out


def test_bytes_for_the_target_recall_are_interpolated():
    assert _crossing([Coded(30, 0.975, 0), Coded(10, 0.9, 0)]) == pytest.approx(20)
    assert _crossing([Coded(10, 0.9, 0)]) is None


def test_an_unknown_set_is_refused_before_any_work(tmp_path, capsys):
    with pytest.raises(SystemExit):
        command.main(["sfit", "--data", str(tmp_path), "--out", str(tmp_path / "out")])
    assert "sfit is neither a file nor one of the sets" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
