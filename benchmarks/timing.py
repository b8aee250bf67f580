"""What all benchmarks share: fair timing, thread limits, recall, and the parts of a report."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import faiss
import numpy as np
import threadpoolctl

from tash_index.base.arrays import Array

from .datasets import Dataset, exact_distances

Key = TypeVar("Key", bound=Hashable)

# By default FAISS skips BLAS when queries x dimensions is under 128,000, which slows its coarse search for a
# batch of short vectors by half or more. Single queries stay under this lower limit, as they should.
faiss.cvar.distance_compute_blas_threshold = 8192

_TIE = 1e-6  # relative; about what float32 can tell apart


def best_times(
    calls: Mapping[Key, Callable[[], object]],
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[Key, float]:
    """Each call's least seconds. The calls take turns, so that a slow spell of the machine hits them all."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for key, call in calls.items():
            start = clock()
            call()
            best[key] = min(best[key], clock() - start)
    return best


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Give FAISS, tash_index and every loaded BLAS and OpenMP library this many threads."""
    before = faiss.omp_get_max_threads()
    try:
        with threadpoolctl.threadpool_limits(count):
            faiss.omp_set_num_threads(count)
            yield
    finally:
        faiss.omp_set_num_threads(before)


def recall(data: Dataset, found: Array) -> float:
    """Recall k@k of the ids `found`, shape (queries, k), for the first queries of `data`.

    A row as near as the k-th true neighbour is a hit, whichever of the tied rows the ground truth names.
    Padding (ids out of range) and repeated ids are misses.
    """
    found = np.sort(np.asarray(found, np.int64), axis=1)
    truth = data.neighbors[: len(found), : found.shape[1]]
    valid = (found >= 0) & (found < len(data.train))
    valid[:, 1:] &= found[:, 1:] != found[:, :-1]
    named = valid & (found[:, :, None] == truth[:, None, :]).any(2)
    query, place = np.nonzero(valid & ~named)
    limit = exact_distances(data.test[: len(found)], data.train[truth[:, -1]], data.metric)
    limit += _TIE * np.abs(limit)
    tied = exact_distances(data.test[query], data.train[found[query, place]], data.metric) <= limit[query]
    return float((named.sum() + tied.sum()) / truth.size)


def hardware() -> str:
    """One line naming the CPU, and the SIMD level and BLAS kernel that FAISS runs."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    libraries = threadpoolctl.threadpool_info()
    kernels = {lib.get("architecture") for lib in libraries if "faiss" in lib["filepath"]} - {None}
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}; FAISS {faiss.__version__} "
        f"(SIMD {faiss.SIMDConfig.get_level_name()}, BLAS kernel {', '.join(kernels) or 'unknown'})"
    )


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table whose cells are `str` of the given values."""

    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])
