"""Scoring vectors against int8 centroids. Integer sums make the result exact, so the same in any batch."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .compiler import inline, kernel, subroutine
from .matmul import PANEL, TILE, multiply
from .norms import dot
from .select import LANES, SLACK, smallest
from .vector import convert, load, multiply_add, reinterpret, splat, store

GROUP = 4 * TILE  # rows multiplied at once
_INT16_LENGTH = 32_700  # no int16 overflows, nor any int32 sum against int8 up to the largest d
ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the rounded integer in a float's low bits


class Routes(NamedTuple):
    """List l scores `offsets[l] - 2 (x - origin)·c[l]`, its offset times |x| if `by_length`."""

    origin: Array  # float32 (d,)
    panels: Array  # int8 digits of the centroids c, one plane after another
    gains: Array  # float32 (planes, lists): what one unit of each digit is worth
    offsets: Array  # float32 (lists,): infinite for the lists that only pad to a multiple of LANES
    by_length: bool


@inline
def padded(length: int) -> int:
    return (length + LANES - 1) // LANES * LANES


@subroutine
def quantize(x: Array, origin: Array, work: Array, pairs: Array) -> np.float32:
    """Write `x - origin` as pairs of int16, and return the worth of one unit. `work` is zero-padded."""
    for j in range(len(x)):
        work[j] = x[j] - origin[j]
    unit = max(np.sqrt(dot(work, work)), np.float32(1e-20)) / np.float32(_INT16_LENGTH)
    for j in range(0, len(x), LANES):
        shifted = multiply_add(splat(ROUNDER, LANES), load(work, j, LANES), np.float32(1) / unit)
        store(pairs, j // 2, reinterpret(convert(reinterpret(shifted, np.int32), np.int16), np.int32))
    return unit


@inline
def length_of(unit: np.float32) -> np.float32:
    """The length of the vector that `quantize` gave this unit."""
    return unit * np.float32(_INT16_LENGTH)


@kernel
def route(x: Array, routes: Routes, count: int, lists: Array, products: Array) -> None:
    """Fill (n, count) int32 `lists` with each row's best, and `products` with its `(x - origin)·c`."""
    planes, width = routes.gains.shape
    group = min(len(x), GROUP)
    work = np.zeros(padded(x.shape[1]), np.float32)
    pairs = np.empty((group, len(work) // 2), np.int32)
    sums = np.empty((group, len(routes.panels) * PANEL), np.int32)
    units = np.empty(group, np.float32)
    scores = np.empty(width + SLACK, np.float32)
    labels = np.empty(width, np.int64)
    minima = np.empty(3 * count + 2 * SLACK, np.float32)
    for first in range(0, len(x), GROUP):
        rows = min(GROUP, len(x) - first)
        for i in range(rows):
            units[i] = quantize(x[first + i], routes.origin, work, pairs[i])
        multiply(pairs, routes.panels, sums, rows)
        for i in range(rows):
            _score(routes, sums[i], units[i], scores)
            found = smallest(scores, width, count, labels, minima)
            for j in range(count):
                chosen = labels[j] if j < found else j
                product = np.float32(0)
                for plane in range(planes):
                    product += routes.gains[plane, chosen] * np.float32(sums[i, plane * width + chosen])
                lists[first + i, j], products[first + i, j] = chosen, product * units[i]


@inline
def _score(routes: Routes, sums: Array, unit: np.float32, scores: Array) -> None:
    planes, width = routes.gains.shape
    reach = length_of(unit) if routes.by_length else np.float32(1)
    factor = np.float32(-2) * unit
    for start in range(0, width, LANES):
        product = load(routes.gains, start, LANES) * convert(load(sums, start, LANES), np.float32)
        if planes == 2:
            finer = convert(load(sums, width + start, LANES), np.float32)
            product = multiply_add(product, load(routes.gains, width + start, LANES), finer)
        store(scores, start, multiply_add(load(routes.offsets, start, LANES) * reach, product, factor))


@kernel
def add_by_list(x: Array, rows: Array, lists: Array, origin: Array, totals: Array) -> None:
    """Add each of these rows of `x`, less `origin`, to the total of its list."""
    for i in range(len(rows)):
        row, total = x[rows[i]], totals[lists[i]]
        for j in range(len(row)):
            total[j] += row[j] - origin[j]


@kernel
def project(x: Array, panels: Array, gains: Array, out: Array) -> None:
    """Fill `out` with `x` times the int8 columns, each worth its gain."""
    work, origin = np.zeros(padded(x.shape[1]), np.float32), np.zeros(x.shape[1], np.float32)
    pairs = np.empty((len(x), len(work) // 2), np.int32)
    sums = np.empty((len(x), len(panels) * PANEL), np.int32)
    units = np.empty(len(x), np.float32)
    for i in range(len(x)):
        units[i] = quantize(x[i], origin, work, pairs[i])
    multiply(pairs, panels, sums, len(x))
    for i in range(len(x)):
        for j in range(out.shape[1]):
            out[i, j] = units[i] * gains[j] * np.float32(sums[i, j])
