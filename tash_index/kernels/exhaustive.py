"""A search that scores each of some given rows against the stored vectors."""

import numpy as np

from ..base.arrays import Array
from .plan import BAD_QUERY, DONE, QUERIES_AND_RESULTS, Plan, report, take_queries
from .rerank import Query, score_rows, set_query
from .select import SLACK, ZERO
from .simd.compiler import entry_point
from .simd.records import array
from .simd.scratch import scratch
from .simd.spans import keep_alive, span
from .simd.vector import greater


@entry_point(Plan, Query, array(np.int32), array(np.int64), *QUERIES_AND_RESULTS)
def search_rows(
    plan: Plan,
    query: Query,
    members: Array,
    bounds: Array,
    x: Array,
    pulled: Array,
    scores: Array,
    rows: Array,
) -> int:
    """Query i searches `members[bounds[i] : bounds[i + 1]]`, or all of them if there are no `bounds`."""
    most = ZERO if len(bounds) else len(members)
    for i in range(1, len(bounds)):
        most = greater(most, bounds[i] - bounds[i - 1])
    value_space = scratch(most + SLACK, np.float32)
    label_space = scratch(most, np.int64)
    values = span(value_space)
    for i in range(len(x)):
        if not take_queries(plan, x[i : i + 1], query.unit):
            return BAD_QUERY
        own = members[bounds[i] : bounds[i + 1]] if len(bounds) else members
        labels = span(label_space)[: len(own)]
        for j in range(len(own)):
            labels[j] = own[j]
        if plan.normalises:
            set_query(plan.vectors, query, query.unit[0], query.unit[0])
        else:
            set_query(plan.vectors, query, x[i], pulled[i])
        score_rows(plan.vectors, query, labels, values)
        report(plan, values, labels, len(own), scores[i], rows[i])
    keep_alive(value_space, label_space)
    return DONE
