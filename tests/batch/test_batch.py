"""Batch builds: equal to a build in memory, whatever the shards, the executor and the interruptions."""

import os
import signal
import time
from concurrent.futures import Executor, Future

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tash_index import SearchParameters, build, read_index, serialize_index
from tash_index.batch import BuildSettings, ShardedIndex, VectorReader, build_index, dask_executor, planning

RNG = np.random.default_rng(0)
X, QUERIES = np.split(RNG.normal(size=(3300, 16)).astype(np.float32), [3000])


def write_part(path, rows, x=X):
    vectors = pa.FixedSizeListArray.from_arrays(x[rows].ravel(), x.shape[1])
    pq.write_table(pa.table({"name": [f"doc-{row}" for row in rows], "v": vectors}), path)


@pytest.fixture
def parts(tmp_path):
    (tmp_path / "in").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(X)), 12)):
        write_part(tmp_path / "in" / f"part-{number}.parquet", rows)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "index.arrow"


@pytest.fixture(scope="module")
def expected():
    return serialize_index(build(X)).tobytes()


class Failing(Executor):
    """Runs some tasks, and fails the rest."""

    def __init__(self, tasks):
        self.left = tasks

    def submit(self, function, *arguments):
        future, self.left = Future(), self.left - 1
        future.set_result(function(*arguments)) if self.left >= 0 else future.set_exception(OSError("lost"))
        return future


def interrupt(parts, out, **options):
    with pytest.raises(OSError, match="lost"):
        build_index(parts, out, shard_rows=500, executor=Failing(4), **options)
    assert not out.exists()


@pytest.mark.parametrize("shard_rows", [None, 100, 700])
def test_the_file_is_that_of_a_build_in_memory(parts, out, expected, shard_rows):
    build_index(parts, out, shard_rows=shard_rows)
    assert out.read_bytes() == expected
    assert sorted(path.name for path in out.parent.iterdir()) == ["in", "index.arrow"]


def test_a_job_resumes_and_redoes_a_damaged_shard(parts, out, expected):
    interrupt(parts, out)
    with pytest.raises(ValueError, match="lacks 2 of its 6 shards"):
        ShardedIndex(f"{out}.shards")
    shard = min(out.parent.glob("*.shards/shard-*"))
    shard.write_bytes(shard.read_bytes()[:-100])
    report = build_index(parts, out, shard_rows=500)
    assert (report.shards, report.resumed_shards, "training" in report.seconds) == (6, 3, False)
    assert out.read_bytes() == expected


@pytest.mark.parametrize("changed", ["input", "settings"])
def test_a_job_notices_changes(parts, out, changed):
    interrupt(parts, out)
    if changed == "input":
        before = (parts / "part-0.parquet").stat()
        write_part(parts / "part-0.parquet", np.arange(250), -X)
        os.utime(parts / "part-0.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
    report = build_index(parts, out, BuildSettings(seed=int(changed == "settings")), shard_rows=500)
    assert report.resumed_shards == 0 and "changed" in report.notes[0]
    np.testing.assert_allclose(
        read_index(out).reconstruct(0), -X[0] if changed == "input" else X[0], atol=0.02
    )


def test_clearing_the_shards_spares_other_files(parts, out):
    interrupt(parts, out)
    (mine := out.parent / "index.arrow.shards" / "notes.txt").write_text("mine")
    build_index(parts, out)
    assert list(mine.parent.iterdir()) == [mine]


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_shards_search_as_one_index(parts, out, metric):
    reader = VectorReader(parts, id_column="name")
    build_index(reader, out, BuildSettings(metric), shard_rows=700, keep_shards=True)
    merged, sharded = read_index(out), ShardedIndex(f"{out}.shards")
    assert (sharded.ntotal, sharded.shards[-1].nprobe) == (len(X), merged.nprobe)
    everything = SearchParameters(nprobe=merged.nlist, k_factor=300)
    distances, ids = sharded.search(QUERIES, 10, params=everything)
    np.testing.assert_array_equal((distances, ids), merged.search(QUERIES, 10, params=everything))
    assert sharded.keys_of(ids)[5].tolist() == [f"doc-{row}" for row in ids[5]]


def recall(index):
    truth = np.argsort(np.square(QUERIES[:, None] - X).sum(axis=2), axis=1)[:, :10]
    return (index.search(QUERIES, 10)[1][:, :, None] == truth[:, None]).any(axis=2).mean()


@pytest.mark.parametrize("choices", [{}, {"store": "flat"}, {"store": "multihash"}, {"rerank": "none"}])
def test_a_build_that_trains_on_a_sample_reaches_the_recall(parts, out, monkeypatch, choices):
    monkeypatch.setattr(planning, "_SAMPLE_VALUES", 1500 * 16)
    report = build_index(parts, out, BuildSettings(target_recall=0.7, **choices), shard_rows=1000)
    assert report.tuning.reached and recall(read_index(out)) > 0.68


def test_the_sample_covers_all_of_a_large_input():
    rows = planning.training_rows(BuildSettings().layout(128), 10**9)
    assert len(rows) <= 1 << 20 and (np.diff(rows) > 0).all()
    assert np.ptp(np.bincount(rows // 10**8)) < 0.01 * len(rows)


@pytest.mark.filterwarnings("ignore:the best recall")
@pytest.mark.parametrize(
    ("store", "budget", "rerank"), [("ivf", 220_000, "sq8"), ("ivf", 150_000, None), ("flat", 110_000, None)]
)
def test_the_index_fits_its_budget_with_its_string_ids(parts, out, store, budget, rerank):
    report = build_index(
        VectorReader(parts, id_column="name"), out, BuildSettings(store=store, memory=budget)
    )
    assert budget / 2 < out.stat().st_size <= budget and report.layout.rerank == rerank


def test_an_impossible_budget_is_refused(parts, out):
    with pytest.raises(ValueError, match="raise the memory budget"):
        build_index(parts, out, BuildSettings(memory=1000))


def test_any_filesystem(parts, expected):
    mock = fs._MockFileSystem()
    mock.create_dir("in")
    fs.copy_files(str(parts), "in", destination_filesystem=mock, use_threads=False)
    build_index("in/*.parquet", "index.arrow", shard_rows=1000, filesystem=mock)
    assert mock.open_input_file("index.arrow").read() == expected
    assert {info.path for info in mock.get_file_info(fs.FileSelector(""))} == {"in", "index.arrow"}


def test_dask_survives_a_killed_worker(parts, out, expected):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster,
        dask_executor(cluster.scheduler_address) as dask,
    ):
        victim, unfinished = next(iter(cluster.workers.values())).pid, []

        class Killing(Executor):
            def __init__(self):
                self.futures = []

            def submit(self, *task):
                self.futures.append(dask.submit(*task))
                if len(self.futures) == 12:
                    while not any(future.done() for future in self.futures):
                        time.sleep(0.001)
                    os.kill(victim, signal.SIGKILL)
                    unfinished.extend(future for future in self.futures if not future.done())
                return self.futures[-1]

        build_index(parts, out, shard_rows=250, executor=Killing())
    assert unfinished and out.read_bytes() == expected
