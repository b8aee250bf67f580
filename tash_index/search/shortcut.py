"""The quick way through `search` for a few float32 queries on inverted lists. It gives the same results.

It declines anything unusual, bad input included, and the general path then deals with that.
"""

from typing import Any

import numpy as np
from numba import typeof

from ..base import checks
from ..base.arrays import Array
from ..collection.collection import Collection
from ..encoder.lists.int7 import most_probes
from ..encoder.space import Space
from ..kernels import pipeline
from ..stores.lists.store import InvertedStore
from ..stores.rerank import RerankStore
from .parameters import SearchParameters
from .pipeline import Search

_MOST_QUERIES, _MOST_K = 8, 4096
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_ARRAY_TYPES = [typeof(np.empty((2, 2), dtype)) for dtype in (_FLOAT32, _FLOAT32, _INT64)]
_NO_VECTORS = RerankStore("float32", Space("l2", 1), np.zeros(1, np.float32)).for_kernel


class _Shortcut:
    def __init__(self, collection: Collection, settings: SearchParameters, k: int) -> None:
        self.settings, self.k, self.d, self.plan = settings, k, collection.layout.d, None
        store, vectors = collection.store, collection.vectors
        if not isinstance(store, InvertedStore) or collection.space.is_learned:
            return
        if not 0 < k <= min(_MOST_K, collection.ntotal):
            return
        search, ids = Search(collection, settings), collection.ids.explicit
        routes, model, lists, allowed = store.for_kernels()
        steps = pipeline.Steps(
            routes,
            model,
            lists,
            allowed,
            search.effort,
            most_probes(routes, search.effort),
            k if vectors is None else search.shortlist(k),
            collection.layout.metric == "cosine",
            vectors is not None,
            _NO_VECTORS if vectors is None else vectors.for_kernel,
            ids if ids is not None and ids.itemsize == 4 else np.empty(0, np.int32),
            ids if ids is not None and ids.itemsize == 8 else np.empty(0, np.int64),
            checks.MAX_MAGNITUDE**2,
        )
        self.plan = pipeline.Plan(steps)
        # The types never vary, so numba need not work them out on every call.
        signature = typeof(self.plan), *_ARRAY_TYPES
        self.run = pipeline.search.compile(signature)  # type: ignore[attr-defined]


def search(collection: Collection, settings: SearchParameters, x: Any, k: Any) -> tuple[Array, Array] | None:
    """Distances and ids, or None. Call it under the read lock, with settings that have no selector."""
    if type(x) is not np.ndarray or x.dtype != _FLOAT32 or type(k) is not int or x.ndim != 2:
        return None
    count, d = x.shape
    if not 0 < count <= _MOST_QUERIES or not x.flags.c_contiguous:
        return None
    known = collection.filters.get(_Shortcut)
    if known is None or known.k != k or (known.settings is not settings and known.settings != settings):
        known = collection.filters[_Shortcut] = _Shortcut(collection, settings, k)
    if known.plan is None or d != known.d:
        return None
    results = distances, ids = np.empty((count, k), _FLOAT32), np.empty((count, k), _INT64)
    return results if known.run(known.plan, x, distances, ids) else None
