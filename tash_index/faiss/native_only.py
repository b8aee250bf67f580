"""The parts of FAISS that hand an index to C++, changed only to say why they refuse a TASH index."""

import functools
from collections.abc import Callable
from typing import Any

import faiss

from .handle import OURS
from .stand_in import StandIn, UnsupportedError, needs_native

_FUNCTIONS = (
    "get_invlist_range",
    "index_cpu_to_all_gpus",
    "index_cpu_to_gpu",
    "index_cpu_to_gpu_multiple",
    "index_cpu_to_gpu_multiple_py",
    "index_cpu_to_gpus_list",
    "search_and_return_centroids",
    "search_centroid",
    "search_with_distance_to_code",
    "set_invlist_range",
    "shard_ivf_index_centroids",
)
_CLASSES = (
    "IndexBinaryFromFloat",
    "IndexIVFIndependentQuantizer",
    "IndexRefinePanorama",
    "IndexRowwiseMinMax",
    "IndexRowwiseMinMaxFP16",
    "IndexShardsIVF",
    "IndexSplitVectors",
    "SlidingIndexWindow",
)
_METHODS = ("__init__", "addIndex", "add_replica", "add_shard", "add_sub_index")


def _guarded(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        if any(isinstance(value, OURS) for value in (*args, *options.values())):
            raise UnsupportedError(needs_native(name))
        return function(*args, **options)

    return checked


def _guarded_class(name: str) -> type:
    native = getattr(faiss, name)
    methods = {each: _guarded(getattr(native, each), name) for each in _METHODS if hasattr(native, each)}
    return type(name, (native, StandIn), {"__module__": __package__ + ".native_only", **methods})


GUARDED: dict[str, Any] = {name: _guarded_class(name) for name in _CLASSES}
GUARDED |= {name: _guarded(getattr(faiss, name), name) for name in _FUNCTIONS if hasattr(faiss, name)}
globals().update(GUARDED)  # where pickle looks for them
