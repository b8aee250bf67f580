"""Searching the inverted lists: one compiled call, and the working space that it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.arrays import Array
from ...kernels import pipeline
from ...kernels.pipeline import Workspace
from ...kernels.plan import DONE, NO_ROOM, Plan
from ...kernels.probing import Effort
from ...kernels.scan import Visible
from ...kernels.subset import Subset, search_subset
from ..calibration import Step
from ..exhaustive import direct_plan, plain_plan
from ..protocol import BYTES_PER_TASK, DirectCall, Rows, Settings, Surroundings, is_direct
from .arena import BlockLists
from .effort import Efforts
from .filtering import Restriction
from .quantizer import Quantizer

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_MOST_KEPT_BYTES = 64 << 20  # of working space that a thread keeps between searches

Scope = Visible | Subset


def _kernel_for(scope: Scope) -> Callable[..., int]:
    return (search_subset if type(scope) is Subset else pipeline.search).compiled()


class ListSearcher:
    """Valid until the collection changes."""

    def __init__(
        self,
        quantizer: Quantizer,
        lists: BlockLists,
        default_nprobe: int,
        around: Surroundings,
        gather: Callable[[Rows], Subset] | None,
    ) -> None:
        """`gather` is as in `Restriction`."""
        self._quantizer = quantizer
        self._lists = lists
        self._around = around
        self._gather = gather
        self._efforts = Efforts(quantizer, default_nprobe, around)
        self._workspaces = quantizer.workspaces
        model = quantizer.model
        self._d = len(model.origin)
        # A row at distance 0 would be the query itself, which its code cannot show.
        least_distance = max(model.noise * model.typical_scale**2, 1e-37) if around.vectors is None else 0.0
        self._plan = plain_plan(
            around.space,
            around.vectors,
            router=quantizer.router,
            least_distance=least_distance,
            totals=quantizer.totals,
        )
        self._direct_plan = direct_plan(self._plan, around.space, around.ids)

    def restrict(self, allowed: Rows) -> Restriction:
        return Restriction(self._lists, allowed, self._around.live_rows, self._gather)

    def _scope(self, allowed: Restriction | None, queries: int) -> Scope:
        return self._lists.everything if allowed is None else allowed.scope_for(queries)

    def _run(
        self, plan: Plan, effort: Effort, scope: Scope, x: Array, pulled: Array, scores: Array, rows: Array
    ) -> int:
        kernel = _kernel_for(scope)
        work = self._workspaces.own
        while (status := kernel(plan, effort, scope, work, x, pulled, scores, rows)) == NO_ROOM:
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
        mapped = np.ascontiguousarray(mapped, _FLOAT32)
        pulled = self._around.space.pull_back(mapped) if plan.reranks else mapped
        scores = np.empty((len(mapped), effort.k), _FLOAT32)
        rows = np.empty((len(mapped), effort.k), _INT64)
        self._run(plan, effort, scope, mapped, pulled, scores, rows)
        return scores, rows

    def search(
        self, mapped: Array, k: int, settings: Settings, allowed: Restriction | None
    ) -> tuple[Array, Array]:
        scope = self._scope(allowed, len(mapped))
        return self._search(self._plan, self._efforts.of(k, settings, allowed), scope, mapped)

    def try_step(self, mapped: Array, k: int, step: Step, visible: Array) -> tuple[Array, Array]:
        """Search with one step's effort among the rows that the bool (rows,) mask shows, most of them.

        Returns the int64 (n, k) rows found, and the totals of `Plan`.
        """
        scope = self._lists.everything.replace(row_mask=visible.view(np.uint8))
        effort = self._efforts.for_trial(step, k)
        plan = self._plan.replace(totals=np.zeros(3, np.int64))
        return self._search(plan, effort, scope, mapped)[1], plan.totals

    def direct_call(self, count: int, k: int, settings: Settings, allowed: Restriction | None) -> DirectCall:
        plan = self._direct_plan
        effort = self._efforts.of(k, settings, allowed)
        everything = self._lists.everything
        kernel, run, workspaces = _kernel_for(self._scope(allowed, 0)), self._run, self._workspaces
        given, found = (count, self._d), (count, k)
        empty = np.empty  # each look-up would be a hundredth of a query's time

        def call(x: Any) -> tuple[Array, Array] | None:
            if not is_direct(x, given):
                return None
            scope = everything if allowed is None else allowed.scope_for(count)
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
        return int(BYTES_PER_TASK // (scanned + 1000 * effort.shortlist))
