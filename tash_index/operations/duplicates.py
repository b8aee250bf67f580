"""Groups of near-duplicates: the connected components of the pairs of rows that score within a bound.

Listing every such pair would take time in the square of a group's size. So each row is linked only to its
few nearest. A pair can then be missing only between two *crowded* rows, whose few nearest were all within
the bound, and `_join_crowded` looks for those.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy

from ..base.arrays import Array, sample_rows
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, Collection
from ..search.parameters import SearchParameters
from ..search.pipeline import Search
from ..search.selection import Selection
from .graph import neighbours_of

_LINKS_PER_ROW = 10  # most groups are smaller, and so need no second look
_SAMPLE_ROWS = 500  # enough for a median
_UNRELATED_RANK = 50  # a typical row's neighbour this far down is no copy of it
_SHARE_OF_UNRELATED = 1 / 25  # of the squared distance, so a fifth of the distance
_UNIT_TOLERANCE = 0.02  # of a squared length; sq8's rounding stays well inside it


class Links(NamedTuple):
    pairs: Array  # int64 (m, 2): rows that score within the bound
    crowded: Array  # int64 (c,): rows that may be in more pairs than these


class Duplicates:
    """The steps of one job on a collection that must not change meanwhile. Bounds are scores."""

    def __init__(self, collection: Collection, settings: SearchParameters) -> None:
        if collection.vectors is None:
            raise ValueError(
                "this index holds only codes, which cannot tell a near-duplicate from a neighbour: "
                "build it with a rerank store"
            )
        self._collection = collection
        self._vectors = collection.vectors
        self._settings = settings

    def usual_bound(self) -> float:
        """A bound far nearer than the typical row is to its unrelated neighbours."""
        collection = self._collection
        identical = 0.0 if collection.layout.metric == "l2" else -1.0
        if collection.ntotal < 2:
            return identical
        rows = sample_rows(collection.ids.live_rows(), _SAMPLE_ROWS, np.random.default_rng(0))
        rank = min(_UNRELATED_RANK, collection.ntotal - 1)
        scores = neighbours_of(Search(collection, self._settings), collection.reconstruct, rows, rank)[0]
        unrelated = float(np.median(scores[:, -1]))
        return identical + _SHARE_OF_UNRELATED * max(unrelated - identical, 0)

    def links(self, rows: Array, bound: float, k: int = _LINKS_PER_ROW, among: Array | None = None) -> Links:
        """From each of `rows` to those of its `k` nearest, `among` these ascending rows, within `bound`."""
        collection = self._collection
        limits = np.maximum(map_rows(self._own_scores, rows, CHUNK), bound)
        search = Search(collection, self._settings, None if among is None else Selection(among))
        scores, found = neighbours_of(search, collection.reconstruct, rows, k)
        close = (scores <= limits[:, None]) & (found >= 0)
        pairs = np.column_stack([np.repeat(rows, close.sum(axis=1)), found[close]])
        return Links(pairs, rows[close[:, -1]])

    def _own_scores(self, rows: Array) -> Array:
        """float64 (n,): what an exact copy of each row scores. Rounding can put that past a tight bound."""
        collection = self._collection
        x = collection.reconstruct(rows)
        scores = collection.exhaustive().best(collection.space.apply(x), rows[:, None], 1)[0][:, 0]
        scores = collection.space.for_items().reported(scores)
        has_direction = x.any(axis=1)  # a zero vector is as similar to any row as to itself
        if collection.layout.metric == "ip" and (np.abs(scores[has_direction] + 1) > _UNIT_TOLERANCE).any():
            raise ValueError(
                "inner products find near-duplicates only among vectors of length 1: "
                "build the index with the metric l2 or cosine"
            )
        return np.where(has_direction, scores.astype(np.float64), -np.inf)

    def first_rows(self, all_links: Iterable[Links], bound: float) -> Array:
        """int64 (rows,): the first row of each row's group, given the `links` of all live rows."""
        pairs, crowded = zip(*all_links, strict=True)
        groups = _components(self._collection.ids.rows, np.concatenate(pairs))
        groups = self._join_crowded(groups, np.concatenate(crowded), bound)
        return np.unique(groups, return_index=True)[1][groups]

    def _join_crowded(self, groups: Array, crowded: Array, bound: float) -> Array:
        """Join the groups that have a close pair of crowded rows between them, as in Borůvka's algorithm.

        Any two groups differ in some bit of their numbers. So for each bit, the rows on one side look for
        their nearest on the other, and a round that finds nothing is the last.
        """
        while True:
            numbers = np.unique(groups[crowded], return_inverse=True)[1]
            found = [np.empty((0, 2), np.int64)]
            for bit in range(int(numbers.max(initial=0)).bit_length()):
                is_set = (numbers >> bit) & 1 == 1
                found.append(self.links(crowded[is_set], bound, 1, crowded[~is_set]).pairs)
            pairs = np.concatenate(found)
            if not len(pairs):
                return groups
            groups = _components(int(groups.max()) + 1, groups[pairs])[groups]


def _components(nodes: int, pairs: Array) -> Array:
    """(nodes,): the number, from 0, of each node's connected component."""
    graph = scipy.sparse.coo_array(
        (np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(nodes, nodes)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
