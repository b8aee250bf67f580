"""Searches whose queries are the index's own items: by id, for all of them, and for near-duplicates."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array
from ..collection.collection import Collection, Source
from ..operations.duplicates import Duplicates, Links
from ..operations.graph import neighbours_of
from .queries import Queries, UnknownIdError

_ITEMS_PER_PART = 1 << 16  # about a second's work, and some 10 MB of neighbours

# Yields `work(index, part)` for each part in turn, on this index or on copies of it elsewhere.
Spread = Callable[[Callable[["Graphs", slice], Links], list[slice]], Iterable[Links]]


class Graphs(Queries):
    __slots__ = ()

    def search_by_id(
        self, ids: Any, k: int, *, params: Any = None, filter: Any = None
    ) -> tuple[Array, Array]:
        """As `search` for the stored vectors with these ids, without each item itself."""
        ids = checks.ids(ids).ravel()
        with self._lock.reading():
            collection = self._collection
            rows = collection.ids.newest_rows(ids)
            if (rows < 0).any():
                raise UnknownIdError(f"id {ids[rows.argmin()]} is not in the index")
            return self._neighbours(collection, rows, collection.reconstruct, k, params, filter)

    def knn_graph(
        self, k: int, *, params: Any = None, vectors: Any = None, part: slice = slice(None)
    ) -> tuple[Array, Array]:
        """As `search`, (ntotal, k): a row per item, in the order of `ids`, without the item itself.

        The queries are the stored vectors, or `vectors` in the order of `ids`. `part` picks some of the
        rows, so that a graph too large for memory can be made piece by piece.
        """
        if not isinstance(part, slice):
            raise TypeError(f"part must be a slice, not {part!r}: search_by_id takes ids")
        with self._lock.reading():
            collection = self._collection
            source = collection.reconstruct if vectors is None else collection.originals("knn_graph", vectors)
            rows = np.ascontiguousarray(collection.ids.live_rows()[part])
            return self._neighbours(collection, rows, source, k, params, None)

    def _neighbours(
        self, collection: Collection, rows: Array, source: Source, k: int, params: Any, filter: Any
    ) -> tuple[Array, Array]:
        """Call it under the read lock."""
        k = checks.integer(k, "k")
        settings, filter = self._settings_and_filter(params, filter)
        if settings.target_recall is not None:  # the item itself is a sure hit, which must not count
            settings = replace(settings, target_recall=1 - (1 - settings.target_recall) * k / (k + 1))
        search = self._search(collection, settings, filter)
        with progress.shown(bool(self.verbose)):
            scores, found = neighbours_of(search, source, rows, k)
        return self._distances(scores), collection.ids.ids_of(found)

    def duplicate_threshold(self) -> float:
        """The default of `duplicate_groups`: a fifth of the way from a typical item to its 50th neighbour."""
        with self._lock.reading():
            bound = Duplicates(self._collection, self._settings).usual_bound()
        return bound if self.metric == "l2" else -bound

    def duplicate_groups(self, threshold: float | None = None, *, spread: Spread | None = None) -> Array:
        """int64 (ntotal,): for each item, in the order of `ids`, the id of the first item in its group.

        Two items are near-duplicates if their squared distance is at most `threshold`, or their similarity
        at least that. A group is all that a chain of such pairs connects; most items are alone in theirs.
        `spread` is how `tash dedup` shares the work out.
        """
        with self._lock.reading(), progress.shown(bool(self.verbose)):
            collection = self._collection
            table = collection.ids
            duplicates = Duplicates(collection, self._settings)
            bound = duplicates.usual_bound() if threshold is None else self._bound(threshold)
            live = table.live_rows()
            if not len(live):
                return live
            if spread is None:
                links: Iterable[Links] = [duplicates.links(live, bound)]
            else:
                parts = [slice(at, at + _ITEMS_PER_PART) for at in range(0, len(live), _ITEMS_PER_PART)]
                links = spread(partial(Graphs._links, bound=bound), parts)
            return table.ids_of(duplicates.first_rows(links, bound)[live])

    def _bound(self, threshold: float) -> float:
        if self.metric == "l2":
            return checks.real(threshold, "threshold, a squared distance,", 0)
        return -checks.real(threshold, "threshold, a similarity,", -1, 1)

    def _links(self, part: slice, bound: float) -> Links:
        with self._lock.reading():
            collection = self._collection
            return Duplicates(collection, self._settings).links(collection.ids.live_rows()[part], bound)
