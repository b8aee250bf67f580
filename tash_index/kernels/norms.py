"""Dot products and lengths, summed in one fixed order."""

import numpy as np

from ..base.arrays import Array
from .select import LANES
from .simd.compiler import compact, kernel, subroutine
from .simd.spans import span
from .simd.vector import load, multiply_add, splat, sum_lanes

_TINY = np.float32(2.0**-40)  # below this length, squares start to underflow


@compact
def dot(a: Array, b: Array) -> np.float32:
    totals = others = splat(np.float32(0), LANES)  # two sums in turn, so that neither waits for the last
    whole = len(a) & -LANES
    for j in range(0, whole, LANES):
        totals, others = others, multiply_add(totals, load(a, j, LANES), load(b, j, LANES))
    total = sum_lanes(totals + others)
    for j in range(whole, len(a)):
        total += a[j] * b[j]
    return total


@subroutine
def normalise_row(row: Array, unit: Array) -> np.float32:
    """Fill float32 (d,) `unit` with `row` over its length, and return that. A zero row stays zero."""
    length = np.sqrt(dot(row, row))
    if length < _TINY:
        for j in range(len(row)):
            unit[j] = row[j] / (_TINY * _TINY)
        length = np.sqrt(dot(unit, unit)) * _TINY * _TINY
    divisor = length if length > 0 else np.float32(1)
    for j in range(len(row)):
        unit[j] = row[j] / divisor
    return length


@kernel
def normalise(x: Array, units: Array, lengths: Array) -> None:
    """`normalise_row` on float32 (n, d) `x`, filling (n, d) `units` and (n,) `lengths`."""
    for i in range(len(x)):
        lengths[i] = normalise_row(span(x)[i], span(units)[i])


@kernel
def log_polar(x: Array, least_length: float, out: Array) -> None:
    """Each row's direction, then the logarithm of its length spread evenly over the remaining columns."""
    d = x.shape[1]
    for i in range(len(x)):
        length = max(np.sqrt(dot(x[i], x[i])), least_length)
        shrink, height = np.float32(1 / length), np.float32(np.log(length) / np.sqrt(out.shape[1] - d))
        for j in range(d):
            out[i, j] = x[i, j] * shrink
        for j in range(d, out.shape[1]):
            out[i, j] = height
