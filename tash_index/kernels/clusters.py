"""The steps of clustering that touch every row."""

import numpy as np

from ..base.arrays import Array
from .norms import dot
from .simd.compiler import kernel, subroutine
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


@subroutine
def _subtract(a: Array, b: Array, out: Array) -> None:
    for j in range(len(out)):
        out[j] = a[j] - b[j]


@kernel
def choose_further(
    x: Array, centre: Array, centred: Array, weight: float, candidates: Array, lists: Array
) -> None:
    """Fill int32 (n, copies) `lists` for (n, d) `x` from its int32 (n, m) `candidates`, the nearest first.

    A query misses a row's list when it lies along the row's residual r there. So, as in SOAR (Sun and
    others, 2023), each further residual r' minimises |r'|² + weight · Σ (r'·r)² / |r|² over those before it.
    """
    count = candidates.shape[1]
    residual_space = scratch((count + 1, x.shape[1]), np.float32)
    loss_space = scratch(count, np.float64)
    for i in range(len(x)):
        residuals = span(residual_space)
        losses = span(loss_space)
        own = span(candidates)[i]
        _subtract(span(x)[i], span(centre), residuals[count])
        for candidate in range(count):
            _subtract(residuals[count], span(centred)[own[candidate]], residuals[candidate])
            losses[candidate] = dot(residuals[candidate], residuals[candidate])
        chosen = 0
        span(lists)[i, 0] = own[chosen]
        for copy in range(1, lists.shape[1]):
            last = residuals[chosen]
            per_square = weight / (np.float64(dot(last, last)) + 1e-60)
            losses[chosen] = np.inf
            for candidate in range(count):
                along = np.float64(dot(residuals[candidate], last))
                losses[candidate] += along * along * per_square
            for candidate in range(count):
                chosen = candidate if losses[candidate] < losses[chosen] else chosen
            span(lists)[i, copy] = own[chosen]
    keep_alive(residual_space, loss_space)
