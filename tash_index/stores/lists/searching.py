"""Searching the inverted lists: from settings to an effort, and from there to one compiled call."""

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
from ..calibration import DEFAULT_TARGET, Step
from ..protocol import ROWS_SEARCHED_WHOLE, Settings, Surroundings
from ..rerank import fixed_shortlist
from .arena import BlockLists
from .filtering import Restriction
from .quantizer import Quantizer

DEFAULT_K_FACTOR = 8.0

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_MOST_EFFORTS = 1024  # that are remembered
_MOST_KEPT_BYTES = 64 << 20  # of working space that a thread keeps between searches
_BYTES_PER_TASK = 1 << 31  # scanned between two chances for Ctrl-C
FILTER_CAUTION = 0.35
BATCH_PER_LIST = 1.3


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
        self._default_nprobe = default_nprobe
        self._around = around
        self._efforts: dict[Any, Effort] = {}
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

    def _effort_at(
        self, step: Step, k: int, settings: Settings, widening: float = 1.0, least_probes: int = 0
    ) -> Effort:
        """The effort for one step of a calibration, except where `settings` fix a count.

        A filter makes a query probe about `widening` times as many lists.
        """
        quantizer = self._quantizer
        bounded = self._around.vectors is not None and settings.k_factor is None
        if self._around.vectors is None or (bounded and settings.target_recall):
            # Rounding moves a row by a few places. A row in two lists may take two.
            shortlist = k + k // 4 + 6 if quantizer.copies == 1 else 2 * k + 4
        else:
            shortlist = fixed_shortlist(k, settings.k_factor, DEFAULT_K_FACTOR)
            if quantizer.copies > 1:  # about one row in four is met twice
                shortlist = max(shortlist + shortlist // 4, 2 * k)
        if settings.nprobe is None:
            shortlist = max(shortlist, 16)  # fewer rows would say too little of when to stop
        nprobe = min(settings.nprobe or least_probes, quantizer.nlist)
        lists = nprobe if settings.nprobe else max(nprobe, BATCH_PER_LIST * step.lists, 6)
        return Effort(
            k=k,
            nprobe=nprobe,
            typical_gap=quantizer.model.typical_gap,
            threshold=0.0 if settings.nprobe else math.exp(min(step.log_threshold, 700)),
            least_rows=step.least_rows,
            batch=math.ceil(lists * widening),
            shortlist=min(shortlist, self._around.live_rows * quantizer.copies),
            code_error=quantizer.model.code_error * quantizer.model.spread,
            margin=step.margin if bounded else 0.0,
        )

    def _effort(self, k: int, settings: Settings, allowed: Restriction | None) -> Effort:
        if allowed is None:
            key: Any = k, settings
            available = self._around.live_rows
        else:  # filters of like size share an effort
            available = allowed.count
            key = k, settings, allowed.halvings, available <= ROWS_SEARCHED_WHOLE
        if (effort := self._efforts.get(key)) is not None:
            return effort

        calibration = self._around.calibration
        step = calibration.step(settings.target_recall, k)
        # With no target named, the default counts are a floor.
        least_probes = 0 if settings.target_recall else self._default_nprobe
        widening = 1.0 if allowed is None else 2 ** (allowed.halvings / 2)
        if widening > 1:
            step = Step(
                step.log_threshold + FILTER_CAUTION, step.margin, step.least_rows / widening
            )._replace(lists=step.lists)
        if allowed is not None and available <= ROWS_SEARCHED_WHOLE:
            settings = settings._replace(nprobe=self._quantizer.nlist)
        if len(self._efforts) >= _MOST_EFFORTS:
            self._efforts.clear()
        effort = self._efforts[key] = self._effort_at(step, k, settings, widening, least_probes)
        return effort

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
        return self._search(self._plan, self._effort(k, settings, allowed), scope, mapped)

    def try_step(self, mapped: Array, k: int, step: Step, visible: Array) -> tuple[Array, Array]:
        """Search with one step's effort among the rows that the bool (rows,) mask shows, most of them.

        Returns the int64 (n, k) rows found, and the totals of `Plan`.
        """
        scope = Scope(visible=self._lists.everything.replace(row_mask=visible.view(np.uint8)))
        effort = self._effort_at(step, k, Settings(target_recall=DEFAULT_TARGET))
        plan = self._plan.replace(totals=np.zeros(3, np.int64))
        return self._search(plan, effort, scope, mapped)[1], plan.totals

    def search_directly(
        self, x: Array, k: int, settings: Settings, allowed: Restriction | None
    ) -> tuple[Array, Array] | None:
        count, d = x.shape
        if d != self._d:
            return None
        scope = self._everything if allowed is None else allowed.scope_for(count)
        distances = np.empty((count, k), _FLOAT32)
        ids = np.empty((count, k), _INT64)
        status = self._run(self._direct_plan, self._effort(k, settings, allowed), scope, x, x, distances, ids)
        return (distances, ids) if status == DONE else None

    def queries_per_task(self, k: int, settings: Settings, allowed: Restriction | None) -> int:
        effort = self._effort(k, settings, allowed)
        share = min(max(effort.nprobe, 4 * effort.batch) / self._quantizer.nlist, 1)
        scanned = self._lists.lists.blocks.nbytes * (1 if effort.threshold > 1e9 else share)
        return int(_BYTES_PER_TASK // (scanned + 1000 * effort.shortlist))
