import itertools
import json
import math

import faiss
import numpy as np
import pytest

from benchmarks import datasets, timing
from benchmarks.search import command, report, screen
from benchmarks.search.cache import Cache
from benchmarks.search.codes import Coded, _crossing
from benchmarks.search.faiss_peers import PQFastScan, filled_index
from benchmarks.search.other_peers import Lorann
from benchmarks.search.searcher import Searcher, Setting, partition
from benchmarks.search.sweep import Sweep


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


class Formula(Searcher):
    """An index whose recall and cost are known functions of the setting."""

    nlist = 256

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
    searcher = family.open(family.starts()[-1])
    for search in (searcher.batch, searcher.singly):
        found = np.reshape(search(cache.data.test, 10, Setting(searcher.nlist, 10)), (-1, 10))
        assert timing.recall(cache.data, found) > 0.9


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
    monkeypatch.setattr(screen, "FAMILIES", (PQFastScan, Lorann))
    monkeypatch.setattr(Lorann, "package", "absent-peer")
    common = [str(write_set(tmp_path, 9)), "--data", str(tmp_path), "--out", str(tmp_path), "--rounds", "1"]
    command.main([*common, "--measures", "single95", "codes", "build"])
    monkeypatch.setattr(PQFastScan, "build", lambda *_: pytest.fail("the cache was not used"))
    command.main([*common, "--measures", "batch90", "curves"])

    results = json.loads((tmp_path / "search.json").read_text())["toy-9-euclidean"]
    rows = {row["family"]: row for row in results["single95"]}
    ours, peer = rows["TASHIndex"], rows[PQFastScan.name]
    text = (tmp_path / "search.md").read_text("utf-8")
    assert min(ours["recall"], peer["recall"]) >= 0.95
    assert f"| {ours['qps'] / peer['qps']:.2f} |" in text
    assert "LoRANN: skipped (absent-peer is not installed)" in text
    sizes = [row for row in results["codes"]["sizes"] if row["ours"]]
    assert sizes
    assert all(max(row["ours"]["bytes"], row["ours"]["file_bytes"]) <= row["peer"]["bytes"] for row in sizes)
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")


def test_a_set_on_which_we_miss_the_recall_leaves_no_mean():
    def found(**speeds):
        about = {"hardware": "", "rows": 1, "d": 1, "metric": "l2", "queries": 1}
        return {"about": about, "batch95": [{"family": name, "qps": qps} for name, qps in speeds.items()]}

    results = {"a": found(TASHIndex=8, slow=1, fast=4), "b": found(TASHIndex=8, fast=1)}
    assert "| Geometric mean | 4.00 |" in report.markdown(results)
    assert "| Geometric mean | – |" in report.markdown(results | {"c": found(fast=1)})


def test_bytes_for_the_target_recall_are_interpolated():
    assert _crossing([Coded(30, 0.975, 0), Coded(10, 0.9, 0)]) == pytest.approx(20)
    assert _crossing([Coded(10, 0.9, 0)]) is None


def test_an_unknown_set_is_refused_before_any_work(tmp_path, capsys):
    with pytest.raises(SystemExit):
        command.main(["sfit", "--data", str(tmp_path), "--out", str(tmp_path / "out")])
    assert "sfit is neither a file nor one of the sets" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
