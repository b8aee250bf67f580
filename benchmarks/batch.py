"""Out-of-core builds from Parquet: time, its shares, and peak private memory, at growing sizes.

`python -m benchmarks batch [--rows 1000000 10000000] [--folder DIR]`. Linux only. The vectors are SIFT's,
each blended with a random other one, so that any number of distinct rows can be made. They are written
with pyarrow's defaults; 10 million take about 5 GB, and the build 5 GB more. `--bytes` rounds them, and
writes `.npy` files a quarter of that size.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tash_index.base.arrays import Array
from tash_index.batch import VectorReader
from tash_index.index import read_index
from tash_index.operations.exact import exact_neighbours

from .datasets import add_data_option, locate
from .timing import hardware, markdown_table

_FILE_ROWS, _QUERIES, _K = 250_000, 500, 10
_POLL_SECONDS = 0.01


def blended(source: Array, count: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    first, second = rng.integers(len(source), size=(2, count))
    weight = rng.uniform(0, 0.3, (count, 1)).astype(np.float32)
    x = source[first] * (1 - weight) + source[second] * weight
    return np.rint(x).astype(np.uint8) if source.dtype == np.uint8 else x


def _write(x: Array, path: Path) -> None:
    with path.open("wb") as file:
        if x.dtype == np.uint8:
            np.save(file, x)
        else:
            vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]).cast(pa.list_(pa.float32()))
            pq.write_table(pa.table({"embedding": vectors}), file)


def parts(folder: Path, source: Array, rows: int) -> list[Path]:
    """Files that hold `rows` in all. Those that an earlier run left are used again."""
    sizes = [min(_FILE_ROWS, rows - start) for start in range(0, rows, _FILE_ROWS)]
    ending = f"{source.shape[1]}.{'npy' if source.dtype == np.uint8 else 'parquet'}"
    paths = [folder / f"part-{number}-{size}x{ending}" for number, size in enumerate(sizes)]
    for number, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        if not path.exists():
            _write(blended(source, size, number), path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
    return paths


def run_build(inputs: list[Path], output: Path) -> tuple[dict[str, Any], float, int]:
    """What `tash build` reports, its wall seconds, and its peak bytes of private (anonymous) memory."""
    command = [sys.executable, "-m", "tash_index", "build", *map(str, inputs), "-o", str(output), "--json"]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))))
            time.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(process.returncode)
        return json.loads(process.communicate()[0]), seconds, peak


def searched(inputs: list[Path], output: Path, queries: Array) -> dict[str, str]:
    """With the rerank store mapped. The first half of the queries are like the rows."""
    truth = exact_neighbours(queries, (batch.vectors for batch in VectorReader(inputs)), _K, "l2")
    start = time.perf_counter()
    index = read_index(output, mmap=True)
    opened = time.perf_counter() - start
    index.search(queries[-1:], _K)
    found, micros = [], []
    for _ in range(2):
        start = time.perf_counter()
        found = [index.search(query[None], _K)[1][0] for query in queries]
        micros.append(1e6 * (time.perf_counter() - start) / len(queries))
    alike, unlike = truth.recalls(np.array(found), _K).reshape(2, -1).mean(axis=1)
    return {
        "lists": f"{index.nlist:,}",
        "open, s": f"{opened:.1f}",
        "µs per query, first and second pass": "{:.0f}, {:.0f}".format(*micros),
        "recall, like queries": f"{alike:.3f}",
        "recall, unlike queries": f"{unlike:.3f}",
    }


def measure(folder: Path, source: Array, queries: Array, rows: int) -> dict[str, str]:
    inputs, output = parts(folder, source, rows), folder / "index.arrow"
    facts, seconds, peak = run_build(inputs, output)
    searches, spent = searched(inputs, output, queries), facts["seconds"]
    output.unlink()
    return {
        "rows": f"{rows:,}",
        "seconds": f"{seconds:.1f}",
        "µs per row": f"{1e6 * seconds / rows:.1f}",
        **{
            name: f"{spent[name] / seconds:.0%}"
            for name in ("reading", "writing", "training", "encoding", "tuning")
        },
        "peak private MiB": f"{peak / 2**20:,.0f}",
        "index MiB": f"{facts['file_bytes'] / 2**20:,.0f}",
        **searches,
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--folder", type=Path, help="keep the Parquet files here, for later runs")
    parser.add_argument("--dimensions", type=int, default=128, help="use only so many of SIFT's")
    parser.add_argument("--bytes", action="store_true", help="uint8 vectors in .npy files")
    add_data_option(parser)
    options = parser.parse_args(arguments)
    with h5py.File(locate("sift", options.data)) as file:
        source = file["train"][:, : options.dimensions].astype(np.uint8 if options.bytes else np.float32)
        # Blends of the same vectors are like the rows. SIFT's own queries lack such close relatives.
        queries = np.vstack(
            [blended(source, _QUERIES, 1 << 32), file["test"][:_QUERIES, : options.dimensions]]
        )
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        measure(folder, source, queries, 5000)  # so that no timed build compiles kernels
        results = [measure(folder, source, queries, rows) for rows in options.rows]
    print(hardware(), markdown_table(list(results[0]), [list(row.values()) for row in results]), sep="\n\n")
