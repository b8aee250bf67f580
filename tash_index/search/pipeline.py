"""The search pipeline, written once for all stores: map, filter, search the codes, rerank."""

import math

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array
from ..base.parallel import map_chunks, thread_count
from ..collection.collection import Collection
from ..stores.hamming import multihash
from ..stores.lists.store import InvertedStore
from .parameters import SearchParameters
from .selection import Selection

WORST_SCORE = np.finfo(np.float32).max

_ROWS_RERANKED_WHOLE = 2048  # a filter this small skips the codes
_LEAST_DEFAULT_SHORTLIST = 40
_MOST_QUERIES, _LEAST_SHARED_QUERIES = 2048, 8
# Codes that fit the processor's cache gain nothing from large batches, whose tables would not fit.
_CACHED_BYTES, _QUERIES_IF_CACHED = 12 << 20, 144
_BYTES_PER_TASK = 1 << 31  # scanned between two chances for Ctrl-C
CANDIDATES_PER_TASK = _PROBES_PER_TASK = 1 << 21
FIRST_RANGE_K, _RANGE_GROWTH, RANGE_SAMPLE = 32, 6, 4096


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


class Search:
    """One call's settings and filter, fixed on a collection that must not change meanwhile."""

    def __init__(
        self, collection: Collection, settings: SearchParameters, selection: Selection | None = None
    ) -> None:
        self._collection, self._k_factor = collection, settings.k_factor
        self.effort, self.available, self._allowed = effort(collection, settings), collection.ntotal, None
        self._every_row = None  # the rows to score exactly, where the codes are not used
        if selection is not None:
            self.available = selection.count
            few = collection.vectors is not None and selection.count <= _ROWS_RERANKED_WHOLE
            if collection.store is None or few or not selection.count:
                self._every_row = selection.rows[None]
            else:
                self._allowed = selection.prepared = selection.prepared or collection.store.restrict(
                    selection.rows
                )
        elif collection.store is None:
            self._every_row = collection.ids.live_rows()[None]

    def shortlist(self, k: int) -> int:
        if self._k_factor is None:
            wanted = max(int(k * default_k_factor(self._collection)), _LEAST_DEFAULT_SHORTLIST)
        else:
            wanted = int(k * self._k_factor + 0.5)
        return min(wanted, self.available)

    def _nearest(self, x: Array, k: int) -> tuple[Array, Array]:
        collection = self._collection
        store, vectors, queries = collection.store, collection.vectors, collection.space.apply_to_queries(x)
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
        scanned = self.available * (layout.nbits // 8 if self._every_row is None else 4 * layout.d)
        most = _MOST_QUERIES
        if isinstance(store, InvertedStore) and self._allowed is None and self._every_row is None:
            most = _MOST_QUERIES if scanned > _CACHED_BYTES else _QUERIES_IF_CACHED
            scanned = scanned * self.effort // store.nlist
        limit = min(most, _BYTES_PER_TASK // (scanned + 1), CANDIDATES_PER_TASK // self.shortlist(k))
        if isinstance(store, InvertedStore):  # a filter may probe every list
            limit = min(limit, _PROBES_PER_TASK // (self.effort if self._allowed is None else store.nlist))
        threads = thread_count()
        tasks = math.ceil(count / max(limit, 1) / threads) * threads
        return max(math.ceil(count / tasks), min(limit, _LEAST_SHARED_QUERIES))

    def nearest(self, x: Array, k: int, verbose: bool = False) -> tuple[Array, Array]:
        """Ascending scores and rows, (n, k), padded with `WORST_SCORE` and -1."""
        count, found = len(x), min(k, self.available)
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

    def deeper(self, x: Array, k: int, bound: np.float32) -> Array | int:
        """The next k for queries with `k` results below `bound`. Counting is much cheaper than ranking."""
        store = self._collection.store
        if not isinstance(store, InvertedStore) or self._every_row is not None:
            return k * _RANGE_GROWTH
        if k > FIRST_RANGE_K:
            return 2 * k
        queries = self._collection.space.apply(x)
        counts = store.rough_counts(queries, float(bound), RANGE_SAMPLE, self.effort, self._allowed)
        most = min(8 * RANGE_SAMPLE, self.available)
        for query in np.flatnonzero(counts == RANGE_SAMPLE):  # these may reach past their own lists
            rough = store.search(queries[query, None], most, self.effort, self._allowed, False)[0]
            counts[query] = np.count_nonzero(rough < bound)
        steps = np.ceil(np.log(np.maximum(counts, k) * 1.05 + 16) / np.log(1.2))  # so that queries share a k
        return (1.2**steps).astype(np.int64)
