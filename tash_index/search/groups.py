"""A batch of queries with a filter for each. Those that share a filter are searched together."""

from collections.abc import Callable, Hashable
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.parallel import map_chunks, thread_count
from ..collection.collection import Collection
from ..stores.protocol import ROWS_SEARCHED_WHOLE
from .filters import grouped_filters, listed_filters, select_identified
from .intervals import intervals_of
from .selection import Selection

_TASKS_PER_THREAD = 8  # filters differ in cost, so several tasks even out the threads' loads
_LEAST_GROUPS_PER_TASK = 8  # with no more groups than this, each uses all the threads itself
_NARROW_PER_TASK = 256
_MOST_NARROW_ROWS = 1 << 24  # listed at one time, which bounds the memory

Results = tuple[Array, Array]
Answer = Callable[[Selection | None, Array], Results]


def search_each(
    collection: Collection,
    x: Array,
    k: int,
    filters: Any,
    answer: Answer,
    finish: Callable[[Array, Array], Results],
) -> Results:
    """The (n, k) distances and numbers that `answer` gives for each group of the checked (n, d) queries.

    `finish` makes the same from scores and rows.
    """
    checks.integer(len(x) * k, "the number of results (queries times k)", 0, checks.MAX_RESULTS)
    filters = listed_filters(filters, len(x))
    distances = np.empty((len(x), k), np.float32)
    found = np.empty((len(x), k), np.int64)
    others: list[int] = []
    step = _MOST_NARROW_ROWS // ROWS_SEARCHED_WHOLE
    for start in range(0, len(x), step):
        queries = range(start, min(start + step, len(x)))
        narrow = _narrow_filters(collection, filters, queries)
        others += [query for query in queries if query not in narrow]
        if narrow:
            places, *results = _search_narrow(collection, x, k, narrow)
            distances[places], found[places] = finish(*results)
    _search_groups(collection, x, grouped_filters(collection, filters, others), answer, distances, found)
    return distances, found


def _narrow_filters(collection: Collection, filters: list[Any], queries: range) -> dict[int, Array]:
    """The int32 rows of those queries whose filters are plain, and few enough to be searched whole."""
    if collection.vectors is None:
        return {}
    members_of = intervals_of(collection).members
    return {
        query: members
        for query in queries
        if type(filter := filters[query]) is dict
        and (members := members_of(filter, ROWS_SEARCHED_WHOLE)) is not None
    }


def _search_narrow(
    collection: Collection, x: Array, k: int, allowed: dict[int, Array]
) -> tuple[Array, Array, Array]:
    """The queries' places in the order in which they were searched, and their scores and rows.

    Queries with the same array of rows take turns, so that those stay in the processor's cache.
    """
    searcher = collection.exhaustive()
    order = np.argsort(np.fromiter(map(id, allowed.values()), np.uint64), kind="stable")
    places = np.fromiter(allowed, np.int64)[order]
    scores = np.empty((len(places), k), np.float32)
    rows = np.empty((len(places), k), np.int64)

    def fill(part: slice) -> None:
        mapped = collection.space.apply_to_queries(x[places[part]])
        members = [allowed[query] for query in places[part].tolist()]
        scores[part], rows[part] = searcher.search_each(mapped, k, members)

    map_chunks(fill, len(places), _NARROW_PER_TASK, "Searching")
    return places, collection.space.reported(scores), rows


def _search_groups(
    collection: Collection,
    x: Array,
    groups: list[tuple[Hashable, Any, list[int]]],
    answer: Answer,
    distances: Array,
    found: Array,
) -> None:
    """Fill in the results of the queries in `groups`."""
    order = np.fromiter(chain.from_iterable(queries for _, _, queries in groups), np.int64)
    starts = list(accumulate((len(queries) for _, _, queries in groups), initial=0))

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
