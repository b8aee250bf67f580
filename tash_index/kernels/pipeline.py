"""A whole search of the inverted lists in one call: route, probe, rescore."""

from typing import Self

import numpy as np

from ..base.arrays import Array
from .plan import BAD_QUERY, DONE, NO_ROOM, QUERIES_AND_RESULTS, Plan, report, take_queries
from .probing import Effort, Probing, probe_lists
from .project import GROUP, project
from .rerank import Query, set_query
from .rescoring import FEWEST_RESULTS, Rescoring, rescore, rescore_by_codes
from .route import Route, Router, start_route
from .scan import Scan, Visible
from .select import LANES, ZERO, Shortlist, clear
from .simd.compiler import compact, entry_point
from .simd.records import Record, array
from .simd.vector import greater, prefetch


class Workspace(Record):
    """One thread's working space."""

    units: Array = array(np.float32, 2)  # (GROUP, d): queries scaled to unit length
    route: Route
    probing: Probing
    rescoring: Rescoring
    totals: Array = array(np.int64)  # as in `Plan`, but of this call alone

    @classmethod
    def sized(cls, router: Router, shortlist: int, visits: int) -> Self:
        d = len(router.projector.origin)
        lists = router.lists.count
        results = Shortlist.of_at_most(2 * shortlist)
        return cls(
            units=np.empty((GROUP, d), np.float32),
            route=Route.for_router(router),
            probing=Probing(
                scan=Scan.sized(lists, visits),
                best=Shortlist.of_at_most(shortlist),
                depths=np.empty(lists, np.float32),
                errors=np.empty((lists, 2), np.float32),
            ),
            rescoring=Rescoring(
                query=Query.of_dimension(d),
                results=results,
                rows=np.empty(len(results.labels), np.int64),
                seen=np.empty(4 * len(results.labels), np.int32),
            ),
            totals=np.zeros(3, np.int64),
        )


@compact
def start_group(plan: Plan, work: Workspace, x: Array, fine: bool) -> bool:
    """Project up to `GROUP` queries, if they are acceptable."""
    if not take_queries(plan, x, work.units):
        return False
    project(
        plan.router.projector, work.units[: len(x)] if plan.normalises else x, fine, work.route.projection
    )
    return True


@compact
def finish_query(
    plan: Plan,
    effort: Effort,
    visible: Visible,
    work: Workspace,
    query: Array,
    pulled: Array,
    scores: Array,
    rows: Array,
) -> None:
    """From one query's shortlist to its (k,) `scores` and `rows`."""
    rescoring = work.rescoring
    results = rescoring.results
    rescoring.total = 0
    clear(results, greater(effort.k, FEWEST_RESULTS), ZERO)
    if plan.reranks:
        set_query(plan.vectors, rescoring.query, query, pulled)
        rescore(plan.vectors, visible, plan.router.is_l2, effort, work.probing, rescoring)
    else:
        rescore_by_codes(work.route.tables, visible, work.probing, results)
    report(plan, results.values, results.labels, results.count, scores, rows)
    work.totals[0] += work.probing.count
    work.totals[1] += work.probing.scan.rows
    work.totals[2] += rescoring.total


@compact
def finish_call(plan: Plan, work: Workspace, status: int) -> int:
    """Adds to the plan's totals only once, because other threads add to them too, with no lock."""
    for i in range(len(work.totals)):
        if status == DONE:
            plan.totals[i] += work.totals[i]
        work.totals[i] = 0
    return status


@entry_point(Plan, Effort, Visible, Workspace, *QUERIES_AND_RESULTS)
def search(
    plan: Plan,
    effort: Effort,
    visible: Visible,
    work: Workspace,
    x: Array,
    pulled: Array,
    scores: Array,
    rows: Array,
) -> int:
    """At least k rows are visible."""
    if effort.shortlist > work.probing.best.most:
        return NO_ROOM
    router = plan.router
    for i in range(len(x)):
        row = i % GROUP
        if not row and not start_group(plan, work, x[i : i + GROUP], router.always_fine):
            return finish_call(plan, work, np.int64(BAD_QUERY))
        for at in range(0, x.shape[1] if i + GROUP < len(x) else 0, LANES):
            prefetch(x, (i + GROUP) * x.shape[1] + at)
        group = work.units if plan.normalises else x[i - row :]
        start_route(router, work.route, row, group, visible.list_mask, effort.batch)
        if not probe_lists(router, work.route, effort, visible, work.probing):
            return finish_call(plan, work, np.int64(NO_ROOM))
        other = group[row] if plan.normalises else pulled[i]
        finish_query(plan, effort, visible, work, group[row], other, scores[i], rows[i])
    return finish_call(plan, work, np.int64(DONE))
