"""Rounding vectors to the 8-bit rows of a rerank store."""

import numpy as np

from ..base.arrays import Array
from .project import ROUNDER
from .select import LANES
from .simd.compiler import kernel
from .simd.scratch import scratch
from .simd.spans import span
from .simd.vector import (
    convert,
    greater,
    greatest_lane,
    least_lane,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    store,
)


@kernel
def quantize_rows(x: Array, centre: Array, out: Array) -> None:
    """Write float32 (n, d) `x` less `centre` to uint8 (n, d + 8 or more) `out`, as in `rerank.py`.

    Each row's 256 levels span its own range. Integers less than 256 apart are kept exactly.
    """
    d = x.shape[1]
    values = scratch(d + -d % LANES, np.float32)
    levels = scratch(len(values), np.uint8)
    for i in range(len(x)):
        vector = span(x)[i]
        row = span(out)[i]
        for j in range(d):
            values[j] = vector[j] - centre[j]
        for j in range(d, len(values)):
            values[j] = values[0]

        lows = highs = splat(values[0], LANES)
        fractions = splat(np.float32(0), LANES)
        for j in range(0, d, LANES):
            part = load(values, j, LANES)
            lows = minimum(part, lows)
            highs = maximum(part, highs)
            above = part - values[0]
            fraction = above - ((above + ROUNDER) - ROUNDER)
            fractions = maximum(maximum(fraction, fraction * -1), fractions)
        low = least_lane(lows)
        width = greatest_lane(highs) - low
        whole = width <= 255 and greatest_lane(fractions) == 0
        step = np.float32(1) if whole else greater(width / np.float32(255), np.float32(1e-36))

        for j in range(0, d, LANES):
            scaled = multiply_add(
                splat(np.float32(0.5), LANES), load(values, j, LANES) - low, np.float32(1) / step
            )
            store(levels, j, convert(convert(scaled, np.int32), np.uint8))
        for j in range(d):
            row[j] = levels[j]
        store(row, d, reinterpret(splat(low, 1), np.uint8))
        store(row, d + 4, reinterpret(splat(step, 1), np.uint8))
