"""How fast text files are read, beside `pandas`, in megabytes of text a second.

python -m benchmarks reading FOLDER --write    # makes the files
python -m benchmarks reading FOLDER
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
import pandas as pd

from tash_index.base.arrays import Array
from tash_index.batch import read_vectors

_FILE_BYTES = 100_000_000
_DISTINCT_ROWS = 500


class _Format(NamedTuple):
    d: int
    line: Callable[[list[float]], str]
    with_pandas: Callable[[Path], Array]


def _joined(vector: list[float], mark: str, digits: int) -> str:
    return mark.join(f"{value:.{digits}f}" for value in vector)


def _pandas_columns(path: Path, separator: str) -> Array:
    return pd.read_csv(path, sep=separator, header=None, index_col=0, engine="pyarrow").to_numpy(np.float32)


def _pandas_cells(path: Path, separator: str) -> Array:
    cells = pd.read_csv(path, sep=separator, header=None, engine="pyarrow")[1]
    return np.stack([np.fromstring(cell[1:-1], np.float32, sep=",") for cell in cells])


def _pandas_json(path: Path) -> Array:
    return np.stack(pd.read_json(path, lines=True, engine="pyarrow")["embedding"]).astype(np.float32)


_FORMATS = {
    "columns.csv": _Format(
        128, lambda v: f"doc,{_joined(v, ',', 8)}", lambda path: _pandas_columns(path, ",")
    ),
    "wide.csv": _Format(1536, lambda v: f"doc,{_joined(v, ',', 8)}", lambda path: _pandas_columns(path, ",")),
    "glove.txt": _Format(
        300, lambda v: f"word {_joined(v, ' ', 5)}", lambda path: _pandas_columns(path, " ")
    ),
    "lists.csv": _Format(768, lambda v: f'doc,"{v}"', lambda path: _pandas_cells(path, ",")),
    "pgvector.tsv": _Format(
        768, lambda v: f"7\t[{_joined(v, ',', 8)}]", lambda path: _pandas_cells(path, "\t")
    ),
    "records.jsonl": _Format(768, lambda v: json.dumps({"id": "doc", "embedding": v}), _pandas_json),
}


def _write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, kind in _FORMATS.items():
        vectors = np.random.default_rng(0).standard_normal((_DISTINCT_ROWS, kind.d), np.float32) / 8
        text = "".join(f"{kind.line(vector)}\n" for vector in vectors.tolist()).encode()
        (folder / name).write_bytes(text * (_FILE_BYTES // len(text)))


def _speed(read: Callable[[Path], Array], path: Path) -> tuple[float, Array]:
    began = time.perf_counter()
    vectors = read(path)
    return path.stat().st_size / 1e6 / (time.perf_counter() - began), vectors


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true", help="make the files, and time nothing")
    options = parser.parse_args(arguments)
    if options.write:
        _write(options.folder)
        return
    threads = faiss.omp_get_max_threads()
    print(f"| File | d | 1 thread | {threads} threads | pandas, {threads} threads |\n|---|---|---|---|---|")
    for name, kind in _FORMATS.items():
        path = options.folder / name
        theirs, expected = _speed(kind.with_pandas, path)
        speeds = []
        for count in (1, threads):
            faiss.omp_set_num_threads(count)
            speed, vectors = _speed(read_vectors, path)
            np.testing.assert_allclose(vectors, expected, rtol=1e-6)
            speeds.append(f"{speed:.0f}")
        print(f"| {name} | {kind.d} | {' | '.join(speeds)} | {theirs:.0f} |", flush=True)
