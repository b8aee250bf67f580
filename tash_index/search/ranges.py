"""Range search, as nearest-neighbour searches of growing depth."""

import numpy as np

from ..base.arrays import Array
from .pipeline import Search
from .shrinkage import allowances

_FIRST_K = 32
_CANDIDATES_PER_TASK = 1 << 21
_LEAST_GROWTH, _MOST_GROWTH = 2, 32  # of k, from one try to the next


def within(search: Search, x: Array, bound: np.float32) -> tuple[Array, Array, Array]:
    """uint64 limits, scores and rows of all that are likely to score below `bound`, best first by query."""
    owners = [np.empty(0, np.int64)]
    scores = [np.empty(0, np.float32)]
    rows = [np.empty(0, np.int64)]
    cuts = np.full(len(x), bound)
    first = min(_FIRST_K, search.available)
    depths = np.full(len(x), first)  # the k to try next; 0 when done
    while depths.any():
        k = int(depths[depths > 0].min())
        waiting = np.flatnonzero(depths == k)
        step = max(_CANDIDATES_PER_TASK // k, 1)
        for start in range(0, len(waiting), step):
            group = waiting[start : start + step]
            found_scores, found_rows = search.nearest(x[group], k)
            if k == first:
                cuts[group] += allowances(search.collection, x[group], found_scores, found_rows[:, 0], bound)
            inside = (found_scores < cuts[group, None]) & (found_rows >= 0)
            depths[group] = 0
            if k < search.available and (more := inside[:, -1].copy()).any():
                deeper = _next_depths(found_scores[more], cuts[group[more]])
                depths[group[more]] = np.minimum(deeper, search.available)
                inside[more] = False
            owners.append(np.repeat(group, inside.sum(axis=1)))
            scores.append(found_scores[inside])
            rows.append(found_rows[inside])
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    limits = np.append(0, np.bincount(owner, minlength=len(x)).cumsum()).astype(np.uint64)
    # A row that only its allowance let in is reported at the very edge.
    reported = np.minimum(np.concatenate(scores)[order], np.nextafter(bound, -np.inf, dtype=np.float32))
    return limits, reported, np.concatenate(rows)[order]


def _next_depths(scores: Array, cuts: Array) -> Array:
    """int64 (n,): a k that should pass the `cuts`, for queries whose (n, k) ascending `scores` fall short.

    The count of rows is taken to go on growing fourfold for each such step as that from rank k / 4 to k.
    """
    k = scores.shape[1]
    last = scores[:, -1].astype(np.float64)
    with np.errstate(divide="ignore", over="ignore"):
        doublings = 2 * (cuts - last) / (last - scores[:, k // 4])
    # Powers of two, so that queries share a k.
    return k << np.clip(np.ceil(doublings), np.log2(_LEAST_GROWTH), np.log2(_MOST_GROWTH)).astype(np.int64)
