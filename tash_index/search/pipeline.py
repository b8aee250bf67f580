"""The search pipeline, written once for all stores: map the queries, share them out, and pad the results."""

import copy
import math
from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array
from ..base.parallel import map_chunks, thread_count
from ..collection.collection import Collection
from ..stores.protocol import ROWS_SEARCHED_WHOLE, Searcher, is_direct
from .intervals import intervals_of
from .parameters import SearchParameters
from .selection import Selection

WORST_SCORE = np.finfo(np.float32).max

_MOST_QUERIES = 512  # in a task: few enough that threads finish together
_LEAST_SHARED_QUERIES = 8  # fewer are answered sooner than another thread wakes
_MOST_DIRECT_K = 4096
_MOST_DIRECT_QUERIES = checks.MAX_RESULTS // _MOST_DIRECT_K


def _searcher(collection: Collection, selection: Selection | None) -> tuple[Searcher, Any]:
    """What searches these rows, and the form in which it takes them."""
    if selection is None or not selection.count:
        return collection.searcher(), None
    if selection.count <= ROWS_SEARCHED_WHOLE and collection.vectors is not None:
        return collection.exhaustive(), selection.members
    if selection.prepared is None:
        selection.prepared = collection.searcher().restrict(selection)
    return collection.searcher(), selection.prepared


def _is_plain_call(collection: Collection, x: Any, k: Any, most_queries: int) -> bool:
    return (
        type(x) is np.ndarray
        and x.ndim == 2
        and 0 < len(x) <= most_queries
        and type(k) is int
        and 0 < k <= _MOST_DIRECT_K
        and not collection.space.is_learned
    )


def search_directly(
    collection: Collection,
    parameters: SearchParameters,
    selection: Selection | None,
    x: Any,
    k: Any,
    verbose: bool = False,
) -> tuple[Array, Array] | None:
    """The user's distances and ids for float32 queries, which the kernel checks and scales as it goes.

    The results are those of `Search`. None for anything unusual, bad input included, which is left to that.
    """
    last_parameters, last_k, call = (selection or collection).last_call
    if parameters is last_parameters and k is last_k and (results := call(x)):
        return results
    available = collection.ntotal if selection is None else selection.count
    if not _is_plain_call(collection, x, k, _MOST_DIRECT_QUERIES) or k > available:
        return None
    searcher, allowed = _searcher(collection, selection)
    if (call := searcher.direct_call(len(x), k, parameters.settings, allowed)) is None:
        return None
    if len(x) > _LEAST_SHARED_QUERIES:
        return Search(collection, parameters, selection).directly(x, k, verbose)
    (selection or collection).last_call = parameters, k, call
    return call(x)


def search_few_directly(collection: Collection, filter: Any, x: Any, k: Any) -> tuple[Array, Array] | None:
    """As `search_directly`, for a filter so plain and narrow that the cache would only slow it."""
    if type(filter) is not dict or collection.vectors is None:
        return None
    members = intervals_of(collection).members(filter, ROWS_SEARCHED_WHOLE)
    if members is None or not _is_plain_call(collection, x, k, _LEAST_SHARED_QUERIES):
        return None
    return collection.exhaustive().direct(x, k, members)


class Search:
    """One call's settings and filter, fixed on a collection that must not change meanwhile."""

    def __init__(
        self, collection: Collection, parameters: SearchParameters, selection: Selection | None = None
    ) -> None:
        self.collection = collection
        self._settings = parameters.settings
        self._space = collection.space
        self._searcher, self._allowed = _searcher(collection, selection)
        self.available = collection.ntotal if selection is None else selection.count

    def for_items(self) -> "Search":
        """For queries that are stored items, which a map learned from clicks must not move."""
        other = copy.copy(self)
        other._space = self._space.for_items()
        return other

    def _nearest(self, x: Array, k: int) -> tuple[Array, Array]:
        mapped = self._space.apply_to_queries(x)
        scores, rows = self._searcher.search(mapped, k, self._settings, self._allowed)
        return self._space.reported(scores), rows

    def _queries_per_task(self, count: int, k: int) -> int:
        limit = self._searcher.queries_per_task(k, self._settings, self._allowed)
        limit = min(max(limit, 1), _MOST_QUERIES)
        threads = thread_count()
        tasks = math.ceil(count / limit / threads) * threads
        return max(math.ceil(count / tasks), min(limit, _LEAST_SHARED_QUERIES))

    def directly(self, x: Array, k: int, verbose: bool) -> tuple[Array, Array] | None:
        """`search_directly`, on all the threads."""
        distances = np.empty((len(x), k), np.float32)
        ids = np.empty((len(x), k), np.int64)
        is_declined = not is_direct(x, (len(x), self.collection.layout.d))

        def fill(part: slice) -> None:
            nonlocal is_declined
            if not is_declined:
                call = self._searcher.direct_call(part.stop - part.start, k, self._settings, self._allowed)
                if results := call and call(x[part]):
                    distances[part], ids[part] = results
                else:
                    is_declined = True

        if not is_declined:
            with progress.shown(verbose):
                map_chunks(fill, len(x), self._queries_per_task(len(x), k), "Searching")
        return None if is_declined else (distances, ids)

    def nearest(self, x: Array, k: int, verbose: bool = False) -> tuple[Array, Array]:
        """Ascending scores and rows, (n, k), for checked (n, d) queries; padded with `WORST_SCORE` and -1."""
        count = len(x)
        found = min(k, self.available)
        if count == 1 and found == k:
            return self._nearest(x, k)
        checks.integer(count * k, "the number of results (queries times k)", 0, checks.MAX_RESULTS)
        scores = np.empty((count, k), np.float32)
        rows = np.empty((count, k), np.int64)
        scores[:, found:] = WORST_SCORE
        rows[:, found:] = -1

        def fill(part: slice) -> None:
            scores[part, :found], rows[part, :found] = self._nearest(x[part], found)

        if count and found:
            with progress.shown(verbose):
                map_chunks(fill, count, self._queries_per_task(count, found), "Searching")
        return scores, rows
