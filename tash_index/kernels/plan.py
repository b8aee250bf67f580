"""The two ends of every search kernel: taking in the queries, and reporting the results."""

import numpy as np

from ..base.arrays import Array
from .norms import dot, normalise_row
from .rerank import Vectors, as_scores
from .route import Router
from .select import report_best
from .simd.compiler import compact
from .simd.records import Record, array
from .simd.vector import greater, lesser

DONE, BAD_QUERY, NO_ROOM = range(3)

# The arguments that every search kernel ends with. `x` and `pulled` are (n, d), as in `rerank.set_query`.
# It fills `scores` and `rows`, each (n, k), and returns DONE; or it says why not.
QUERIES_AND_RESULTS = array(np.float32, 2), array(np.float32, 2), array(np.float32, 2), array(np.int64, 2)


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


@compact
def take_queries(plan: Plan, x: Array, units: Array) -> bool:
    """Whether the float32 (n, d) queries are acceptable. If the plan normalises them, fills `units`."""
    for i in range(len(x)):
        if not dot(x[i], x[i]) <= plan.largest_square:
            return False
        if plan.normalises:
            normalise_row(x[i], units[i])
    return True


@compact
def report(plan: Plan, values: Array, labels: Array, count: int, scores: Array, rows: Array) -> None:
    """Fill one query's `scores` and `rows`, each (k,), from `count` values labelled by row."""
    report_best(values, labels, count, scores, rows)
    if plan.reranks:
        as_scores(plan.vectors, scores[: lesser(count, len(rows))])
    for j in range(len(rows)):
        score = scores[j]
        if not plan.negates:
            score = greater(score, np.float32(plan.least_distance))
        scores[j] = -score if plan.for_user and plan.negates else score
        if len(plan.narrow_ids) and rows[j] >= 0:
            rows[j] = plan.narrow_ids[rows[j]]
        elif len(plan.wide_ids) and rows[j] >= 0:
            rows[j] = plan.wide_ids[rows[j]]
