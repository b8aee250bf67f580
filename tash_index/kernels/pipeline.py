"""A whole search of the inverted lists in one call, for a few queries at a time.

Handing numba forty arrays takes longer than answering a query, so they are handed over once, as a plan.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.experimental import structref

from ..base.arrays import Array
from .blocks import Lists
from .norms import dot, normalise
from .rerank import Vectors, rerank
from .route import Routed, Routes, route
from .scan import Allowed, Model, scan
from .simd.compiler import kernel, subroutine
from .simd.scratch import borrowed, scratch


class Steps(NamedTuple):
    routes: Routes
    model: Model
    lists: Lists
    allowed: Allowed
    nprobe: int
    most_probes: int
    shortlist: int
    normalises: bool
    reranks: bool
    vectors: Vectors
    narrow_ids: Array  # int32 or
    wide_ids: Array  # int64, by row; both are empty if the ids are the rows
    largest_square: float  # of a query's length


@structref.register
class _PlanType(types.StructRef):
    pass


class Plan(structref.StructRefProxy):
    """`Plan(steps)` holds the steps in numba's own form."""

    def __new__(cls, steps: Any) -> Any:
        plan: Any = _new_plan(steps)
        plan.owner = steps  # numba's copy only borrows the arrays
        return plan


structref.define_proxy(Plan, _PlanType, ["steps"])


@kernel
def _new_plan(steps: Steps) -> Plan:
    return Plan(borrowed(steps))


@subroutine
def _acceptable(x: Array, largest_square: float) -> bool:
    fine = True
    for i in range(len(x)):
        fine &= dot(x[i], x[i]) <= largest_square
    return fine


@subroutine
def _for_the_user(is_l2: bool, narrow_ids: Array, wide_ids: Array, scores: Array, rows: Array) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            scores[i, j], row = max(scores[i, j], 0) if is_l2 else -scores[i, j], rows[i, j]
            if row >= 0 and len(narrow_ids) + len(wide_ids):
                rows[i, j] = narrow_ids[row] if len(narrow_ids) else wide_ids[row]


@kernel
def search(plan: Any, x: Array, distances: Array, ids: Array) -> bool:
    """Fill in the results, unless a query is not finite or its lists hold too few rows."""
    steps, count = plan.steps, len(x)
    units = scratch(x.shape, np.float32)
    routed = Routed(
        scratch(count, np.int32),
        scratch((count, steps.most_probes), np.int32),
        scratch((count, steps.most_probes), np.float32),
        scratch((count, len(steps.routes.column_gains)), np.float32),
        scratch(count, np.float32),
        scratch(count, np.float32),
    )
    rough, candidates = (
        scratch((count, steps.shortlist), np.float32),
        scratch((count, steps.shortlist), np.int64),
    )
    if not _acceptable(x, steps.largest_square):
        return False
    if steps.normalises:
        normalise(x, units, routed.lengths)
    queries = units if steps.normalises else x
    route(queries, steps.routes, steps.nprobe, routed)
    scores, rows = (rough, candidates) if steps.reranks else (distances, ids)
    scan(routed, steps.model, steps.lists, steps.allowed, not steps.reranks, scores, rows)
    for i in range(count):
        if routed.counts[i] < steps.shortlist:
            return False
    if steps.reranks:
        rerank(queries, routed.lengths, candidates, steps.vectors, distances, ids)
    _for_the_user(steps.model.is_l2, steps.narrow_ids, steps.wide_ids, distances, ids)
    return True
