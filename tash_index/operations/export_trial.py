"""Choosing an export's fixed counts, by searching it and the index for a sample of the items."""

from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array, sample_rows
from ..collection.collection import Collection
from ..search.parameters import SearchParameters
from ..search.pipeline import Search
from .export_lists import list_numbers

_QUERIES = 600  # which measure a recall of 0.95 to about 0.004
_K = 11  # an item finds itself, and ten neighbours
_RIVALS = 3 * _K  # the rows that rounding could move into the first k
_TOLERANCE = 0.002  # of recall: any closer, and rounding alone would call for every list
_MOST_NPROBE = 4096
_LEAST_K_FACTOR = 8  # so that a search with a smaller k still has a fair shortlist
_MOST_K_FACTOR = 64
_NEVER = np.iinfo(np.int64).max


class Trial:
    """The neighbours are those of the index's most thorough search. The goal is its usual share of them."""

    def __init__(self, collection: Collection, settings: SearchParameters) -> None:
        self._collection = collection
        self._least_k_factor = settings.k_factor or _LEAST_K_FACTOR
        self._live = collection.ids.live_rows()
        x = collection.reconstruct(sample_rows(self._live, _QUERIES, np.random.default_rng(0)))
        self._queries = collection.space.apply_to_queries(x)
        thorough = SearchParameters(nprobe=checks.MAX_NLIST, k_factor=_MOST_K_FACTOR / 3)
        scores, self._rivals = Search(collection, thorough).nearest(x, _RIVALS)
        self._neighbours = self._rivals[:, :_K]  # int64 (queries, k), as the masks below
        self._wanted = scores[:, :_K] < scores[:, _K, None]  # padding and ties at the cut are left out
        found = _ranks(self._neighbours, Search(collection, settings).nearest(x, _K)[1]) < _K
        self._goal = np.count_nonzero(self._wanted & found) - _TOLERANCE * np.count_nonzero(self._wanted)

    def adopts(self, fine: Any) -> bool:
        """Whether a trained flat index rounds finely enough. If so, what it loses is counted from now on."""
        kept = np.zeros_like(self._wanted)
        space = self._collection.space
        for at in np.flatnonzero(self._wanted.any(axis=1)):
            rows = self._rivals[at][self._rivals[at] >= 0]
            vectors = fine.sa_decode(fine.sa_encode(space.apply(self._collection.reconstruct(rows))))
            if not np.isfinite(vectors).all():  # past float16's range
                return False
            query = self._queries[at]
            scores = np.square(vectors - query).sum(axis=1) if space.metric == "l2" else -vectors @ query
            kept[at] = np.isin(self._neighbours[at], rows[np.argsort(scores, kind="stable")[:_K]])
        if np.count_nonzero(self._wanted & kept) < self._goal:
            return False
        self._wanted &= kept
        return True

    def needed_nprobe(self, transform: Any, lists: Any, least: int) -> int:
        """For the IVF index `lists`, which takes vectors through `transform`."""
        if not self._wanted.any():
            return min(least, lists.nlist)
        most = min(lists.nlist, _MOST_NPROBE)
        probes = lists.quantizer.search(transform.apply(self._queries), most)[1]
        numbers = np.zeros_like(self._neighbours)
        numbers[self._wanted] = list_numbers(self._collection, self._neighbours[self._wanted])
        goal = self._goal
        if self._collection.vectors is not None:  # the shortlist will miss some too
            goal += (np.count_nonzero(self._wanted) - goal) / 4
        return min(max(self._depth(_ranks(numbers, probes), goal, most), least), lists.nlist)

    def needed_k_factor(self, base: Any) -> float:
        """For a `base` index that knows the items by their positions, and has its `nprobe`."""
        if not self._wanted.any():
            return self._least_k_factor
        most = _K * _MOST_K_FACTOR
        ranks = _ranks(np.searchsorted(self._live, self._neighbours), base.search(self._queries, most)[1])
        return max(np.ceil(self._depth(ranks, self._goal, most) / _K), self._least_k_factor)

    def _depth(self, ranks: Array, goal: float, most: int) -> int:
        """How far down a ranking one must go to meet `goal` of the wanted neighbours."""
        ordered = np.sort(ranks[self._wanted])
        return min(int(ordered[np.clip(int(np.ceil(goal)), 1, len(ordered)) - 1]) + 1, most)


def _ranks(wanted: Array, found: Array) -> Array:
    """int64 (n, k): where each of `wanted` stands in its row of the (n, m) `found`, or `_NEVER`."""
    matches = wanted[:, :, None] == found[:, None, :]
    return np.where(matches.any(axis=2), matches.argmax(axis=2), _NEVER)
