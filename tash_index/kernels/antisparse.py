"""The iterations of the ℓ∞ solver; `encoder/antisparse.py` derives them.

Rows of `state` are as wide as the panels of `correct`, and their padding stays zero.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from .compiler import inline, kernel
from .matmul import PANEL, TILE, accumulate
from .vector import at_most, count_bits, load, maximum, minimum, splat, store, sum_lanes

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


@kernel
def iterate(
    targets: Array,
    decode: Array,
    correct: Array,
    excess: float,
    relaxation: float,
    steps: int,
    clip: bool,
    state: Array,
    levels: Array,
    reflected: Array,
    errors: Array,
) -> None:
    """Advance each row of `state` by `steps`. With `clip`, leave the level at which to clip it in `levels`.

    `reflected` and `errors` are room for `ROWS_PER_TILE` rows, as wide as `correct` and `decode`.
    """
    width, dim = state.shape[1], targets.shape[1]
    first: Any = np.int64(0)  # a literal would compile `accumulate` again
    for top in range(0, len(state), ROWS_PER_TILE):
        tile = state[top : top + ROWS_PER_TILE]
        for step in range(steps + clip):
            for row in range(len(tile)):
                levels[top + row] = clip_level(tile, row, excess, levels[top + row])
            if step == steps:
                break
            for row in range(len(tile)):
                level = levels[top + row]
                for offset in range(row * width, (row + 1) * width, PANEL):
                    values = load(tile, offset, PANEL)
                    clipped = maximum(minimum(values, level), -level)
                    store(reflected, offset, clipped + clipped - values)
                    store(tile, offset, values + (clipped - values) * np.float32(relaxation))
                for column in range(dim):
                    errors[row, column] = -targets[top + row, column]
            accumulate(reflected, decode, errors, len(tile), first, len(decode) - 1, range(decode.shape[1]))
            accumulate(errors, correct, tile, len(tile), first, len(correct) - 1, range(dim))
