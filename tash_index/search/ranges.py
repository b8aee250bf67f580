"""Range search, as nearest-neighbour searches of growing depth."""

import numpy as np

from ..base.arrays import Array
from .pipeline import Search

CANDIDATES_PER_TASK = 1 << 21
FIRST_RANGE_K, RANGE_SAMPLE = 32, 4096


def within(search: Search, x: Array, bound: np.float32) -> tuple[Array, Array, Array]:
    """uint64 limits, scores and rows of all that score below `bound`, best first for each query."""
    owners, scores, rows = [np.empty(0, np.int64)], [np.empty(0, np.float32)], [np.empty(0, np.int64)]
    depths = np.full(len(x), min(FIRST_RANGE_K, search.available))  # the k to try next; 0 when done
    while depths.any():
        waiting = np.flatnonzero(depths == (k := int(depths[depths > 0].min())))
        step = max(CANDIDATES_PER_TASK // max(k, RANGE_SAMPLE), 1)
        for group in (waiting[at : at + step] for at in range(0, len(waiting), step)):
            found_scores, found_rows = search.nearest(x[group], k)
            inside = (found_scores < bound) & (found_rows >= 0)
            more = inside[:, -1] & (k < search.available)
            inside[more], depths[group] = False, 0
            owners.append(np.repeat(group, inside.sum(axis=1)))
            scores.append(found_scores[inside])
            rows.append(found_rows[inside])
            if more.any():
                depths[group[more]] = np.minimum(4 * k, search.available)
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    limits = np.append(0, np.bincount(owner, minlength=len(x)).cumsum()).astype(np.uint64)
    return limits, np.concatenate(scores)[order], np.concatenate(rows)[order]
