"""An index as the latest answers show it, from which candidate questions are drawn."""

import numpy as np

from ..base.arrays import Array, sample_rows
from ..collection.collection import Collection, Source
from ..encoder.pairs.groups import Groups
from ..encoder.pairs.linear_map import Items, PairModel, Weights
from ..operations.refinement import items_of
from .pool import POOL, GroupQuestions, random_pairs, unasked
from .strategies import Candidates

_MOST_COMPARED = 4000  # earlier pairs that a strategy sees
_ROUGH_START = 500  # labels from which a new learner makes its first guess


class View:
    """Learns from every answer, with no guard: its model only chooses questions."""

    def __init__(
        self,
        collection: Collection,
        source: Source,
        model: PairModel,
        start: Weights | None,
        rng: np.random.Generator,
    ) -> None:
        self._table, self._source, self._model, self._rng = collection.ids, source, model, rng
        self._ids = self._table.ids_of(self._table.live_rows())
        self._labelled, similar, _ = collection.supervision.labels()
        items, edges = self._items(self._labelled)
        start = start or model.learn(items, edges[:_ROUGH_START], similar[:_ROUGH_START], model.identity)
        self.weights = model.learn(items, edges, similar, start)
        points = model.embed(items, self.weights)
        self._groups, self._compared = (
            Groups(points, edges, similar),
            points[sample_rows(edges, _MOST_COMPARED, rng).T],
        )
        self._questions = GroupQuestions(self._groups, np.unique(self._labelled), points, rng)

    def _items(self, ids: Array) -> tuple[Items, Array]:
        return items_of(self._model, self._table, self._source, ids)

    def _embed(self, ids: Array) -> Array:
        items, places = self._items(ids)
        return self._model.embed(items, self.weights)[places]

    def candidates(self, asked: Array, count: int, use_groups: bool) -> Candidates:
        """A pool for `count` questions that are not in `asked`."""
        pairs, chances = np.empty((0, 2), np.int64), np.empty(0)
        if use_groups and len(self._groups.sizes) > 1:
            pairs, chances = self._about_groups(asked, count)
        spare = random_pairs(self._ids, np.r_[asked, pairs], count if len(pairs) else POOL, self._rng)
        pairs = np.r_[pairs, spare]
        items, edges = self._items(pairs)
        chances = np.r_[chances, self._model.probability(items, edges[len(chances) :], self.weights)]
        return Candidates(
            pairs, chances, self._model.embed(items, self.weights)[edges.T], self._compared, self._rng
        )

    def _about_groups(self, asked: Array, count: int) -> tuple[Array, Array]:
        ask = self._questions
        kinds = ask.merges(), ask.newcomers(self._ids, self._embed, count), ask.follow_ups(), ask.founders()
        pairs, chances = (np.concatenate(parts) for parts in zip(*kinds, strict=True))
        kept = unasked(pairs, asked)
        # An item with an open or skipped question would only be asked the same thing again.
        waiting = asked[unasked(asked, self._labelled), 0]
        kept = sample_rows(kept[~np.isin(pairs[kept, 0], waiting)], POOL, self._rng)
        return pairs[kept], chances[kept]
