"""Queries with their exact neighbours, on which to measure an index's recall."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..base import progress
from ..base.arrays import Array, are_held_out, held_out_rows, sample_rows
from ..collection.collection import Collection, Source
from ..search.parameters import SearchParameters
from ..search.pipeline import Search
from ..search.selection import Selection
from ..stores.lists.store import InvertedStore
from .exact import Truth, exact_neighbours, exact_scores

MOST_QUERIES = 5000  # of the user's that are used

_ITEMS, _BLENDS = 750, 200  # queries: enough to measure the recall of a single neighbour to about 0.01
_RESULTS = 20_000  # that the queries for a large k add up to; each then shows recall well by itself
_TRUTH_CHUNK = 1 << 14
_MOST_HIDDEN = 0.15  # of the rows
_COPY_RATIO = 0.3  # a row whose squared distance is below this share of the next one's is a near copy


class Trial:
    """With no `queries` of the user's, items stand in for them, and blends of items for unusual ones.

    Those items and their near copies are hidden from the search, so that they are as hard as new queries.
    """

    def __init__(self, collection: Collection, ks: list[int], queries: Array | None, source: Source) -> None:
        """`queries` is checked float32 (n, d). `source` gives the true vectors, two or more."""
        self._collection = collection
        self._source = source
        live = collection.ids.live_rows()
        rng = np.random.default_rng(collection.layout.seed)
        self.visible = collection.ids.live.copy()  # a bool per row
        self._space = collection.space if queries is not None else collection.space.for_items()
        if queries is None:
            own = _unseen_rows(collection, live, rng)
            blends = source(rng.choice(live, 3 * (len(own) * _BLENDS // _ITEMS)))
            queries = np.vstack([source(own), blends.reshape(-1, 3, collection.layout.d).mean(axis=1)])
            self.is_blend = np.arange(len(queries)) >= len(own)
        else:
            own = None
            queries = sample_rows(queries, MOST_QUERIES, rng)
            self.is_blend = np.zeros(len(queries), bool)

        # Shuffled, so that the first few serve a large k.
        order = rng.permutation(len(queries))
        self.queries = queries[order]
        self.is_blend = self.is_blend[order]
        self.mapped = self._space.apply_to_queries(self.queries)
        deepest = np.ones(len(queries), np.int64)
        for k in sorted(ks):
            deepest[: self._count_for(k)] = k
        scores, places, metric = exact_neighbours(
            self.mapped, self._chunks(live), deepest, collection.layout.metric
        )
        self._truth = Truth(scores, np.where(places < 0, -1, live[places]), metric)
        self._usable = np.ones(len(queries), bool)
        if own is not None:
            self._hide(np.append(own, np.full(len(queries) - len(own), -1))[order])
        self.count = int(np.count_nonzero(self.visible))

    def _count_for(self, k: int) -> int:
        return len(self.queries) if k <= 10 else max(_RESULTS // k, 30)

    def _chunks(self, live: Array) -> Iterator[Array]:
        with progress.bar("Exact neighbours", len(live)) as advance:
            for start in range(0, len(live), _TRUTH_CHUNK):
                rows = live[start : start + _TRUTH_CHUNK]
                yield self._space.apply(self._source(rows))
                advance(len(rows))

    def _hide(self, own: Array) -> None:
        """Hide each query's `own` row, where that is not -1, and the rows that are nearly the same."""
        scores, rows, metric = self._truth
        if metric == "ip":  # only copies score the same
            copies = scores == np.where(rows == own[:, None], scores, np.inf).min(axis=1, keepdims=True)
        else:
            jumps = (scores[:, :-1] < _COPY_RATIO * scores[:, 1:]) & (rows[:, 1:] >= 0)
            jumps[:, np.count_nonzero(rows >= 0, axis=1).min() * 3 // 4 :] = False  # a cluster is no copy
            copies = np.pad(np.logical_or.accumulate(jumps[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))
        copies &= (own >= 0)[:, None] & (rows >= 0)
        # Hiding much would change the index, so some queries may have to go.
        sizes = np.maximum(copies.sum(axis=1), own >= 0)
        budget = _MOST_HIDDEN * self._collection.ntotal
        if sizes[own >= 0][0] > budget:
            copies[:] = False
            sizes = own >= 0
        self._usable = (own < 0) | (sizes.cumsum() <= max(budget, 1))
        self.visible[own[self._usable & (own >= 0)]] = False
        self.visible[rows[copies & self._usable[:, None]]] = False
        shown = (rows >= 0) & self.visible[rows]
        order = np.argsort(~shown, axis=1, kind="stable")
        kept = (
            np.take_along_axis(part, order, 1)
            for part in (np.where(shown, scores, np.inf), np.where(shown, rows, -1))
        )
        self._truth = Truth(next(kept), next(kept), metric)

    def chosen_for(self, k: int) -> Array:
        """The places of the queries that can judge `k` results."""
        places = np.flatnonzero(self._usable[: self._count_for(k)])
        return places[self._truth.rows[places, k - 1] >= 0]

    def recalls(self, chosen: Array, found: Array) -> Array:
        """The recall of each `chosen` query, given the int64 (chosen, k) rows that it found."""
        k = found.shape[1]
        truth = Truth(self._truth.scores[chosen], self._truth.rows[chosen], self._truth.metric)
        recalls = truth.recalls(found, k)
        # Where ties run past all that is known, only the found rows' own scores can tell.
        limits = truth.limits(k)
        for query in np.flatnonzero(
            ((truth.scores <= limits) | (truth.rows < 0)).all(axis=1) & (recalls < 1)
        ):
            vectors = self._space.apply(self._source(found[query]))
            scores = exact_scores(self.mapped[chosen[query], None], vectors[None], truth.metric)
            recalls[query] = np.mean(scores <= limits[query] + 1e-12 * np.abs(limits[query]))
        return recalls

    def rounding_loss(self, chosen: Array, k: int) -> float:
        """The share of these queries' neighbours that the rerank store misorders; 0 if there is none."""
        if self._collection.vectors is None or not len(chosen):
            return 0.0
        candidates = self._truth.rows[chosen, : k + k // 4 + 10]
        candidates = candidates[:, (candidates >= 0).all(axis=0)]
        found = self._collection.exhaustive().best(self.mapped[chosen], candidates, k)[1]
        return 1 - float(self.recalls(chosen, found).mean())

    @cached_property
    def _searched(self) -> tuple[Collection, Selection | None]:
        """The collection without the hidden rows."""
        collection = replace(self._collection, space=self._space)
        if self.count == collection.ntotal:
            return collection, None
        if collection.store is None or collection.store.nlist:
            return collection, Selection(mask=self.visible)
        # A filter would change how a Hamming store searches.
        store = collection.store.emptied()
        store.append(collection.store.codes(np.arange(len(self.visible))))
        store.remove(np.flatnonzero(~self.visible))
        ids = collection.ids.copy()
        ids.prepare_removal()
        ids.remove(np.flatnonzero(ids.live & ~self.visible))
        return replace(collection, store=store, ids=ids), None

    def measure(self, parameters: SearchParameters, k: int, changed: Collection | None = None) -> Array:
        """The recalls of the usual queries under these settings, and any `changed` calibration."""
        collection, selection = self._searched
        if changed is not None:
            collection = replace(collection, calibration=changed.calibration)
        k = min(k, self.count)
        chosen = self.chosen_for(k)
        chosen = chosen[~self.is_blend[chosen]]
        if not len(chosen):
            return np.ones(1)
        return self.recalls(
            chosen, Search(collection, parameters, selection).nearest(self.queries[chosen], k)[1]
        )


def _unseen_rows(collection: Collection, live: Array, rng: np.random.Generator) -> Array:
    """Rows that clustering left out, if it was given the rows that the index holds."""
    store = collection.store
    if isinstance(store, InvertedStore) and store.quantizer.was_split:
        unseen = np.flatnonzero(are_held_out(collection.ids.ids_of(live)))
    else:
        unseen = held_out_rows(len(live))
    return live[sample_rows(unseen if len(unseen) else np.arange(len(live)), _ITEMS, rng)]
