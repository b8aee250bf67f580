"""An index as the latest answers show it, from which candidate questions are drawn."""

import numpy as np

from ..base.arrays import Array, sample_rows
from ..collection.collection import Collection, Source
from ..encoder.pairs.blends import FOR_WHOLE_KINDS
from ..encoder.pairs.from_groups import find_groups
from ..encoder.pairs.from_pairs import blended, chances_of, form_from_pairs
from ..encoder.pairs.linear_map import Basis, unit_rows
from ..operations.graph import neighbours_of
from ..operations.refinement.items import vectors_of
from ..search.parameters import SearchParameters
from ..search.pipeline import Search
from .pool import GroupQuestions, Questions, random_pairs, unasked
from .strategies import Candidates

_POOL = 1000
_FIRST_RESULTS = 10
_MOST_COMPARED = 2000  # earlier pairs that a strategy sees


class View:
    """Learns from every answer, with no guard: its model only chooses questions."""

    def __init__(
        self, collection: Collection, source: Source, basis: Basis, use_groups: bool, rng: np.random.Generator
    ) -> None:
        self._items = collection
        self._source = source
        self._basis = basis
        self._rng = rng
        self._ids = collection.ids.ids_of(collection.ids.live_rows())
        self._labelled, self._similar, _ = collection.supervision.labels()
        vectors, edges = vectors_of(collection, source, self._labelled)
        points = basis.coordinates(vectors)
        self._gaps = points[edges[:, 0]] - points[edges[:, 1]]
        self._questions = None
        if use_groups:
            groups, self._sketch = find_groups(basis, points, edges, self._similar)
            if len(groups.sizes) > 1:
                embeddings = unit_rows(points @ self._sketch)
                self._questions = GroupQuestions(groups, np.unique(self._labelled), embeddings, rng)
        if self._questions is None:
            form = form_from_pairs(basis, self._gaps, self._similar)
            self._sketch = basis.sketch(blended(form, len(edges), FOR_WHOLE_KINDS))
        self._compared = unit_rows(points @ self._sketch)[sample_rows(edges, _MOST_COMPARED, rng).T]

    def _sketched(self, ids: Array) -> Array:
        """(*ids.shape, k)."""
        vectors, places = vectors_of(self._items, self._source, ids)
        return (self._basis.coordinates(vectors) @ self._sketch)[places]

    def _embed(self, ids: Array) -> Array:
        return unit_rows(self._sketched(ids))

    def _result_for(self, ids: Array) -> Array:
        """For each id, one of the first results of a search for that item, at random."""
        table = self._items.ids
        rows = table.newest_rows(ids)
        found = neighbours_of(Search(self._items, SearchParameters()), self._source, rows, _FIRST_RESULTS)[1]
        ranks = self._rng.integers(np.maximum(np.count_nonzero(found >= 0, axis=1), 1))
        chosen = found[np.arange(len(rows)), ranks]
        return table.ids_of(np.where(chosen < 0, rows, chosen))

    def candidates(self, asked: Array, count: int) -> Candidates:
        """A pool for `count` questions that are not in `asked`."""
        if self._questions is None:
            pool = self._without_groups(asked, _POOL)
        else:
            pool = self._about_groups(self._questions, asked, count)
            if len(pool.pairs) < count:
                pool = Questions.joined(pool, self._without_groups(np.r_[asked, pool.pairs], count))
        return Candidates(*pool, self._embed(pool.pairs.T), self._compared, self._rng)

    def _without_groups(self, asked: Array, count: int) -> Questions:
        """Half are searches' results. The others are random pairs, which show what the searches miss."""
        queries = self._rng.choice(self._ids, count // 2)
        pairs = np.c_[queries, self._result_for(queries)]
        pairs = pairs[unasked(pairs, asked)]
        pairs = np.r_[pairs, random_pairs(self._ids, np.r_[asked, pairs], count - len(pairs), self._rng)]
        squares = np.square(np.subtract(*self._sketched(pairs.T))).sum(axis=1)
        labelled_squares = np.square(self._gaps @ self._sketch).sum(axis=1)
        return Questions(pairs, chances_of(squares, labelled_squares, self._similar))

    def _about_groups(self, ask: GroupQuestions, asked: Array, count: int) -> Questions:
        newcomers = ask.newcomers(self._ids, self._result_for, self._embed, count)
        pool = Questions.joined(ask.merges(), newcomers, ask.follow_ups(), ask.founders())
        pool = pool.take(unasked(pool.pairs, asked))
        # An item with an open or skipped question would only be asked the same thing again.
        waiting = asked[unasked(asked, self._labelled), 0]
        return pool.take(sample_rows(np.flatnonzero(~np.isin(pool.pairs[:, 0], waiting)), _POOL, self._rng))
