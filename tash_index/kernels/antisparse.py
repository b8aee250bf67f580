"""The iterations of the ℓ∞ solver; `encoder/antisparse.py` derives them.

Rows of `state` are as wide as the panels of `outer`, and their padding stays zero.
"""

from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from .matmul import PANEL, TILE, accumulate, multiply
from .simd.compiler import inline, kernel
from .simd.vector import at_most, count_bits, load, maximum, minimum, splat, store, sum_lanes

ROWS_PER_TILE = 4 * TILE
_MOST_NEWTON_STEPS = 32


@inline
def clip_level(state: Array, row: int, excess: float, guess: float) -> np.float32:
    """The t >= 0 at which the sum of max(|state[row]| - t, 0) is `excess`, by Newton's method."""
    width = state.shape[1]
    level, previous = np.float32(guess), -1
    for _ in range(_MOST_NEWTON_STEPS):
        above, count = splat(np.float32(0), PANEL), width
        for offset in range(row * width, (row + 1) * width, PANEL):
            values = load(state, offset, PANEL)
            sizes = maximum(values, values * np.float32(-1))
            above += maximum(sizes - level, np.float32(0))
            count -= count_bits(at_most(sizes, level))
        if count == previous:  # the sum is linear between two equal counts, so the last step was exact
            break
        previous = count
        step = (sum_lanes(above) - np.float32(excess)) / np.float32(count)
        level = max(level + step, np.float32(0)) if count else np.float32(0)
    return level


class Splitting(NamedTuple):
    """A step adds `(reflected @ inner - z) @ outer` or, if `fused`, `z @ inner + reflected @ outer`."""

    inner: Array  # packed
    outer: Array  # packed
    fused: bool
    excess: float
    relaxation: float


@kernel
def iterate(
    method: Splitting,
    targets: Array,
    steps: int,
    clip: bool,
    state: Array,
    levels: Array,
    reflected: Array,
    between: Array,
) -> None:
    """Advance each row of `state` by `steps`. With `clip`, leave the level at which to clip it in `levels`.

    `reflected` and `between` are room for `ROWS_PER_TILE` rows, as wide as `outer` and `inner`.
    """
    inner, outer, width = method.inner, method.outer, state.shape[1]
    first: Any = np.int64(0)  # a literal would compile `accumulate` again
    for top in range(0, len(state), ROWS_PER_TILE):
        tile, rows = state[top : top + ROWS_PER_TILE], min(ROWS_PER_TILE, len(state) - top)
        if method.fused:
            multiply(targets[top : top + rows], inner, between, rows)
        for step in range(steps + clip):
            for row in range(rows):
                levels[top + row] = clip_level(tile, row, method.excess, levels[top + row])
            if step == steps:
                break
            for row in range(rows):
                level = levels[top + row]
                for offset in range(row * width, (row + 1) * width, PANEL):
                    values = load(tile, offset, PANEL)
                    clipped = maximum(minimum(values, level), -level)
                    store(reflected, offset, clipped + clipped - values)
                    values += (clipped - values) * np.float32(method.relaxation)
                    store(tile, offset, values + load(between, offset, PANEL) if method.fused else values)
            if not method.fused:
                for row in range(rows):
                    for column in range(targets.shape[1]):
                        between[row, column] = -targets[top + row, column]
                accumulate(reflected, inner, between, rows, first, len(inner) - 1, range(inner.shape[1]))
            source = reflected if method.fused else between
            accumulate(source, outer, tile, rows, first, len(outer) - 1, range(outer.shape[1]))
