"""Multiplying vectors by int8 centroids and columns. Integer sums are exact, so the same in any batch."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .compiler import inline, kernel, subroutine
from .matmul import PANEL, TILE, multiply
from .norms import dot
from .scratch import scratch
from .select import LANES, SLACK, smallest
from .vector import convert, load, multiply_add, reinterpret, splat, store

ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the rounded integer in a float's low bits
_GROUP = 4 * TILE  # rows multiplied at once
_INT16_LENGTH = np.float32(32_700)  # no int16 overflows, nor any int32 sum against int8 up to the largest d


class Routes(NamedTuple):
    """With y = x - origin, first multiplied by the basis if there is one:

    list l scores `offsets[l] - 2 Σ score_gains[plane, l] · y·digits[plane, l]`, its offset times
    |x - origin| if `by_length`. The lists are padded to a multiple of LANES with infinite offsets.
    """

    origin: Array  # float32 (d,)
    shift: Array  # float32 (d,), added to every centroid; empty for none
    basis: Array  # int8 panels; empty for none
    basis_gains: Array  # float32: the worth of one unit of each basis column
    panels: Array  # int8: the centroids' digits, plane after plane, and then the columns'
    gains: Array  # float32 (planes, lists): the worth of one unit of each centroid
    score_gains: Array
    offsets: Array  # float32 (lists,)
    column_gains: Array  # float32 (columns,), a multiple of LANES
    by_length: bool


class Routed(NamedTuple):
    probes: Array  # int32 (n, nprobe): each row's best lists, in no order of merit
    products: Array  # float32 (n, nprobe): x - origin times their centroids
    weights: Array  # float32 (n, columns): x - origin times the columns
    lengths: Array  # float32 (n,): |x - origin|


@inline
def padded(length: int) -> int:
    return (length + LANES - 1) // LANES * LANES


@subroutine
def _quantize(values: Array, pairs: Array) -> np.float32:
    """Write whole vectors of floats as pairs of int16, and return the worth of one unit."""
    unit = max(np.sqrt(dot(values, values)), np.float32(1e-20)) / _INT16_LENGTH
    for j in range(0, len(values), LANES):
        shifted = multiply_add(splat(ROUNDER, LANES), load(values, j, LANES), np.float32(1) / unit)
        store(pairs, j // 2, reinterpret(convert(reinterpret(shifted, np.int32), np.int16), np.int32))
    return unit


@inline
def _to_floats(sums: Array, start: int, gains: Array, unit: np.float32, out: Array) -> None:
    for j in range(0, len(gains), LANES):
        store(out, j, convert(load(sums, start + j, LANES), np.float32) * load(gains, j, LANES) * unit)


@inline
def _score(routes: Routes, sums: Array, unit: np.float32, reach: np.float32, scores: Array) -> None:
    (planes, width), gains = routes.gains.shape, routes.score_gains
    for start in range(0, width, LANES):
        product = load(gains, start, LANES) * convert(load(sums, start, LANES), np.float32)
        if planes == 2:
            finer = convert(load(sums, width + start, LANES), np.float32)
            product = multiply_add(product, load(gains, width + start, LANES), finer)
        store(scores, start, multiply_add(load(routes.offsets, start, LANES) * reach, product, -2 * unit))


@subroutine
def _choose(routes: Routes, sums: Array, unit: np.float32, row: int, out: Routed, room: tuple[Array, ...]) -> None:
    (planes, width), count = routes.gains.shape, out.probes.shape[1]
    scores, labels, minima = room
    _score(routes, sums, unit, out.lengths[row] if routes.by_length else np.float32(1), scores)
    found = smallest(scores, width, count, labels, minima)
    for j in range(count):
        chosen, product = labels[j] if found == count else j, np.float32(0)
        for plane in range(planes):
            product += routes.gains[plane, chosen] * np.float32(sums[plane * width + chosen])
        out.probes[row, j], out.products[row, j] = chosen, product * unit


@kernel
def route(x: Array, routes: Routes, out: Routed) -> None:
    (count, d), nprobe, group = x.shape, out.probes.shape[1], min(len(x), _GROUP)
    width, rank = len(routes.offsets), len(routes.basis_gains)
    centred, reduced = scratch(padded(d), np.float32), scratch(rank, np.float32)
    pairs, units = scratch((group, padded(d) // 2), np.int32), scratch(group, np.float32)
    basis_sums = scratch((group, len(routes.basis) * PANEL), np.int32)
    sums = scratch((group, len(routes.panels) * PANEL), np.int32)
    room = (
        scratch(width + SLACK, np.float32),
        scratch(width, np.int64),
        scratch(3 * nprobe + 2 * SLACK, np.float32),
    )
    store(centred, len(centred) - LANES, splat(np.float32(0), LANES))
    for first in range(0, count, _GROUP):
        rows = min(_GROUP, count - first)
        for i in range(rows):
            for j in range(d):
                centred[j] = x[first + i, j] - routes.origin[j]
            units[i] = _quantize(centred, pairs[i])
            out.lengths[first + i] = units[i] * _INT16_LENGTH
        if rank:
            multiply(pairs, routes.basis, basis_sums, rows)
            for i in range(rows):
                _to_floats(basis_sums[i], np.int64(0), routes.basis_gains, units[i], reduced)
                units[i] = _quantize(reduced, pairs[i])
        multiply(pairs, routes.panels, sums, rows)
        for i in range(rows):
            _to_floats(sums[i], routes.gains.size, routes.column_gains, units[i], out.weights[first + i])
            if nprobe:
                _choose(routes, sums[i], units[i], first + i, out, room)
            if len(routes.shift):
                shared = dot(x[first + i], routes.shift)
                for j in range(nprobe):
                    out.products[first + i, j] += shared


@kernel
def add_by_list(x: Array, rows: Array, lists: Array, origin: Array, totals: Array) -> None:
    """Add each of these rows of `x`, less `origin`, to the total of its list."""
    for i in range(len(rows)):
        row, total = x[rows[i]], totals[lists[i]]
        for j in range(len(row)):
            total[j] += row[j] - origin[j]
