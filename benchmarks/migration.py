"""What importing, exporting and range search keep of the true neighbours, beside FAISS.

Nothing here is timed. Each table has a line for each set.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

import faiss
import numpy as np

import tash_index.faiss as switched
from tash_index import TASHIndex, build, serialize_index
from tash_index.base.arrays import Array

from .datasets import Dataset, add_data_option, exact_distances, faiss_metric, load
from .timing import hardware, markdown_table, recall

K, QUERIES, NLIST, NPROBE = 10, 1000, 128, 16
TRAINING_ROWS = 12_000  # FAISS asks for 39 for each of PQ's 256 centroids

Lines = Iterator[list[object]]


def filled(module: Any, data: Dataset, description: str) -> Any:
    """Unit vectors go under L2, which ranks them alike and suits FAISS's PQ better."""
    index = module.index_factory(data.d, description, faiss_metric("ip" if data.metric == "ip" else "l2"))
    index.train(data.train[:: max(len(data.train) // TRAINING_ROWS, 1)])
    index.add(data.train)
    if lists := module.try_extract_index_ivf(index):
        lists.nprobe = NPROBE
    return index


def figures(data: Dataset, index: Any) -> tuple[str, int]:
    """Recall, and the file's bytes for each vector."""
    saved = serialize_index(index) if isinstance(index, TASHIndex) else faiss.serialize_index(index)
    return f"{recall(data, index.search(data.test, K)[1]):.3f}", round(len(saved) / index.ntotal)


def imports(data: Dataset) -> Lines:
    M = max(m for m in range(1, data.d // 8 + 1) if data.d % m == 0)
    for description in (f"IVF{NLIST},PQ{M}np", f"IVF{NLIST},Flat"):
        old = filled(faiss, data, description)
        indexes = old, TASHIndex.from_faiss(old), TASHIndex.from_faiss(old, vectors=data.train)
        yield [data.name, description, *("{}, {} B".format(*figures(data, index)) for index in indexes)]


def exports(data: Dataset) -> Lines:
    codes_only = TASHIndex(data.d, nlist="auto", metric=data.metric, rerank=None)
    codes_only.train(data.train)
    codes_only.add(data.train)
    for index in (build(data.train, data.metric), codes_only):
        native = index.to_faiss()
        own_recall, own_bytes = figures(data, index)
        native_recall, native_bytes = figures(data, native)
        size = f"{native_bytes / own_bytes:.2f}x"
        yield [data.name, data.metric, index.rerank or "none", own_recall, native_recall, own_bytes, size]


def ranges(data: Dataset) -> Lines:
    metric = "ip" if data.metric == "ip" else "l2"
    sign = -1 if metric == "ip" else 1
    distances = exact_distances(data.test[:, None], data.train[data.neighbors], metric)
    for description in (f"IVF{NLIST},PQ16np", "PQ8np"):
        if data.d % 16:
            continue
        indexes = [filled(module, data, description) for module in (faiss, switched)]
        for per_query in (0.3, 3):
            bound = np.sort(distances, axis=None)[int(per_query * len(distances))]
            cells = [_true_pairs(data, index, sign * bound, distances < bound) for index in indexes]
            yield [data.name, description, np.count_nonzero(distances < bound), *cells]


def _true_pairs(data: Dataset, index: Any, radius: float, inside: Array) -> str:
    """`inside` is a bool for each of `data.neighbors`."""
    limits, _, found = index.range_search(data.test, radius)
    parts = np.split(found, limits[1:-1].astype(np.int64))
    hits = sum(np.isin(data.neighbors[at, inside[at]], part).sum() for at, part in enumerate(parts))
    return f"{hits:,} of {len(found):,}"


TABLES = {
    "import": (imports, ["Set", "FAISS index", "Before", "Imported", "Imported with vectors"]),
    "export": (exports, ["Set", "Metric", "Rerank store", "Recall", "Export's", "Bytes", "Export's size"]),
    "range": (ranges, ["Set", "Index", "True pairs", "FAISS: true of returned", "Ours"]),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["wordnet"], metavar="SET", help="names or HDF5 files")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rows", type=int, default=40_000, help="of each set (default: 40,000)")
    add_data_option(parser)
    options = parser.parse_args(arguments)
    sets = [load(name, options.data, QUERIES).subset(options.rows) for name in options.sets]
    print(hardware())
    for table in options.tables:
        measure, header = TABLES[table]
        print("", markdown_table(header, [line for data in sets for line in measure(data)]), sep="\n")
