"""A whole search of the inverted lists in one call: route, probe, rescore."""

from typing import Self

import numpy as np

from ..base.arrays import Array
from .norms import dot, normalise_row
from .probing import Effort, Probing, probe_lists
from .project import GROUP, project
from .rerank import Query, Vectors, as_scores, set_query
from .rescoring import FEWEST_RESULTS, Rescoring, rescore, rescore_by_codes, rescore_rows
from .route import Route, Router, start_route
from .scan import Scan, Visible
from .select import ZERO, Shortlist, clear, report_best
from .simd.compiler import compact, kernel
from .simd.records import Record, array
from .simd.spans import span
from .simd.vector import greater

DONE, BAD_QUERY, NO_ROOM = range(3)


class Plan(Record):
    """What a search reads of the index, apart from the lists."""

    router: Router
    reranks: bool
    vectors: Vectors
    least_distance: float  # with no stored vectors, the codes cannot tell that a row is nearer than this
    normalises: bool
    largest_square: float  # of an acceptable query's length
    for_user: bool  # give distances and ids, not scores and rows
    negates: bool  # the user's distances are similarities
    narrow_ids: Array = array(np.int32)  # (rows,), or
    wide_ids: Array = array(np.int64)  # (rows,); both are empty if the ids are the rows
    totals: Array = array(np.int64)  # (3,), added to: lists probed, rows scanned and rows rescored


class Scope(Record):
    """The rows to search: those visible in the lists or, if there are any, `few_rows`."""

    visible: Visible
    few_rows: Array = array(np.int64)


class Workspace(Record):
    """One thread's working space."""

    units: Array = array(np.float32, 2)  # (GROUP, d): queries scaled to unit length
    route: Route
    probing: Probing
    rescoring: Rescoring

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
        )


@compact
def _report(plan: Plan, results: Shortlist, scores: Array, rows: Array) -> None:
    """Fill one query's float32 `scores` and int64 `rows`, each (k,)."""
    report_best(results.values, results.labels, results.count, scores, rows)
    if plan.reranks:
        as_scores(plan.vectors, scores)
    for j in range(len(rows)):
        score = scores[j]
        if not plan.negates:
            score = greater(score, np.float32(plan.least_distance))
        scores[j] = -score if plan.for_user and plan.negates else score
        if len(plan.narrow_ids) and rows[j] >= 0:
            rows[j] = plan.narrow_ids[rows[j]]
        elif len(plan.wide_ids) and rows[j] >= 0:
            rows[j] = plan.wide_ids[rows[j]]


@compact
def _search_group(
    plan: Plan,
    effort: Effort,
    scope: Scope,
    work: Workspace,
    x: Array,
    pulled: Array,
    scores: Array,
    rows: Array,
) -> int:
    router = plan.router
    visible = scope.visible
    rescoring = work.rescoring
    for i in range(len(x)):
        if not dot(x[i], x[i]) <= plan.largest_square:
            return BAD_QUERY
        if plan.normalises:
            normalise_row(x[i], work.units[i])
    if plan.normalises:
        x = pulled = work.units[: len(x)]
    if not len(scope.few_rows):
        project(router.projector, x, router.always_fine, work.route.projection)

    lists = rescoring.total = 0
    scanned = 0.0
    for i in range(len(x)):
        clear(rescoring.results, greater(effort.k, FEWEST_RESULTS), ZERO)
        if plan.reranks:
            set_query(plan.vectors, rescoring.query, x[i], pulled[i])
        if len(scope.few_rows):
            rescore_rows(plan.vectors, scope.few_rows, rescoring)
        else:
            start_route(router, work.route, i, x, visible.list_mask, effort.batch)
            if not probe_lists(router, work.route, effort, visible, work.probing):
                return NO_ROOM
            lists += work.probing.count
            scanned += work.probing.rows
            if plan.reranks:
                rescore(plan.vectors, visible, router.is_l2, effort, work.probing, rescoring)
            else:
                rescore_by_codes(work.route.tables, visible, work.probing, rescoring.results)
        _report(plan, rescoring.results, scores[i], rows[i])
    plan.totals[0] += lists
    plan.totals[1] += np.int64(scanned)
    plan.totals[2] += rescoring.total
    return DONE


@kernel
def search(
    plan: Plan,
    effort: Effort,
    scope: Scope,
    work: Workspace,
    x: Array,
    pulled: Array,
    scores: Array,
    rows: Array,
) -> int:
    """Fill float32 `scores` and int64 `rows`, each (n, effort.k), and return DONE; or say why not.

    `x` and `pulled` are float32 (n, d), as in `rerank.set_query`. The scope holds at least k rows.
    """
    if effort.shortlist > work.probing.best.most:
        return NO_ROOM
    for first in range(0, len(span(x)), GROUP):
        group = slice(first, first + GROUP)
        status = _search_group(
            plan,
            effort,
            scope,
            work,
            span(x)[group],
            span(pulled)[group],
            span(scores)[group],
            span(rows)[group],
        )
        if status != DONE:
            return status
    return DONE
