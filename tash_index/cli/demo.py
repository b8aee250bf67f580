"""`tash demo`: build, save, reload and search a small sample, beside FAISS."""

import math
import multiprocessing
import os
import sys
import tempfile
from argparse import Namespace
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
import threadpoolctl

from .. import progress
from ..arrays import Array, sample_rows
from ..batch import VectorReader
from ..building import build
from ..exact import Truth, exact_neighbours
from ..index import TASHIndex, read_index, write_index
from ..parameters import SearchParameters
from ..space import Space
from .evaluating import least_seconds
from .reporting import Facts

SAMPLE = Path(__file__).parent / "sample" / "fashion-mnist.npz"

_K, _QUERIES, _LEAST_ROWS, _MOST_ROWS, _MOST_VALUES = 10, 500, 50, 50_000, 1 << 24
_K_FACTORS = (1, 1.5, 2, 3, 4, 6, 10, 20, 50)
_REFINEMENTS = {"sq8": "Refine(SQ8)", "fp16": "Refine(SQfp16)", "float32": "RFlat"}
_KERNEL = "OPENBLAS_CORETYPE"

Search = Callable[[int, float], Array]  # from nprobe and k_factor to the ids found


class _Entrant(NamedTuple):
    name: str
    search: Search
    code_bytes: int
    file_bytes: int


class _Data(NamedTuple):
    name: str
    base: Array
    queries: Array
    labels: tuple[Array, Array] | None = None  # of the base and the queries


def demo(options: Namespace) -> Facts:
    """The OpenBLAS in FAISS's wheels takes recent CPUs for old ones, which would flatter us.

    So the comparison runs in a process where it is told to use the kernel that NumPy's chose.
    """
    numpys, faisss = _blas_kernel("numpy"), _blas_kernel("faiss")
    if _KERNEL in os.environ or numpys not in ("Haswell", "SkylakeX") or faisss in (None, numpys):
        return _compare(options)
    os.environ[_KERNEL] = numpys
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            return child.submit(_compare, options).result()
    finally:
        del os.environ[_KERNEL]


def _blas_kernel(package: str) -> Any:
    own = [lib for lib in threadpoolctl.threadpool_info() if package in Path(lib["filepath"]).parent.name]
    return next((lib["architecture"] for lib in own if lib.get("architecture")), None)


def _load(options: Namespace) -> _Data:
    if not options.inputs:
        with np.load(SAMPLE) as sample:
            base, queries = (sample[part].astype(np.float32) for part in ("train", "test"))
            name = "Fashion-MNIST images (Zalando SE, MIT licence)"
            return _Data(name, base, queries, (sample["train_labels"], sample["test_labels"]))
    reader, rng = VectorReader(options.inputs, options.column), np.random.default_rng(0)
    if len(reader) < _LEAST_ROWS:
        raise ValueError(f"the demo needs at least {_LEAST_ROWS} vectors, not {len(reader)}")
    most = min(_MOST_ROWS, _MOST_VALUES // reader.d) + _QUERIES
    x = rng.permutation(reader.take(sample_rows(np.arange(len(reader)), most, rng)))
    queries, base = np.split(x, [min(_QUERIES, len(x) // 5)])
    return _Data(f"{len(x):,} of the {len(reader):,} vectors in {', '.join(options.inputs)}", base, queries)


def _compare(options: Namespace) -> Facts:
    with progress.shown(sys.stderr.isatty() and not options.quiet), tempfile.TemporaryDirectory() as folder:
        data, path = _load(options), Path(folder) / "index"
        space = Space(options.metric, data.base.shape[1])
        base, queries = space.apply(data.base), space.apply(data.queries)
        truth = exact_neighbours(queries, [base], _K, options.metric)
        write_index(build(data.base, options.metric, options.target_recall), path)
        index = read_index(path)

        def ours(nprobe: int, k_factor: float) -> Array:
            return index.search(data.queries, _K, params=SearchParameters(nprobe, k_factor))[1]

        found = ours(index.nprobe, index.k_factor)
        name = f"TASH IVF{index.nlist},TASH{index.nbits},{_REFINEMENTS[str(index.rerank)]}"
        entrants = [_Entrant(name, ours, index.code_size, path.stat().st_size)]
        wanted = _peer_factories(index)
        factories = [factory for factory, least_rows in wanted.items() if len(base) >= least_rows]
        entrants += [
            _peer(factories[number], index.metric_type, base, queries, path)
            for number in progress.rounds("Building FAISS's indexes", len(factories))
        ]
        rows = _race(entrants, index.nlist, truth, options.target_recall)
    notes = [
        "all have the same number of lists, the same kind of rerank store, and codes of about one size",
        f"each runs on one thread, at its own fastest nprobe and k_factor that reach recall "
        f"{options.target_recall}, or else at its best recall",
        "so small a sample shows little of the speed at scale, and models are much of each file",
    ]
    notes += [f"FAISS cannot train {name} on so few vectors" for name in wanted if name not in factories]
    same_label = data.labels and float((data.labels[0][found[:, 0]] == data.labels[1]).mean())
    return {
        "data": data.name,
        "ntotal": index.ntotal,
        "queries": len(queries),
        "d": index.d,
        "metric": index.metric,
        "k": _K,
        "recall_after_build_save_and_reload": float(truth.recalls(found, _K).mean()),
        "nearest_has_the_same_label": same_label,
        "faiss": f"{faiss.__version__}, BLAS kernel {_blas_kernel('faiss') or 'unknown'}",
        "results": rows,
        "notes": notes,
    }


def _peer_factories(index: TASHIndex) -> dict[str, int]:
    """IVFPQ and its FastScan form, each with the fewest rows that it can train on."""
    factories = {}
    for bits, form in ((8, "np"), (4, "x4fs")):
        width = max(round(index.d * bits / index.nbits), 1)
        parts = math.ceil(index.d / width)
        padding = f"Pad{parts * width}," * (parts * width > index.d)
        factories[f"{padding}IVF{index.nlist},PQ{parts}{form},{_REFINEMENTS[str(index.rerank)]}"] = 1 << bits
    return factories


def _peer(factory: str, metric: int, base: Array, queries: Array, path: Path) -> _Entrant:
    faiss.cvar.distance_compute_blas_threshold = 8192  # its default skips BLAS on batches as small as these
    peer = faiss.index_factory(base.shape[1], factory, metric)
    lists = faiss.downcast_index(faiss.extract_index_ivf(peer))
    lists.cp.min_points_per_centroid = lists.pq.cp.min_points_per_centroid = 1  # only silences a warning
    peer.train(base)
    peer.add(base)
    faiss.write_index(peer, str(path))

    def search(nprobe: int, k_factor: float) -> Array:
        lists.nprobe, peer.k_factor = nprobe, k_factor
        return peer.search(queries, _K)[1]

    return _Entrant(f"FAISS {factory}", search, lists.code_size, path.stat().st_size)


def _race(entrants: list[_Entrant], nlist: int, truth: Truth, target: float) -> list[Facts]:
    threads, rows = faiss.omp_get_max_threads(), []
    try:
        with threadpoolctl.threadpool_limits(1):
            faiss.omp_set_num_threads(1)
            for number in progress.rounds("Timing", len(entrants)):
                name, search, code_bytes, file_bytes = entrants[number]
                sizes = {"code_bytes": code_bytes, "file_bytes": file_bytes}
                rows.append({"index": name, **_fastest(search, nlist, truth, target), **sizes})
    finally:
        faiss.omp_set_num_threads(threads)
    return rows


def _fastest(search: Search, nlist: int, truth: Truth, target: float) -> Facts:
    """Each shortlist length with the least `nprobe` that serves it; the fastest of those."""
    probes = sorted({min(round(1.25**step), nlist) for step in range(40)})
    recall = cache(lambda *setting: float(truth.recalls(search(*setting), _K).mean()))
    goal, settings = min(target, recall(nlist, _K_FACTORS[-1])), []
    for factor in _K_FACTORS:
        # A longer shortlist is worth timing only if it saves probes.
        place = bisect_left(probes, True, key=lambda nprobe: recall(nprobe, factor) >= goal)
        if place < len(probes):
            settings.append((probes[place], factor))
            probes = probes[:place]
    seconds, (nprobe, factor) = min((least_seconds(partial(search, *s)), s) for s in settings)
    speed = len(truth.rows) / seconds
    return {
        "recall": recall(nprobe, factor),
        "queries_per_second": speed,
        "nprobe": nprobe,
        "k_factor": factor,
    }
