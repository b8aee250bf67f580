"""A batch of queries with a filter for each. Those that share a filter are searched together."""

from collections.abc import Callable
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.parallel import map_chunks, thread_count
from ..collection.collection import Collection
from .filters import grouped_filters, select_identified
from .selection import Selection

_TASKS_PER_THREAD = 8  # filters differ in cost, so several tasks even out the threads' loads
_LEAST_GROUPS_PER_TASK = 8  # with no more groups than this, each uses all the threads itself

Answer = Callable[[Selection | None, Array], tuple[Array, Array]]


def search_each(
    collection: Collection, x: Array, k: int, filters: Any, answer: Answer
) -> tuple[Array, Array]:
    """The (n, k) distances and numbers that `answer` gives for each group of the checked (n, d) queries."""
    checks.integer(len(x) * k, "the number of results (queries times k)", 0, checks.MAX_RESULTS)
    groups = grouped_filters(collection, filters, len(x))
    order = np.fromiter(chain.from_iterable(queries for _, _, queries in groups), np.int64, len(x))
    starts = list(accumulate((len(queries) for _, _, queries in groups), initial=0))
    distances = np.empty((len(x), k), np.float32)
    found = np.empty((len(x), k), np.int64)

    def fill(part: slice) -> None:
        places = order[starts[part.start] : starts[part.stop]]
        grouped = x[places]
        results = []
        start = 0
        for key, filter, queries in groups[part]:
            selection = None if filter is None else select_identified(collection, key, filter)
            results.append(answer(selection, grouped[start : start + len(queries)]))
            start += len(queries)
        distances[places], found[places] = map(np.concatenate, zip(*results, strict=True))

    if groups:
        size = max(len(groups) // (_TASKS_PER_THREAD * thread_count()), _LEAST_GROUPS_PER_TASK)
        map_chunks(fill, len(groups), size, "Searching")
    return distances, found
