"""The search pipeline, written once for all stores: map, filter, search the codes, rerank."""

import math
from typing import Any, NamedTuple

import numpy as np

from . import checks, progress
from .arrays import Array
from .collection import Collection
from .parallel import map_chunks, thread_count
from .parameters import SearchParameters
from .selectors import cache_key, selected_rows
from .stores import multihash
from .stores.inverted import InvertedStore

WORST_SCORE = np.finfo(np.float32).max

_ROWS_RERANKED_WHOLE = 2048  # a filter this small skips the codes
_LEAST_DEFAULT_SHORTLIST = 40
_CACHED_FILTERS = 4
_MOST_QUERIES, _LEAST_SHARED_QUERIES = 2048, 8
# Codes that fit the processor's cache gain nothing from large batches, whose tables would not fit.
_CACHED_BYTES, _QUERIES_IF_CACHED = 12 << 20, 144
_BYTES_PER_TASK = 1 << 31  # scanned between two chances for Ctrl-C
_CANDIDATES_PER_TASK = _PROBES_PER_TASK = 1 << 21
_FIRST_RANGE_K, _RANGE_GROWTH, _RANGE_SAMPLE = 32, 6, 4096


def effort(collection: Collection, settings: SearchParameters) -> int:
    """`nprobe` or `nflip`, whichever the store uses, with its default and its limit."""
    store, layout = collection.store, collection.layout
    if isinstance(store, InvertedStore):
        return min(settings.nprobe or store.default_nprobe, store.nlist)
    if layout.nhash is None:
        return 0
    wanted = multihash.default_nflip(layout) if settings.nflip is None else settings.nflip
    return min(wanted, multihash.max_nflip(layout))


def default_k_factor(collection: Collection) -> float:
    return 10.0 if collection.layout.nlist is None else 8.0


class _Filter(NamedTuple):
    rows: Array
    prepared: Any  # by the store; None if the rerank store scores the rows directly


def _prepare(collection: Collection, selector: Any) -> _Filter:
    key = cache_key(selector)
    if (known := collection.filters.get(key)) is not None:
        return known
    rows, store = selected_rows(selector, collection.ids), collection.store
    direct = collection.vectors is not None and len(rows) <= _ROWS_RERANKED_WHOLE
    result = _Filter(rows, None if store is None or direct or not len(rows) else store.restrict(rows))
    if key is not None:
        if len(collection.filters) >= _CACHED_FILTERS:
            collection.filters.clear()
        collection.filters[key] = result
    return result


class Search:
    """One call's settings and filter, fixed on a collection that must not change meanwhile."""

    def __init__(self, collection: Collection, settings: SearchParameters) -> None:
        self._collection, self._k_factor = collection, settings.k_factor
        self.effort, self._available, self._allowed = effort(collection, settings), collection.ntotal, None
        self._every_row = None  # the rows to score exactly, where the codes are not used
        if settings.sel is not None:
            rows, self._allowed = _prepare(collection, settings.sel)
            self._available, self._every_row = len(rows), rows[None] if self._allowed is None else None
        elif collection.store is None:
            self._every_row = collection.ids.live_rows()[None]

    def shortlist(self, k: int) -> int:
        if self._k_factor is None:
            wanted = max(int(k * default_k_factor(self._collection)), _LEAST_DEFAULT_SHORTLIST)
        else:
            wanted = int(k * self._k_factor + 0.5)
        return min(wanted, self._available)

    def _nearest(self, x: Array, k: int) -> tuple[Array, Array]:
        collection = self._collection
        store, vectors, queries = collection.store, collection.vectors, collection.space.apply(x)
        candidates = self._every_row
        if candidates is None:
            assert store is not None
            if vectors is None:
                return store.search(queries, k, self.effort, self._allowed, True)
            candidates = store.search(queries, self.shortlist(k), self.effort, self._allowed, False)[1]
        assert vectors is not None
        return vectors.rescore(queries, candidates, k)

    def _queries_per_task(self, count: int, k: int) -> int:
        store, layout = self._collection.store, self._collection.layout
        scanned = self._available * (layout.nbits // 8 if self._every_row is None else 4 * layout.d)
        most = _MOST_QUERIES
        if isinstance(store, InvertedStore) and self._allowed is None and self._every_row is None:
            most = _MOST_QUERIES if scanned > _CACHED_BYTES else _QUERIES_IF_CACHED
            scanned = scanned * self.effort // store.nlist
        limit = min(most, _BYTES_PER_TASK // (scanned + 1), _CANDIDATES_PER_TASK // self.shortlist(k))
        if isinstance(store, InvertedStore):  # a filter may probe every list
            limit = min(limit, _PROBES_PER_TASK // (self.effort if self._allowed is None else store.nlist))
        threads = thread_count()
        tasks = math.ceil(count / max(limit, 1) / threads) * threads
        return max(math.ceil(count / tasks), min(limit, _LEAST_SHARED_QUERIES))

    def nearest(self, x: Array, k: int, verbose: bool = False) -> tuple[Array, Array]:
        """Ascending scores and rows, (n, k), padded with `WORST_SCORE` and -1."""
        count, found = len(x), min(k, self._available)
        if count == 1 and found == k:
            return self._nearest(x, k)
        checks.integer(count * k, "the number of results (queries times k)", 0, checks.MAX_RESULTS)
        scores, rows = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
        scores[:, found:], rows[:, found:] = WORST_SCORE, -1

        def fill(part: slice) -> None:
            scores[part, :found], rows[part, :found] = self._nearest(x[part], found)

        if count and found:
            with progress.shown(verbose):
                map_chunks(fill, count, self._queries_per_task(count, found), "Searching")
        return scores, rows

    def within(self, x: Array, bound: np.float32) -> tuple[Array, Array, Array]:
        """uint64 limits, scores and rows of all that score below `bound`, best first for each query."""
        owners, scores, rows = [np.empty(0, np.int64)], [np.empty(0, np.float32)], [np.empty(0, np.int64)]
        depths = np.full(len(x), min(_FIRST_RANGE_K, self._available))  # the k to try next; 0 when done
        while depths.any():
            waiting = np.flatnonzero(depths == (k := int(depths[depths > 0].min())))
            step = max(_CANDIDATES_PER_TASK // max(k, _RANGE_SAMPLE), 1)
            for group in (waiting[at : at + step] for at in range(0, len(waiting), step)):
                found_scores, found_rows = self.nearest(x[group], k)
                inside = (found_scores < bound) & (found_rows >= 0)
                more = inside[:, -1] & (k < self._available)
                inside[more], depths[group] = False, 0
                owners.append(np.repeat(group, inside.sum(axis=1)))
                scores.append(found_scores[inside])
                rows.append(found_rows[inside])
                if more.any():
                    depths[group[more]] = np.minimum(self._deeper(x[group[more]], k, bound), self._available)
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        limits = np.append(0, np.bincount(owner, minlength=len(x)).cumsum()).astype(np.uint64)
        return limits, np.concatenate(scores)[order], np.concatenate(rows)[order]

    def _deeper(self, x: Array, k: int, bound: np.float32) -> Array | int:
        """The next k for queries with `k` results below `bound`. Counting is much cheaper than ranking."""
        store = self._collection.store
        if not isinstance(store, InvertedStore) or self._every_row is not None:
            return k * _RANGE_GROWTH
        if k > _FIRST_RANGE_K:
            return 2 * k
        queries = self._collection.space.apply(x)
        counts = store.rough_counts(queries, float(bound), _RANGE_SAMPLE, self.effort, self._allowed)
        most = min(8 * _RANGE_SAMPLE, self._available)
        for query in np.flatnonzero(counts == _RANGE_SAMPLE):  # these may reach past their own lists
            rough = store.search(queries[query, None], most, self.effort, self._allowed, False)[0]
            counts[query] = np.count_nonzero(rough < bound)
        steps = np.ceil(np.log(np.maximum(counts, k) * 1.05 + 16) / np.log(1.2))  # so that queries share a k
        return (1.2**steps).astype(np.int64)
