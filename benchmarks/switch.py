"""One program under `import faiss` and under `import tash_index.faiss as faiss`.

`python -m benchmarks switch [SET ...] [--cache FOLDER]` searches an `IndexIVFPQ` with the same lists, probes
and code bits under both, on one thread.
"""

import argparse
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import faiss

import tash_index.faiss as switched
from tash_index.base.arrays import Array

from .datasets import Dataset, add_data_option, faiss_metric, load
from .timing import best_times, hardware, markdown_table, recall, threads

SETS = {"sift": 16, "wordnet": 48, "fashion": 28}  # with M, which FAISS needs to divide d
K, QUERIES, SINGLE_QUERIES = 10, 1000, 200


def filled(module: ModuleType, x: Array, nlist: int, M: int, metric: int = faiss.METRIC_L2) -> Any:
    d = x.shape[1]
    index = module.IndexIVFPQ(module.IndexFlat(d, metric), d, nlist, M, 8, metric)
    index.train(x)
    index.add(x)
    return index


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, help="a folder that keeps FAISS's indexes between runs")


def native_index(name: str, x: Array, nlist: int, M: int, metric: int, cache: Path | None) -> Any:
    if cache is None:
        return filled(faiss, x, nlist, M, metric)
    path = cache / f"{name}-{len(x)}-IVF{nlist}-PQ{M}-{metric}.faiss"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        faiss.write_index(filled(faiss, x, nlist, M, metric), str(path))
    return faiss.read_index(str(path))


def search_each(index: Any, batches: Any) -> None:
    for batch in batches:
        index.search(batch, K)


def compare(data: Dataset, M: int, probes: list[int], cache: Path | None) -> Iterator[list[object]]:
    nlist, metric = 1 << round(math.log2(2 * math.sqrt(len(data.train)))), faiss_metric(data.metric)
    ours = filled(switched, data.train, nlist, M, metric)
    # Unit vectors rank alike under both metrics, and FAISS's recall differs between them.
    metrics = {metric, faiss.METRIC_L2} if data.metric == "cosine" else {metric}
    peers = [native_index(data.name, data.train, nlist, M, each, cache) for each in metrics]
    for nprobe in probes:
        with threads(1):
            for index in (ours, *peers):
                index.nprobe = nprobe
            recalls = [recall(data, index.search(data.test, K)[1]) for index in (ours, *peers)]
            cells = [f"{recalls[0]:.3f}", f"{max(recalls[1:]):.3f}"]
            for batches in (data.test[None], data.test[:SINGLE_QUERIES, None]):
                calls = {n: partial(search_each, index, batches) for n, index in enumerate((ours, *peers))}
                own, *others = best_times(calls, 3).values()
                cells += [f"{own / math.prod(batches.shape[:2]) * 1e6:.1f}", f"{min(others) / own:.1f}x"]
        yield [data.name, f"IVF{nlist},PQ{M}", nprobe, *cells]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS), metavar="SET", help="names or HDF5 files")
    parser.add_argument("--M", type=int, help="bytes per code (default: 16, or the named set's own)")
    parser.add_argument("--nprobe", type=int, nargs="+", default=[1, 4, 16, 64])
    add_data_option(parser)
    add_cache_option(parser)
    options = parser.parse_args(arguments)
    lines: list[list[object]] = []
    for name in options.sets:
        data = load(name, options.data, QUERIES)
        lines += compare(data, options.M or SETS.get(name, 16), options.nprobe, options.cache)
    header = [
        "Set",
        "Index",
        "nprobe",
        "Recall",
        "FAISS's",
        "µs, batch",
        "Speed-up",
        "µs, single",
        "Speed-up",
    ]
    print(hardware(), markdown_table(header, lines), sep="\n\n")
