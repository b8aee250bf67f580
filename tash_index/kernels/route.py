"""Multiplying vectors by the centroids and columns, and choosing the lists to probe.

Vectors are rounded to one byte per value, or to two where one is too coarse, and matrices hold digits
within ±63. Integer sums are exact, so a row's result is the same in any batch.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .matmul import PANEL, TILE, accumulate
from .norms import dot
from .select import INFINITY, LANES, SLACK, label_room, smallest
from .simd.compiler import inline, kernel, subroutine
from .simd.scratch import scratch
from .simd.vector import (
    convert,
    greatest_lane,
    least_lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    store,
    sum_lanes,
)

LARGEST_DIGIT = 63
BYTE_ZERO = 128  # what is added to make a vector's bytes unsigned
LIST_LANES = 2 * LANES
LEAST_EFFORT, MOST_EFFORT = 0.3, 2.5  # the lists that easy and hard queries probe, as multiples of nprobe
ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the rounded integer in a float's low bits

_GROUP = 4 * TILE  # rows multiplied at once
_TOLERATED_ROUNDING = 0.015  # of the squared distance to the nearest centroid


class Matrix(NamedTuple):
    panels: Array  # int8
    starts: Array  # int32: each column's sum times -BYTE_ZERO


class Routes(NamedTuple):
    """With y = x - origin, first multiplied by the basis if there is one:

    list l scores `offsets[l] - 2 Σ score_gains[plane, l] · y·digits[plane, l]`, its offset times
    |x - origin| if `by_length`. The lists are padded to a multiple of LIST_LANES with infinite offsets.
    """

    origin: Array  # float32 (d,)
    shift: Array  # float32 (d,), added to every centroid; empty for none
    basis: Matrix
    basis_gains: Array  # float32: the worth of one unit of each basis column; empty for no basis
    matrix: Matrix  # the centroids' digits, plane after plane, and then the columns'
    gains: Array  # float32 (planes, lists): the worth of one unit of each centroid
    score_gains: Array
    offsets: Array  # float32 (lists,)
    column_gains: Array  # float32 (columns,), a multiple of LANES
    lists: int = 0
    by_length: bool = False
    spherical: bool = False  # scores are -2|y| times a cosine
    fine: bool = True  # two bytes for every row, not just for those that lie very near a centroid
    typical_gap: float = 0.0  # at which a query probes exactly nprobe lists; 0 if all do


class Routed(NamedTuple):
    counts: Array  # int32 (n,): how many lists each row probes
    probes: Array  # int32 (n, most): its best lists, in no order of merit
    products: Array  # float32 (n, most): x - origin times their centroids
    weights: Array  # float32 (n, columns): x - origin times the columns
    lengths: Array  # float32 (n,): |x - origin|
    gaps: Array  # float32 (n,): from 0 to 1, by how much the nearest centroid stands out from the next ones


class _Room(NamedTuple):
    centred: Array
    reduced: Array
    quads: Array  # the rows' high bytes, then their low bytes
    units: Array
    errors: Array  # squared, of rounding to one byte
    basis_sums: Array
    sums: Array
    scores: Array
    labels: Array
    minima: Array


@inline
def padded(length: int) -> int:
    return (length + LANES - 1) // LANES * LANES


@subroutine
def _quantize(values: Array, row: int, rows: int, fine: bool, room: _Room) -> np.float32:
    """Round whole vectors of floats to bytes, note what one unit is worth, and return their length."""
    peaks, other_peaks = splat(np.float32(1e-25), LANES), splat(np.float32(0), LANES)
    squares = other_squares = splat(np.float32(0), LANES)
    for j in range(0, len(values), LANES):
        part = load(values, j, LANES)
        magnitudes = reinterpret(reinterpret(part, np.int32) & 0x7FFFFFFF, np.float32)
        peaks, other_peaks = other_peaks, maximum(magnitudes, peaks)
        squares, other_squares = other_squares, multiply_add(squares, part, part)
    unit = greatest_lane(maximum(peaks, other_peaks)) / np.float32(127)
    per_unit, high, low = np.float32(256) / unit, room.quads[row], room.quads[rows + row]
    for j in range(0, len(values), LANES):
        rounded = multiply_add(splat(ROUNDER + np.float32(0x8080), LANES), load(values, j, LANES), per_unit)
        words = reinterpret(rounded, np.int32)
        store(high, j // 4, reinterpret(convert(words >> 8, np.uint8), np.int32))
        if fine:
            store(low, j // 4, reinterpret(convert(words, np.uint8), np.int32))
    room.units[row] = unit / 16 if fine else unit
    room.errors[row] += unit * unit * len(values) / 12
    return np.sqrt(sum_lanes(squares + other_squares))


@subroutine
def _multiply(quads: Array, matrix: Matrix, sums: Array, rows: int, fine: bool) -> None:
    width, (count, depth) = len(matrix.starts), matrix.panels.shape[:2]
    for row in range(rows + rows * fine):
        for j in range(0, width, PANEL):
            store(sums, row * width + j, load(matrix.starts, j, PANEL))
    accumulate(quads, matrix.panels, sums, rows + rows * fine, np.int64(0), count - 1, range(depth))
    for at in range(0, rows * width * fine, PANEL):  # in sixteenths, the most that int32 always holds
        store(sums, at, (load(sums, at, PANEL) << 4) + (load(sums, rows * width + at, PANEL) + 8 >> 4))


@inline
def _to_floats(sums: Array, start: int, gains: Array, unit: np.float32, out: Array) -> None:
    for j in range(0, len(gains), LANES):
        store(out, j, convert(load(sums, start + j, LANES), np.float32) * load(gains, j, LANES) * unit)


@inline
def _score(
    routes: Routes, sums: Array, unit: np.float32, length: np.float32, scores: Array
) -> tuple[float, float]:
    """Score every list. Returns the squared distance to the nearest centroid, and to a typical near one."""
    (planes, width), gains = routes.gains.shape, routes.score_gains
    reach, least = length if routes.by_length else np.float32(1), splat(INFINITY, LIST_LANES)
    for start in range(0, width, LIST_LANES):
        product = load(gains, start, LIST_LANES) * convert(load(sums, start, LIST_LANES), np.float32)
        if planes == 2:
            finer = convert(load(sums, width + start, LIST_LANES), np.float32)
            product = multiply_add(product, load(gains, width + start, LIST_LANES), finer)
        part = multiply_add(load(routes.offsets, start, LIST_LANES) * reach, product, -2 * unit)
        store(scores, start, part)
        least = minimum(part, least)
    own, stretch = (2 * length * length, length) if routes.spherical else (length * length, np.float32(1))
    return own + stretch * least_lane(least), own + stretch * sum_lanes(least) / LIST_LANES


@inline
def _effort(routes: Routes, gap: float, nprobe: int) -> int:
    """A query whose nearest centroid hardly stands out has its neighbours spread over more lists."""
    if not routes.typical_gap:
        return nprobe
    least = max(LEAST_EFFORT, min(2 * nprobe / routes.lists, 1))
    return int(nprobe * min(max(routes.typical_gap / gap, least), MOST_EFFORT) + 0.5)


@subroutine
def _route_group(
    x: Array, first: int, rows: int, fine: bool, nprobe: int, routes: Routes, out: Routed, room: _Room
) -> int:
    """Returns a bit for each row that was rounded too coarsely, and is left undone."""
    for i in range(rows):
        row = x[first + i]
        for j in range(len(row)):
            room.centred[j] = row[j] - routes.origin[j]
        room.errors[i] = 0
        out.lengths[first + i] = _quantize(room.centred, i, rows, fine, room)
    if len(room.reduced):
        _multiply(room.quads, routes.basis, room.basis_sums, rows, fine)
        for i in range(rows):
            _to_floats(room.basis_sums[i], np.int64(0), routes.basis_gains, room.units[i], room.reduced)
            _quantize(room.reduced, i, rows, fine, room)
    _multiply(room.quads, routes.matrix, room.sums, rows, fine)
    (planes, width), undone = routes.gains.shape, 0
    for i in range(rows):
        number, sums, unit = first + i, room.sums[i], room.units[i]
        _to_floats(sums, planes * width, routes.column_gains, unit, out.weights[number])
        if not nprobe:
            continue
        nearest, near = _score(routes, sums, unit, out.lengths[number], room.scores)
        doubt = 6 * out.lengths[number] * np.sqrt(room.errors[i] / (len(room.reduced) or x.shape[1]))
        if not fine and room.errors[i] > _TOLERATED_ROUNDING * (nearest - doubt):  # three standard errors
            undone |= 1 << i
            continue
        out.gaps[number] = gap = 1 - nearest / near if 0 <= nearest < near < INFINITY else 1.0
        out.counts[number] = count = min(max(_effort(routes, gap, nprobe), 1), out.probes.shape[1])
        found = smallest(room.scores, width, count, room.labels, room.minima)
        shared = dot(x[number], routes.shift) if len(routes.shift) else np.float32(0)
        for j in range(count):
            chosen, product = np.uint64(room.labels[j] if found == count else j), np.float32(0)
            for plane in range(planes):
                product += routes.gains[plane, chosen] * np.float32(sums[np.uint64(plane * width) + chosen])
            out.probes[number, j], out.products[number, j] = chosen, product * unit + shared
    return undone


@kernel
def route(x: Array, routes: Routes, nprobe: int | np.int64, out: Routed) -> None:
    """Fill in `out`; with an `nprobe` of 0, only its weights and lengths."""
    d, group, width = padded(x.shape[1]), min(len(x), _GROUP), len(routes.offsets)
    room = _Room(
        scratch(d, np.float32),
        scratch(len(routes.basis_gains), np.float32),
        scratch((2 * group, d // 4), np.int32),
        scratch(group, np.float32),
        scratch(group, np.float32),
        scratch((2 * group, len(routes.basis.starts)), np.int32),
        scratch((2 * group, len(routes.matrix.starts)), np.int32),
        scratch(width + SLACK, np.float32),
        scratch(label_room(width), np.int64),
        scratch(3 * out.probes.shape[1] + 2 * SLACK, np.float32),
    )
    store(room.centred, d - LANES, splat(np.float32(0), LANES))
    for first in range(0, len(x), _GROUP):
        undone = _route_group(x, first, min(_GROUP, len(x) - first), routes.fine, nprobe, routes, out, room)
        while undone:
            _route_group(
                x, first + lowest_bit(undone), np.int64(1), np.bool_(True), nprobe, routes, out, room
            )
            undone &= undone - 1


@kernel
def add_by_list(x: Array, rows: Array, lists: Array, origin: Array, totals: Array) -> None:
    """Add each of these rows of `x`, less `origin`, to the total of its list."""
    for i in range(len(rows)):
        row, total = x[rows[i]], totals[lists[i]]
        for j in range(len(row)):
            total[j] += row[j] - origin[j]
