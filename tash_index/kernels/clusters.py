"""The steps of clustering that touch every row."""

import numpy as np

from ..base.arrays import Array
from .norms import dot
from .simd.compiler import kernel
from .simd.scratch import scratch
from .simd.spans import keep_alive, span


@kernel
def add_by_list(x: Array, rows: Array, lists: Array, origin: Array, totals: Array) -> None:
    """Add (m,) `rows` of float32 (n, d) `x`, less `origin`, to the float64 `totals` of their `lists`."""
    for i in range(len(rows)):
        row = span(x)[rows[i]]
        total = span(totals)[lists[i]]
        for j in range(len(row)):
            total[j] += row[j] - span(origin)[j]


@kernel
def choose_second(x: Array, centre: Array, centred: Array, weight: float, lists: Array) -> None:
    """Move to column 1 of int32 (n, candidates) `lists` the best second list for each row of (n, d) `x`.

    A query misses a row's first list when it lies along the row's residual r there. So, as in SOAR (Sun
    and others, 2023), the second residual r' minimises |r'|² + weight · (r'·r)² / |r|².
    """
    residuals = scratch((3, x.shape[1]), np.float32)
    for i in range(len(x)):
        row = span(residuals)[0]
        first = span(residuals)[1]
        second = span(residuals)[2]
        candidates = span(lists)[i]
        for j in range(len(row)):
            row[j] = span(x)[i, j] - span(centre)[j]
        for j in range(len(row)):
            first[j] = row[j] - span(centred)[candidates[0], j]
        per_square = weight / (np.float64(dot(first, first)) + 1e-60)
        least = np.inf
        chosen = candidates[1]
        for candidate in range(1, len(candidates)):
            centroid = span(centred)[candidates[candidate]]
            for j in range(len(row)):
                second[j] = row[j] - centroid[j]
            along = np.float64(dot(second, first))
            loss = dot(second, second) + along * along * per_square
            chosen = candidates[candidate] if loss < least else chosen
            least = loss if loss < least else least
        candidates[1] = chosen
    keep_alive(residuals)
