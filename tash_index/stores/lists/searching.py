"""Searching the inverted lists: one compiled call, and the working space that it needs."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import typeof

from ...base import checks
from ...base.arrays import Array
from ...kernels import pipeline
from ...kernels.pipeline import DONE, NO_ROOM, Plan, Scope, Workspace
from ...kernels.probing import Effort
from ..calibration import Step
from ..protocol import DirectCall, Settings, Surroundings
from .arena import BlockLists
from .effort import Efforts
from .filtering import Restriction
from .quantizer import Quantizer

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_MOST_KEPT_BYTES = 64 << 20  # of working space that a thread keeps between searches
_BYTES_PER_TASK = 1 << 31  # scanned between two chances for Ctrl-C


@cache
def _compiled() -> Callable[..., int]:
    """The kernel's types never vary, so numba need not work them out on every call."""
    records = [record._numba_type_ for record in (Plan, Effort, Scope, Workspace)]
    arrays = [typeof(np.empty((2, 2), dtype)) for dtype in (_FLOAT32, _FLOAT32, _FLOAT32, _INT64)]
    return pipeline.search.compile((*records, *arrays))  # type: ignore[attr-defined]


class ListSearcher:
    """Valid until the collection changes."""

    def __init__(
        self, quantizer: Quantizer, lists: BlockLists, default_nprobe: int, around: Surroundings
    ) -> None:
        self._quantizer = quantizer
        self._lists = lists
        self._around = around
        self._efforts = Efforts(quantizer, default_nprobe, around)
        self._everything = Scope(visible=lists.everything)
        self._workspaces = quantizer.workspaces
        self._d = len(quantizer.model.origin)
        self._kernel = _compiled()

        model, vectors, ids = quantizer.model, around.vectors, around.ids
        self._plan = Plan(
            router=quantizer.router,
            reranks=vectors is not None,
            vectors=None if vectors is None else vectors.for_kernel,
            # A row at distance 0 would be the query itself, which its code cannot show.
            least_distance=0.0 if vectors is not None else max(model.noise * model.typical_scale**2, 1e-37),
            largest_square=math.inf,
            totals=quantizer.totals,
            negates=around.space.metric != "l2",
        )
        id_field = {} if ids is None else {"narrow_ids" if ids.itemsize == 4 else "wide_ids": ids}
        self._direct_plan = self._plan.replace(
            normalises=around.space.metric == "cosine",
            largest_square=checks.MAX_MAGNITUDE**2,
            for_user=True,
            **id_field,
        )

    def restrict(self, allowed: Any) -> Restriction:
        return Restriction(self._lists, allowed, self._around.live_rows, self._around.vectors is not None)

    def _run(
        self, plan: Plan, effort: Effort, scope: Scope, x: Array, pulled: Array, scores: Array, rows: Array
    ) -> int:
        work = self._workspaces.own
        while (status := self._kernel(plan, effort, scope, work, x, pulled, scores, rows)) == NO_ROOM:
            most, visits = work.probing.best.most, work.probing.scan.capacity
            if effort.shortlist > most:
                most = max(effort.shortlist, 2 * most)
            else:
                visits *= 4
            work = Workspace.sized(plan.router, most, visits)
            if work.probing.scan.estimates.nbytes + work.rescoring.seen.nbytes <= _MOST_KEPT_BYTES:
                self._workspaces.own = work
        return status

    def _search(self, plan: Plan, effort: Effort, scope: Scope, mapped: Array) -> tuple[Array, Array]:
        mapped = np.ascontiguousarray(mapped)
        pulled = self._around.space.pull_back(mapped) if plan.reranks else mapped
        scores = np.empty((len(mapped), effort.k), _FLOAT32)
        rows = np.empty((len(mapped), effort.k), _INT64)
        self._run(plan, effort, scope, mapped, pulled, scores, rows)
        return scores, rows

    def search(
        self, mapped: Array, k: int, settings: Settings, allowed: Restriction | None
    ) -> tuple[Array, Array]:
        scope = self._everything if allowed is None else allowed.scope_for(len(mapped))
        return self._search(self._plan, self._efforts.of(k, settings, allowed), scope, mapped)

    def try_step(self, mapped: Array, k: int, step: Step, visible: Array) -> tuple[Array, Array]:
        """Search with one step's effort among the rows that the bool (rows,) mask shows, most of them.

        Returns the int64 (n, k) rows found, and the totals of `Plan`.
        """
        scope = Scope(visible=self._lists.everything.replace(row_mask=visible.view(np.uint8)))
        effort = self._efforts.for_trial(step, k)
        plan = self._plan.replace(totals=np.zeros(3, np.int64))
        return self._search(plan, effort, scope, mapped)[1], plan.totals

    def direct_call(self, count: int, k: int, settings: Settings, allowed: Restriction | None) -> DirectCall:
        plan = self._direct_plan
        effort = self._efforts.of(k, settings, allowed)
        scope = self._everything if allowed is None else allowed.scope_for(count)
        kernel, run, workspaces = self._kernel, self._run, self._workspaces
        given, found = (count, self._d), (count, k)
        ndarray, empty = np.ndarray, np.empty  # each look-up would be a hundredth of a query's time

        def call(x: Any) -> tuple[Array, Array] | None:
            if (
                type(x) is not ndarray
                or x.dtype is not _FLOAT32
                or x.shape != given
                or not x.flags.c_contiguous
            ):
                return None
            distances = empty(found, _FLOAT32)
            ids = empty(found, _INT64)
            status = kernel(plan, effort, scope, workspaces.own, x, x, distances, ids)
            if status == NO_ROOM:
                status = run(plan, effort, scope, x, x, distances, ids)
            return (distances, ids) if status == DONE else None

        return call

    def queries_per_task(self, k: int, settings: Settings, allowed: Restriction | None) -> int:
        effort = self._efforts.of(k, settings, allowed)
        share = min(max(effort.nprobe, 4 * effort.batch) / self._quantizer.nlist, 1)
        scanned = self._lists.lists.blocks.nbytes * (1 if effort.threshold > 1e9 else share)
        return int(_BYTES_PER_TASK // (scanned + 1000 * effort.shortlist))
