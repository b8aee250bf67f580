"""Searching given rows exhaustively, in the rerank store."""

import math
from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..encoder.space import Space
from ..kernels.exhaustive import search_rows
from ..kernels.plan import DONE, Plan
from .protocol import BYTES_PER_TASK, DirectCall, Rows, Settings, is_direct
from .rerank import RerankStore

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_NO_BOUNDS = np.empty(0, np.int64)


def plain_plan(space: Space, vectors: RerankStore | None, **more: Any) -> Plan:
    """For checked queries in the space, giving scores and rows."""
    return Plan(
        reranks=vectors is not None,
        vectors=None if vectors is None else vectors.for_kernel,
        largest_square=math.inf,
        negates=space.metric != "l2",
        **more,
    )


def direct_plan(plan: Plan, space: Space, ids: Array | None) -> Plan:
    """For the user's own queries, giving distances and ids."""
    id_field = {} if ids is None else {"narrow_ids" if ids.itemsize == 4 else "wide_ids": ids}
    return plan.replace(
        normalises=space.metric == "cosine", largest_square=checks.MAX_MAGNITUDE**2, for_user=True, **id_field
    )


class ExhaustiveSearcher:
    """A `Searcher` whose filters are int32 rows. It pads the results if they are too few."""

    def __init__(self, vectors: RerankStore, ids: Array | None = None, live: Array | None = None) -> None:
        """`ids` are as in `Surroundings`, and `live` is the rows to search where there is no filter."""
        self._space = vectors.space
        self._d = len(vectors.centre)
        self._row_bytes = vectors.row_bytes
        self._queries = vectors.queries
        self._live = np.empty(0, np.int32) if live is None else live.astype(np.int32)
        self._plan = plain_plan(self._space, vectors)
        self._direct_plan = direct_plan(self._plan, self._space, ids)
        self._kernel = search_rows.compiled()

    def restrict(self, allowed: Rows) -> Array:
        return allowed.members

    def _search(self, mapped: Array, k: int, members: Array | None, bounds: Array) -> tuple[Array, Array]:
        mapped = np.ascontiguousarray(mapped, _FLOAT32)
        members = np.ascontiguousarray(self._live if members is None else members, np.int32)
        scores = np.empty((len(mapped), k), _FLOAT32)
        rows = np.empty((len(mapped), k), _INT64)
        pulled = self._space.pull_back(mapped)
        self._kernel(self._plan, self._queries.own, members, bounds, mapped, pulled, scores, rows)
        return scores, rows

    def search(self, mapped: Array, k: int, settings: Settings, allowed: Array | None) -> tuple[Array, Array]:
        return self._search(mapped, k, allowed, _NO_BOUNDS)

    def search_each(self, mapped: Array, k: int, allowed: list[Array]) -> tuple[Array, Array]:
        """As `search`, with other rows for each query."""
        bounds = np.cumsum([0, *map(len, allowed)], dtype=_INT64)
        return self._search(mapped, k, np.concatenate(allowed), bounds)

    def best(self, mapped: Array, candidates: Array, k: int) -> tuple[Array, Array]:
        """As `search`, with the (n, m) `candidates` of each query."""
        bounds = np.arange(len(mapped) + 1, dtype=_INT64) * candidates.shape[1]
        return self._search(mapped, k, candidates.ravel(), bounds)

    def direct(self, x: Any, k: int, members: Array) -> tuple[Array, Array] | None:
        """As a `DirectCall`, for a 2-D array and contiguous int32 `members`."""
        count = len(x)
        if not is_direct(x, (count, self._d)):
            return None
        distances = np.empty((count, k), _FLOAT32)
        ids = np.empty((count, k), _INT64)
        status = self._kernel(self._direct_plan, self._queries.own, members, _NO_BOUNDS, x, x, distances, ids)
        return (distances, ids) if status == DONE else None

    def direct_call(self, count: int, k: int, settings: Settings, allowed: Array | None) -> DirectCall:
        members = self._live if allowed is None else allowed
        return lambda x: self.direct(x, k, members) if is_direct(x, (count, self._d)) else None

    def queries_per_task(self, k: int, settings: Settings, allowed: Array | None) -> int:
        members = self._live if allowed is None else allowed
        return BYTES_PER_TASK // (4 * self._row_bytes * max(len(members), 1))
