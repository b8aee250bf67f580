"""Seconds for `train` and `add`, against FAISS with its defaults, the same lists and the same code bits."""

import functools
from typing import Any

import faiss

import tash_index
from tash_index.base.arrays import Array

from ..datasets import Dataset, faiss_metric
from ..timing import best_times
from .rotation import padding

_WARM_UP_ROWS = 2000


def build_times(data: Dataset) -> dict[str, Any]:
    """Each is built once, on all of FAISS's threads, with no rerank store."""
    new_index = functools.partial(tash_index.TASHIndex, data.d, nlist="auto", metric=data.metric)
    _fill(new_index(), data.train[:_WARM_UP_ROWS])  # loads the compiled kernels
    ours = new_index()
    seconds = best_times({"ours": functools.partial(_fill, ours, data.train)}, 1)
    factories = {}
    for name, bits, code in (("ivfpq", 8, "np"), ("fastscan", 4, "x4fs")):
        subspaces = ours.nbits // bits
        factories[name] = f"IVF{ours.nlist},PQ{subspaces}{code}"
        x = padding(data.d, subspaces).apply(data.train)  # FAISS needs a multiple; the padding is not timed
        peer = faiss.index_factory(x.shape[1], factories[name], faiss_metric(data.metric))
        seconds |= best_times({name: functools.partial(_fill, peer, x)}, 1)
    return {"seconds": seconds, "factories": factories, "threads": faiss.omp_get_max_threads()}


def _fill(index: Any, x: Array) -> None:
    index.train(x)
    index.add(x)
