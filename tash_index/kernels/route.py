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


class _Room(NamedTuple):
    centred: Array
    reduced: Array
    pairs: Array
    units: Array
    basis_sums: Array
    sums: Array
    scores: Array
    labels: Array
    minima: Array


@subroutine
def _route_group(x: Array, first: int, routes: Routes, out: Routed, room: _Room) -> None:
    rows, centred, units = min(_GROUP, len(x) - first), room.centred, room.units
    for i in range(rows):
        row = x[first + i]
        for j in range(len(row)):
            centred[j] = row[j] - routes.origin[j]
        units[i] = _quantize(centred, room.pairs[i])
        out.lengths[first + i] = units[i] * _INT16_LENGTH
    if len(room.reduced):
        multiply(room.pairs, routes.basis, room.basis_sums, rows)
        for i in range(rows):
            _to_floats(room.basis_sums[i], np.int64(0), routes.basis_gains, units[i], room.reduced)
            units[i] = _quantize(room.reduced, room.pairs[i])
    multiply(room.pairs, routes.panels, room.sums, rows)
    (planes, width), nprobe = routes.gains.shape, out.probes.shape[1]
    for i in range(rows):
        number, sums = first + i, room.sums[i]
        _to_floats(sums, planes * width, routes.column_gains, units[i], out.weights[number])
        if not nprobe:
            continue
        _score(
            routes, sums, units[i], out.lengths[number] if routes.by_length else np.float32(1), room.scores
        )
        found = smallest(room.scores, width, nprobe, room.labels, room.minima)
        shared = dot(x[number], routes.shift) if len(routes.shift) else np.float32(0)
        for j in range(nprobe):
            chosen, product = room.labels[j] if found == nprobe else j, np.float32(0)
            for plane in range(planes):
                product += routes.gains[plane, chosen] * np.float32(sums[plane * width + chosen])
            out.probes[number, j], out.products[number, j] = chosen, product * units[i] + shared


@kernel
def route(x: Array, routes: Routes, out: Routed) -> None:
    d, group, width = padded(x.shape[1]), min(len(x), _GROUP), len(routes.offsets)
    room = _Room(
        scratch(d, np.float32),
        scratch(len(routes.basis_gains), np.float32),
        scratch((group, d // 2), np.int32),
        scratch(group, np.float32),
        scratch((group, len(routes.basis) * PANEL), np.int32),
        scratch((group, len(routes.panels) * PANEL), np.int32),
        scratch(width + SLACK, np.float32),
        scratch(width, np.int64),
        scratch(3 * out.probes.shape[1] + 2 * SLACK, np.float32),
    )
    store(room.centred, d - LANES, splat(np.float32(0), LANES))
    for first in range(0, len(x), _GROUP):
        _route_group(x, first, routes, out, room)


@kernel
def add_by_list(x: Array, rows: Array, lists: Array, origin: Array, totals: Array) -> None:
    """Add each of these rows of `x`, less `origin`, to the total of its list."""
    for i in range(len(rows)):
        row, total = x[rows[i]], totals[lists[i]]
        for j in range(len(row)):
            total[j] += row[j] - origin[j]
