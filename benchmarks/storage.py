"""Saving and loading beside FAISS on the same bytes, and the time from starting Python to a first result.

python -m benchmarks storage [files | start]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import faiss
import numpy as np

from tash_index import TASHIndex, read_index, write_index
from tash_index.base.arrays import Array

from .timing import best_times, hardware, markdown_table, threads

_D, _NBITS, _NLIST, _SAMPLE = 128, 256, 256, 20_000
_ROUNDS = 5
_PRELUDE = (
    "import sys, time, numpy as np, tash_index as t; x = np.random.default_rng(0).random((2000, 128), 'f4'); "
)
_STARTS = {
    "`read_index`, `search`": "t.read_index(sys.argv[1]).search(x[:1], 10)",
    "`train`, `add`, `search` (2,000 rows)": (
        "i = t.TASHIndex(128, nlist=32, rerank='sq8'); i.train(x); i.add(x); i.search(x[:1], 10)"
    ),
    "`warm_up`": "t.warm_up()",
}


def _filled(index: Any, x: Array, rows: int) -> Any:
    """Repeated codes save and load as any others do, and take no time to make."""
    index.train(x)
    index.add_sa_codes(np.tile(index.sa_encode(x), (rows // len(x), 1)))
    return index


def _pairs(x: Array, rows: int) -> Iterator[tuple[str, TASHIndex, Any]]:
    """Each of our stores, and the FAISS index that holds the most similar data."""
    ivf = _filled(faiss.index_factory(_D, f"IVF{_NLIST},PQ{_NBITS // 8}np"), x, rows)
    yield "Inverted lists : IVFPQ", _filled(TASHIndex(_D, _NBITS, nlist=_NLIST), x, rows), ivf
    refined = faiss.IndexRefine(ivf, _filled(faiss.index_factory(_D, "SQ8"), x, rows))
    yield (
        "With sq8 : with Refine(SQ8)",
        _filled(TASHIndex(_D, _NBITS, nlist=_NLIST, rerank="sq8"), x, rows),
        refined,
    )
    flat, binary = _filled(TASHIndex(_D, _NBITS), x, rows), faiss.IndexBinaryFlat(8 * (_NBITS // 8 + 8))
    binary.add(np.tile(flat.sa_encode(x), (rows // len(x), 1)))
    yield "Flat : IndexBinaryFlat", flat, binary
    hashed = _filled(TASHIndex(_D, _NBITS, nhash=16), x, rows // 5)
    yield "Multi-index : IndexBinaryMultiHash", hashed, hashed.binary_index


def _file_row(name: str, ours: TASHIndex, theirs: Any, folder: Path) -> list[str]:
    binary = isinstance(theirs, faiss.IndexBinary)
    write, read = (
        (faiss.write_index_binary, faiss.read_index_binary)
        if binary
        else (faiss.write_index, faiss.read_index)
    )
    paths = our_path, their_path, synced_path = [folder / file for file in ("ours", "theirs", "synced")]

    def save_unsynced() -> None:
        with mock.patch.object(os, "fsync", lambda descriptor: None):
            write_index(ours, our_path)

    calls: dict[str, Callable[[], object]] = {
        "synced": lambda: write_index(ours, synced_path),
        "save": save_unsynced,
        "their save": lambda: write(theirs, str(their_path)),
        "load": lambda: read_index(our_path),
        "their load": lambda: read(str(their_path)),
        "map": lambda: read_index(our_path, mmap=True),
    }
    rounds = []
    for _ in range(_ROUNDS):
        for path in paths:  # overwriting would also time freeing the old file
            path.unlink(missing_ok=True)
        rounds.append(best_times(calls, rounds=1))
    ms = {key: 1e3 * min(times[key] for times in rounds) for key in calls}
    sizes = " : ".join(f"{path.stat().st_size / 1e6:.0f}" for path in paths[:2])
    ratios = [
        f"{ms[k]:.1f} : {ms[f'their {k}']:.1f} = {ms[k] / ms[f'their {k}']:.2f}x" for k in ("save", "load")
    ]
    return [name, sizes, *ratios, f"{ms['map']:.1f}", f"{ms['synced']:.0f}"]


def _start_row(name: str, path: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:

        def seconds() -> tuple[float, float]:
            """Until the result, and until the process has ended."""
            command = [sys.executable, "-c", f"{_PRELUDE}{_STARTS[name]}; print(time.time())", str(path)]
            start = time.time()
            done = float(subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}))
            return done - start, time.time() - start

        cold, warm = seconds(), min(seconds(), seconds())
        return [name, "{:.1f} ({:.1f})".format(*cold), "{:.2f} ({:.2f})".format(*warm)]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["files", "start"], help="default: both")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=1, help="for verifying the checksum")
    options = parser.parse_args(arguments)
    x = np.random.default_rng(0).standard_normal((_SAMPLE, _D), np.float32)
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        if options.part != "start":
            pairs = list(_pairs(x, options.rows))
            with threads(options.threads):
                rows = [_file_row(*pair, Path(folder)) for pair in pairs]
            header = ["Ours : FAISS", "MB", "Save, ms", "Load, ms", "`mmap=True`, ms", "Save with fsync, ms"]
            print(f"\n{markdown_table(header, rows)}")
        if options.part != "files":
            path = Path(folder) / "start"
            write_index(_filled(TASHIndex(_D, nlist=_NLIST, rerank="sq8"), x, 5 * _SAMPLE), path)
            rows = [_start_row(name, path) for name in _STARTS]
            print(f"\n{markdown_table(['A new process', 'Cold, s', 'Warm, s'], rows)}")
