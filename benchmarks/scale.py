"""Time and memory of building, searching and saving, at sizes ten times apart. Linux only.

python -m benchmarks scale [--rows 1000000 10000000] [--nlist 4096 | auto]

Times are CPU seconds of one thread. Each size runs in a process of its own, on synthetic 32-d vectors
that arrive in batches.
"""

import argparse
import ctypes
import multiprocessing
import re
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tash_index import TASHIndex, read_index, warm_up, write_index
from tash_index.base.arrays import Array
from tash_index.operations.exact import exact_neighbours

from .timing import best_times, hardware, markdown_table, threads

_D, _BATCH, _TRAINING_ROWS, _QUERIES, _NPROBE, _K = 32, 100_000, 500_000, 500, 64, 10


def _vectors(count: int, seed: int) -> Array:
    """A mixture of 1,000 overlapping clusters with a falling spectrum."""
    centres, rng = (
        np.random.default_rng(0).standard_normal((1000, _D), np.float32),
        np.random.default_rng(seed),
    )
    x = centres[rng.integers(len(centres), size=count)] + rng.standard_normal((count, _D), np.float32) / 2
    return x / np.sqrt(np.arange(1, _D + 1, dtype=np.float32))


def _batches(rows: int) -> Iterator[Array]:
    return (_vectors(min(_BATCH, rows - first), seed=3 + first) for first in range(0, rows, _BATCH))


def _seconds(call: Callable[[], object], rounds: int = 1) -> float:
    return best_times({0: call}, rounds, time.thread_time)[0]


def _memory(field: str) -> int:
    ctypes.CDLL(None).malloc_trim(0)  # memory that is free but not yet returned
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


@contextmanager
def _waits_for_ctrl_c() -> Iterator[list[float]]:
    """Presses Ctrl-C a hundred times a second, and notes when the main thread hears it."""
    heard, done = [time.thread_time()], threading.Event()

    def press() -> None:
        while not done.wait(0.01):
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, lambda *_: heard.append(time.thread_time()))
    (presser := threading.Thread(target=press)).start()
    try:
        yield heard
    finally:
        done.set()
        presser.join()


def _measure(rows: int, nlist: int | str) -> dict[str, str]:
    warm_up()
    index = TASHIndex(_D, nlist=nlist, rerank="sq8")
    queries, sample = _vectors(_QUERIES, 1), _vectors(_TRAINING_ROWS, 2)
    idle = _memory("VmRSS")
    with threads(1), tempfile.TemporaryDirectory() as folder:
        with _waits_for_ctrl_c() as heard:
            train = _seconds(lambda: index.train(sample, expected_rows=rows))
            _memory("VmRSS")
            Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
            add = sum(_seconds(lambda x=x: index.add(x)) for x in _batches(rows))  # type: ignore[misc]
            index.nprobe = _NPROBE
            search = _seconds(lambda: index.search(queries, _K), rounds=3)
        resident, peak = _memory("VmRSS") - idle, _memory("VmHWM") - idle
        save = _seconds(lambda: write_index(index, Path(folder) / "index"))
        # The best of three: on a virtual machine, memory touched for the first time is many times slower.
        load = min(_seconds(lambda: read_index(Path(folder) / "index")) for _ in range(3))
        truth = exact_neighbours(queries, _batches(rows), _K, "l2")
    return {
        "Lists": f"{index.nlist:,}",
        f"`train` on {_TRAINING_ROWS:,} rows, s": f"{train:.1f}",
        "`add`, µs per vector": f"{1e6 * add / rows:.2f}",
        f"`search` at `nprobe={_NPROBE}`, µs per query": f"{1e6 * search / _QUERIES:.0f}",
        "Recall 10@10": f"{truth.recalls(index.search(queries, _K)[1], _K).mean():.3f}",
        "`write_index`, ns per vector": f"{1e9 * save / rows:.0f}",
        "`read_index`, ns per vector": f"{1e9 * load / rows:.0f}",
        "File, bytes per vector": f"{index.nbytes / rows:.0f}",
        "Resident, bytes per vector": f"{resident / rows:.0f}",
        "Peak while adding, bytes per vector": f"{peak / rows:.0f}",
        "Longest wait for Ctrl-C, s": f"{np.diff(heard).max():.2f}",
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--nlist", type=lambda text: text if text == "auto" else int(text), default=4096)
    options = parser.parse_args(arguments)
    columns = []
    for rows in options.rows:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            columns.append(pool.apply(_measure, (rows, options.nlist)))
    lines = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(f"{hardware()}\n\n{markdown_table(['Vectors', *(f'{rows:,}' for rows in options.rows)], lines)}")
