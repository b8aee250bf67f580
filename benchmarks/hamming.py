"""The flat Hamming store and the multi-index, against `faiss.IndexPQ`.

Everything runs on one thread, and our times include encoding the queries and rescoring.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import faiss
import numpy as np

from tash_index.base.arrays import Array, sample_rows
from tash_index.base.metrics import Metric
from tash_index.base.parallel import map_rows
from tash_index.encoder.hamming import Rescoring
from tash_index.stores.hamming.flat import FlatStore
from tash_index.stores.hamming.multihash import MultiHashStore
from tash_index.stores.protocol import Layout

from .datasets import Dataset, add_data_option, faiss_metric, ground_truth, load
from .timing import best_times, hardware, markdown_table, recall, threads

Search = Callable[[Array, int], Array]  # queries and k to rows

_PEER = "faiss.IndexPQ"
_NOISE = 0.05  # in standard deviations of each column
_BATCH = 250
_TIMED_SINGLY = 50
_PQ_TIMED_QUERIES = 50  # IndexPQ scans once per query, so a larger batch is no faster
_PQ_TRAINING_ROWS = 30_000


def searcher(store: FlatStore, nflip: int = 0) -> Search:
    return lambda queries, k: map_rows(
        lambda part: store.search(part, k, nflip, None, True)[1], queries, _BATCH
    )


def product_quantiser(data: Dataset, size: int) -> Search:
    """`IndexPQ` with `size` code bytes. Zero columns are added if `size` does not divide the dimension."""

    def padded(x: Array) -> Array:
        return np.pad(x, ((0, 0), (0, -data.d % size))) if data.d % size else x

    index = faiss.IndexPQ(data.d + -data.d % size, size, 8, faiss_metric(data.metric))
    index.train(padded(sample_rows(data.train, _PQ_TRAINING_ROWS, np.random.default_rng(0))))
    index.add(padded(data.train))
    return lambda queries, k: index.search(padded(queries), k)[1]


def near_duplicates(data: Dataset) -> Dataset:
    """The same rows, queried by slightly noisy copies of some of them."""
    rng = np.random.default_rng(0)
    originals = sample_rows(data.train, len(data.test), rng)
    copies = originals + _NOISE * originals.std(axis=0) * rng.standard_normal(originals.shape, np.float32)
    if data.metric == "cosine":
        faiss.normalize_L2(copies)
    return replace(data, test=copies, neighbors=ground_truth(data.train, copies, data.metric))


def measure(data: Dataset, k: int, searches: dict[str, Search]) -> list[list[str]]:
    """Per search: recall, then microseconds per query in batches and in calls of one query."""

    def singly(search: Search) -> list[Array]:
        return [search(query[None], k) for query in data.test[:_TIMED_SINGLY]]

    recalls = {name: recall(data, search(data.test, k)) for name, search in searches.items()}
    queries = {name: data.test[: _PQ_TIMED_QUERIES if name == _PEER else None] for name in searches}
    batched = best_times({name: partial(search, queries[name], k) for name, search in searches.items()}, 3)
    single = best_times({name: partial(singly, search) for name, search in searches.items()}, 3)
    singles = len(data.test[:_TIMED_SINGLY])
    return [
        [
            name,
            f"{recalls[name]:.3f}",
            f"{1e6 * batched[name] / len(queries[name]):,.0f}",
            f"{1e6 * single[name] / singles:,.0f}",
        ]
        for name in searches
    ]


def contenders(data: Dataset, nbits: int, tables: Sequence[int], flips: Sequence[int]) -> dict[str, Search]:
    layout, size = Layout(data.d, nbits, cast(Metric, data.metric)), nbits // 8
    rescoring = Rescoring.train(data.train, nbits, data.metric != "l2", layout.seed)
    flat = FlatStore(layout, rescoring)
    codes = map_rows(flat.encode, data.train, 4096)
    flat.append(codes)
    searches = {
        _PEER: product_quantiser(data, size),
        "Hamming order alone": lambda q, k: flat.binary_index.search(flat.encode(q)[:, :size], k)[1],
        "Flat store": searcher(flat),
    }
    for nhash in tables:
        store = MultiHashStore(layout._replace(nhash=nhash), rescoring)
        store.append(codes)
        searches |= {f"Multi-index, nhash={nhash}, nflip={nflip}": searcher(store, nflip) for nflip in flips}
    return searches


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="sift", help="a named set or an ann-benchmarks HDF5 file")
    parser.add_argument("--nbits", type=int, default=128)
    parser.add_argument("--nhash", type=int, nargs="*", default=[4, 8], help="none skips the multi-index")
    parser.add_argument("--nflip", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--queries", type=int, default=250)
    add_data_option(parser)
    options = parser.parse_args(arguments)
    data = load(options.set, options.data, options.queries).subset(options.rows)
    print(f"{data.name}: {len(data.train):,} rows, {options.nbits} bits. {hardware()}\n")
    with threads(1):
        searches = contenders(data, options.nbits, options.nhash, options.nflip)
        for title, task, k in [("Nearest ten", data, 10), ("Near duplicate", near_duplicates(data), 1)]:
            header = [title, f"Recall {k}@{k}", "µs per query, batched", "µs, one per call"]
            print(markdown_table(header, measure(task, k, searches)), end="\n\n", flush=True)
