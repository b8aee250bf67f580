"""Learning a map for queries from the results that were clicked."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from ...base.arrays import Array, sample_rows
from ...base.parallel import map_rows
from ...collection.collection import CHUNK, Collection, Source
from ...encoder.pairs.from_clicks import RIVALS, Clicks, query_maps
from ...encoder.space import QueryMap
from ...search.parameters import SearchParameters
from ...search.pipeline import Search
from .report import RefineReport
from .scores import RANKS, SAMPLE_QUERIES, matching_scale

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.3, 3000  # of the new queries
_MOST_QUERIES = 100_000  # about as many as the longest descent draws; more are sampled
_MARGIN = 2.0  # standard errors, which clicks at random seldom reach


def learn_query_map(collection: Collection, source: Source) -> tuple[QueryMap | None, RefineReport]:
    """A map that beats the collection's own on held-out queries, if there is one."""
    log = collection.supervision.clicks
    pairs, is_clicked, batches = log.labels()
    is_new = batches > log.learned
    report = RefineReport(len(pairs), int(is_new.sum()))
    answered = np.unique(pairs[is_clicked, 0])
    unseen = np.setdiff1d(answered, pairs[~is_new, 0])
    count = min(int(_HELD_OUT_SHARE * len(unseen)), _MOST_HELD_OUT)
    if not count:
        return None, replace(report, reason="too few new queries led to a click")
    held_out = sample_rows(unseen, count, np.random.default_rng(collection.layout.seed))

    # The held-out queries tell when to stop. Their clicks' ranks do so more steadily than the first results.
    lessons = _Lessons(collection, source)
    stages = 0
    best = np.zeros(len(held_out))
    for query_map in lessons.maps(np.setdiff1d(answered, held_out)):
        reciprocals = lessons.reciprocal_ranks(held_out, query_map)
        if reciprocals.sum() < best.sum():
            break
        best = reciprocals
        stages += 1
    before = lessons.reciprocal_ranks(held_out, collection.space.query_map)
    hits_before, hits_after = np.floor([before, best])  # 1 where the first result was clicked
    report = report.decided(hits_before, hits_after, len(held_out), _MARGIN, "clicked")
    if report.kept_old_model:
        return None, report
    from_all = next(islice(lessons.maps(answered), stages - 1, None))
    return _on_scale(from_all, collection, collection), report


def carried_over(old: Collection, new: Collection) -> QueryMap | None:
    """The query map of `old`, for the items' space in `new`. It moves the user's vectors as it did."""
    if (query_map := old.space.query_map) is None:
        return None
    # A point g of the old space is g @ turn + offset in the new one.
    assert new.space.matrix is not None
    turn: Array = new.space.matrix.astype(np.float64)
    offset = (old.space.origin - new.space.origin) @ turn
    if old.space.matrix is not None:
        turn = np.linalg.solve(old.space.matrix, turn)
    queries = sample_rows(old.supervision.clicks.queries, SAMPLE_QUERIES, np.random.default_rng(0))
    if new.layout.metric == "cosine" and len(queries):  # the shift is for queries of unit length
        turn /= np.linalg.norm(old.space.apply(queries) @ turn, axis=1).mean() or 1
    matrix = np.linalg.solve(turn, query_map.matrix @ turn)
    shift = query_map.shift @ turn + offset - offset @ matrix
    return _on_scale(QueryMap(matrix.astype(np.float32), shift.astype(np.float32)), new, old)


class _Lessons:
    """A collection's clicks. Queries are named by their rows in its log, in ascending order."""

    def __init__(self, collection: Collection, source: Source) -> None:
        self._collection = collection
        self._source = source
        self._queries = collection.supervision.clicks.queries
        pairs, is_clicked, _ = collection.supervision.clicks.labels()
        pairs = np.c_[pairs[:, 0], collection.ids.newest_rows(np.ascontiguousarray(pairs[:, 1]))]
        self._clicked = pairs[is_clicked]
        self._passed = pairs[~is_clicked]

    def _results(self, queries: Array, query_map: QueryMap | None) -> tuple[Array, Array]:
        k = min(RIVALS, self._collection.ntotal)
        return _search(self._collection, query_map, self._queries[queries], k)

    def maps(self, queries: Array) -> Iterator[QueryMap]:
        space = self._collection.space
        rng = np.random.default_rng(self._collection.layout.seed)
        queries = sample_rows(queries, _MOST_QUERIES, rng)
        points = map_rows(space.apply, self._queries[queries], CHUNK)
        return query_maps(
            Clicks(points, _among(queries, self._clicked), _among(queries, self._passed)),
            space.metric,
            lambda rows: space.apply(self._source(rows)),
            lambda query_map: self._results(queries, query_map),
            rng,
        )

    def reciprocal_ranks(self, queries: Array, query_map: QueryMap | None) -> Array:
        """(n,): one over the rank of each query's first clicked result, or 0 if that is far down."""
        found = self._results(queries, query_map)[1]
        owners, rows = _among(queries, self._clicked).T
        click, rank = np.nonzero(found[owners] == rows[:, None])
        reciprocals = np.zeros(len(queries))
        np.maximum.at(reciprocals, owners[click], 1 / (rank + 1))
        return reciprocals


def _search(collection: Collection, query_map: QueryMap | None, x: Array, k: int) -> tuple[Array, Array]:
    collection = replace(collection, space=collection.space.with_query_map(query_map))
    return Search(collection, SearchParameters()).nearest(x, k)


def _on_scale(query_map: QueryMap, new: Collection, old: Collection) -> QueryMap:
    """A map without a scale, made to score the logged queries in `new` as they score in `old`."""
    queries = sample_rows(old.supervision.clicks.queries, SAMPLE_QUERIES, np.random.default_rng(0))
    if not len(queries):  # their items are gone, but the map stays
        return query_map._replace(scale=new.space.scale)
    before = _search(old, old.space.query_map, queries, RANKS[-1])[0]
    after = _search(new, query_map, queries, RANKS[-1])[0]
    return query_map._replace(scale=matching_scale(before, after, new.layout.metric))


def _among(queries: Array, pairs: Array) -> Array:
    """The pairs of these ascending queries, each starting with its query's place among them."""
    pairs = pairs[np.isin(pairs[:, 0], queries)]
    return np.c_[np.searchsorted(queries, pairs[:, 0]), pairs[:, 1]]
