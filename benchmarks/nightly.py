"""A nightly `tash update --sync` of a snapshot in which 5% changed, against building it anew.

The rows are synthetic clusters in Parquet files, with an id and two columns. Of the changed rows, three in
five have a new vector; one in five is new; and one in five is gone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tash_index.base.arrays import Array

from .timing import hardware, markdown_table

_FILE_ROWS = 500_000
_CLUSTERS = 1000
_REPLACED, _GONE = 0.03, 0.01


def _vectors(count: int, d: int, rng: np.random.Generator) -> Array:
    centres = np.random.default_rng(0).standard_normal((_CLUSTERS, d), np.float32)
    return centres[rng.integers(_CLUSTERS, size=count)] + rng.standard_normal((count, d), np.float32) / 2


def _write(path: Path, numbers: Array, x: Array) -> None:
    columns = {
        "number": numbers * 7919,  # not the row numbers, which an index need not store
        "name": pc.binary_join_element_wise("document-", pa.array(numbers).cast(pa.string()), ""),
        "tenant": numbers % 40,
        "price": numbers % 9973 / 100,
        "embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, use_dictionary=["tenant"])


def write_snapshots(folder: Path, rows: int, d: int) -> None:
    """`day1` and `day2`, unless an earlier run left them."""
    if (folder / "complete").exists():
        return
    for start in range(0, rows, _FILE_ROWS):
        rng = np.random.default_rng(start + 1)
        numbers = np.arange(start, min(start + _FILE_ROWS, rows))
        x = _vectors(len(numbers), d, rng)
        _write(folder / "day1" / f"{start}.parquet", numbers, x)
        draws = rng.random(len(numbers))
        changed = draws < _REPLACED + _GONE
        x[changed] = _vectors(int(changed.sum()), d, rng)
        _write(folder / "day2" / f"{start}.parquet", np.where(draws < _GONE, numbers + rows, numbers), x)
    (folder / "complete").touch()


def _tash(*arguments: object) -> tuple[dict[str, Any], float]:
    """What the command reports, and its wall seconds."""
    command = [sys.executable, "-m", "tash_index", *map(str, arguments), "--json"]
    start = time.perf_counter()
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed), time.perf_counter() - start


def measure(folder: Path, id_column: str) -> list[str]:
    index = folder / "index.arrow"
    options = "--id-column", id_column, "--keep-columns", "tenant,price"
    built, building = _tash("build", folder / "day1", "-o", index, *options)
    print(f"built in {building:.1f} s: {built['seconds']}", file=sys.stderr)
    synced, syncing = _tash("update", index, folder / "day2", "--sync")
    index.unlink()
    counts = [f"{synced[name]:,}" for name in ("replaced", "added", "removed")]
    return [
        f"{built['ntotal']:,}",
        id_column,
        *counts,
        f"{building:.1f}",
        f"{syncing:.1f}",
        f"{syncing / building:.2f}",
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("-d", type=int, default=16)
    parser.add_argument("--ids", nargs="*", choices=("number", "name"), default=["number", "name"])
    parser.add_argument("--folder", type=Path, help="keep the Parquet files here, for later runs")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as temporary:
        small = Path(temporary, "small")
        folder = (options.folder or Path(temporary)) / f"{options.rows}x{options.d}"
        write_snapshots(small, 5000, options.d)
        write_snapshots(folder, options.rows, options.d)
        measure(small, "name")  # so that no timed command compiles kernels
        results = [measure(folder, id_column) for id_column in options.ids]
    header = ["Rows", "Ids", "Replaced", "Added", "Removed", "Build, s", "Sync, s", "Sync : build"]
    print(hardware(), markdown_table(header, results), sep="\n\n")
