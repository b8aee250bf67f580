"""`tash demo`: build, save, reload and search a small sample, beside FAISS."""

import math
import tempfile
from argparse import Namespace
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
import threadpoolctl

from ..base import platforms, progress
from ..base.arrays import Array, sample_rows
from ..batch import VectorReader
from ..encoder.space import Space
from ..index import TASHIndex, read_index, write_index
from ..index.building import build
from ..operations.exact import Truth, exact_neighbours
from ..search.parameters import SearchParameters
from .evaluating import least_seconds
from .reporting import Facts

SAMPLE = Path(__file__).parent / "sample" / "fashion-mnist.npz"

_K, _QUERIES, _LEAST_ROWS, _MOST_ROWS, _MOST_VALUES = 10, 500, 50, 50_000, 1 << 24
_K_FACTORS = (1, 1.5, 2, 3, 4, 6, 10, 20, 50)
_REFINEMENTS = {"sq8": "Refine(SQ8)", "fp16": "Refine(SQfp16)", "float32": "RFlat"}
_LONG = 256  # dimensions, above which FAISS does better with coarser codes

Search = Callable[[int, float], Array]  # from nprobe and k_factor to the ids found


class _Entrant(NamedTuple):
    name: str
    search: Search
    nlist: int
    code_bytes: int
    file_bytes: int


class _Data(NamedTuple):
    name: str
    base: Array
    queries: Array
    labels: tuple[Array, Array] | None = None  # of the base and the queries


def _blas_kernel() -> str:
    libraries = [lib for lib in threadpoolctl.threadpool_info() if "faiss" in lib["filepath"]]
    return next((lib["architecture"] for lib in libraries if lib.get("architecture")), "unknown")


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = faiss.omp_get_max_threads()
    try:
        with threadpoolctl.threadpool_limits(1):
            faiss.omp_set_num_threads(1)
            yield
    finally:
        faiss.omp_set_num_threads(threads)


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


def demo(options: Namespace) -> Facts:
    with tempfile.TemporaryDirectory() as folder, _one_thread():
        data, path = _load(options), Path(folder) / "index"
        space = Space(options.metric, data.base.shape[1])
        base, queries = space.apply(data.base), space.apply(data.queries)
        truth = exact_neighbours(queries, [base], _K, options.metric)
        write_index(build(data.base, options.metric, options.target_recall), path)
        index = read_index(path)

        def ours(nprobe: int, k_factor: float) -> Array:
            return index.search(data.queries, _K, params=SearchParameters(nprobe, k_factor))[1]

        found = index.search(data.queries, _K)[1]
        name = f"TASH IVF{index.nlist},TASH{index.nbits},{_REFINEMENTS[str(index.rerank)]}"
        race = partial(_fastest, truth=truth, target=options.target_recall)
        rows = [race(_Entrant(name, ours, index.nlist, index.code_size, path.stat().st_size))]
        families, notes = _peer_factories(index), []
        for number in progress.rounds("Comparing with FAISS", len(families)):
            least_rows, factories = families[number]
            if len(base) < least_rows:
                notes.append(f"FAISS cannot train {factories[0]} on so few vectors")
                continue
            tried = [race(_peer(factory, index.metric_type, base, queries, path)) for factory in factories]
            rows.append(
                max(
                    tried,
                    key=lambda row: (min(row["recall"], options.target_recall), row["queries_per_second"]),
                )
            )
    notes += [
        "each index searches all queries in one call on one thread, with the same kind of rerank store, "
        f"at its fastest nprobe and k_factor that reach recall {options.target_recall} (or its best recall)",
        "FAISS's rows are IVFPQ and FastScan, each the fastest of a few shapes",
        "so small a sample says little about large ones",
    ]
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
        "faiss": f"{faiss.__version__}, BLAS kernel {_blas_kernel()}",
        "results": rows,
        "notes": notes,
    }


def _peer_factories(index: TASHIndex) -> list[tuple[int, list[str]]]:
    """Shapes of IVFPQ and of FastScan, each family with the fewest rows that it can train on.

    FAISS is several times faster where a subquantizer covers 2, 4 or 8 values, so it gets those, and not
    codes of exactly our size.
    """
    d, fewer = index.d, max(index.nlist // 3, 1)

    def shape(nlist: int, width: int, form: str, reduced: int = 0) -> str:
        parts = math.ceil((reduced or d) / width)
        before = f"PCA{reduced}," if reduced else f"Pad{parts * width}," * (parts * width > d)
        return f"{before}IVF{nlist},PQ{parts}{form},{_REFINEMENTS[str(index.rerank)]}"

    width = 4 if d > _LONG else 2
    fast_scan = [shape(nlist, width, "x4fs") for nlist in (index.nlist, fewer)]
    if d > _LONG and index.ntotal > d and index.metric == "l2":
        fast_scan.append(shape(fewer, 2, "x4fs", _LONG // 2))
    return [(256, [shape(index.nlist, 2 * width, "np")]), (16, fast_scan)]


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

    return _Entrant(f"FAISS {factory}", search, lists.nlist, lists.code_size, path.stat().st_size)


def _fastest(entrant: _Entrant, truth: Truth, target: float) -> Facts:
    """Times each shortlist length with the least `nprobe` that serves it."""
    probes = sorted({min(round(1.25**step), entrant.nlist) for step in range(40)})
    recall = cache(lambda *setting: float(truth.recalls(entrant.search(*setting), _K).mean()))
    goal = min(target, recall(entrant.nlist, _K_FACTORS[-1]))
    settings = []
    for factor in _K_FACTORS:  # a longer shortlist is worth timing only if it saves probes
        place = bisect_left(probes, True, key=lambda nprobe: recall(nprobe, factor) >= goal)
        if place < len(probes):
            settings.append((probes[place], factor))
            probes = probes[:place]
    # On one thread its CPU time is the wall time, less what other programs took.
    seconds, (nprobe, factor) = min(
        (least_seconds(partial(entrant.search, *s), platforms.thread_clock), s) for s in settings
    )
    return {
        "index": entrant.name,
        "recall": recall(nprobe, factor),
        "queries_per_second": len(truth.rows) / seconds,
        "nprobe": nprobe,
        "k_factor": factor,
        "code_bytes": entrant.code_bytes,
        "file_bytes": entrant.file_bytes,
    }
