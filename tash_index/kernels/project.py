"""Multiplying vectors by a matrix of int7 values.

Vectors are rounded to one byte per value or, if `fine`, to two. Integer sums are exact, so a row's result
is the same in any batch.
"""

from typing import Self

import numpy as np

from ..base.arrays import Array, aligned_zeros
from .matmul import PANEL, TILE, accumulate
from .select import LANES, ZERO
from .simd.compiler import compact, inline, kernel, subroutine
from .simd.records import Record, array
from .simd.spans import span
from .simd.vector import (
    convert,
    greatest_lane,
    lesser,
    load,
    maximum,
    multiply_add,
    reinterpret,
    splat,
    store,
    sum_lanes,
)

INT7_MAX = 63  # two products with bytes then add up within int16, as AVX2 needs
BYTE_ZERO = 128  # what is added to make a vector's bytes unsigned
ROUNDER = np.float32(1.5 * 2**23)  # adding it leaves the rounded integer in a float's low bits
GROUP = 4 * TILE  # rows multiplied at once: enough to pay for reading the matrix


class Matrix(Record):
    panels: Array = array(np.int8, 4)  # as `matmul.pack` makes them
    starts: Array = array(np.int32)  # (columns,): each column's sum times -BYTE_ZERO
    scales: Array = array(np.float32)  # (columns,): the worth of one unit of each column


class Projector(Record):
    """x -> (x - origin) @ basis @ matrix. A basis with no columns is left out."""

    origin: Array = array(np.float32)  # (d,)
    basis: Matrix
    matrix: Matrix


class Projection(Record):
    """Working space and results for a group of rows. If `fine`, row i has the places 2i and 2i + 1."""

    fine: bool
    centred: Array = array(np.float32)  # one row less the origin, padded with zeros
    reduced: Array = array(np.float32)  # that times the basis
    quads: Array = array(np.int32, 2)  # (places, d / 4): bytes, the high ones before the low ones
    basis_sums: Array = array(np.int32, 2)  # (places, rank)
    sums: Array = array(np.int32, 2)  # (places, columns)
    units: Array = array(np.float32)  # (rows,): the worth of one unit of each row's sums
    lengths: Array = array(np.float32)  # (rows,): |x - origin|
    noises: Array = array(np.float32)  # (rows,): the variance of one value's rounding error

    @classmethod
    def for_rows(cls, projector: Projector, rows: int) -> Self:
        d = len(projector.origin)
        rank = len(projector.basis.starts)
        return cls(
            centred=aligned_zeros((d + -d % LANES,), np.float32),
            reduced=aligned_zeros((rank,), np.float32),
            quads=aligned_zeros((2 * rows, (d + -d % 64) // 4), np.int32),
            basis_sums=aligned_zeros((2 * rows, rank), np.int32),
            sums=aligned_zeros((2 * rows, len(projector.matrix.starts)), np.int32),
            units=np.empty(rows, np.float32),
            lengths=np.empty(rows, np.float32),
            noises=np.empty(rows, np.float32),
        )


@inline
def place_of(projection: Projection, row: int) -> int:
    return 2 * row if projection.fine else row


@subroutine
def _round_to_bytes(values: Array, projection: Projection, row: int) -> np.float32:
    """Fill in a row's quads, unit and noise from padded float32 `values`. Returns their length."""
    # Two running results take turns, so that neither waits for the last.
    peaks = other_peaks = splat(np.float32(1e-25), LANES)
    squares = other_squares = splat(np.float32(0), LANES)
    for j in range(0, len(values), LANES):
        part = load(values, j, LANES)
        magnitudes = reinterpret(reinterpret(part, np.int32) & 0x7FFFFFFF, np.float32)
        peaks, other_peaks = other_peaks, maximum(magnitudes, peaks)
        squares, other_squares = other_squares, multiply_add(squares, part, part)
    unit = greatest_lane(maximum(peaks, other_peaks)) / np.float32(127)

    fine = projection.fine
    quads = projection.quads[place_of(projection, row) :]
    offset = splat(ROUNDER + np.float32(0x8080), LANES)  # BYTE_ZERO in both bytes
    per_unit = np.float32(256) / unit
    for j in range(0, len(values), LANES):
        words = reinterpret(multiply_add(offset, load(values, j, LANES), per_unit), np.int32)
        store(quads, j >> 2, reinterpret(convert(words >> 8, np.uint8), np.int32))
        if fine:
            store(quads[1], j >> 2, reinterpret(convert(words, np.uint8), np.int32))
    step = unit / np.float32(256) if fine else unit
    projection.units[row] = unit / np.float32(16) if fine else unit
    projection.noises[row] += step * step / np.float32(12)
    return np.sqrt(sum_lanes(squares + other_squares))


@inline
def in_sixteenths(high: int, low: int) -> int:
    """Joins the sums of high and low bytes, in the finest unit in which int32 always holds them."""
    return (high << 4) + (low + 8 >> 4)


@compact
def _multiply(projection: Projection, matrix: Matrix, sums: Array, rows: int) -> None:
    places = place_of(projection, rows)
    starts = matrix.starts
    panels = matrix.panels
    for place in range(places):
        for j in range(0, len(starts), PANEL):
            store(sums[place], j, load(starts, j, PANEL))
    accumulate(projection.quads, panels, sums, places, ZERO, len(panels) - 1, range(panels.shape[1]))
    if projection.fine:
        for place in range(0, places, 2):
            for j in range(0, len(starts), PANEL):
                joined = in_sixteenths(load(sums[place], j, PANEL), load(sums[place + 1], j, PANEL))
                store(sums[place], j, joined)


@compact
def to_floats(sums: Array, scales: Array, unit: np.float32, out: Array) -> None:
    """Fill float32 `out`, whole vectors long, with the products that the first int32 `sums` stand for."""
    for j in range(0, len(out), LANES):
        store(out, j, convert(load(sums, j, LANES), np.float32) * load(scales, j, LANES) * unit)


@subroutine
def project(projector: Projector, x: Array, fine: bool, projection: Projection) -> None:
    """Multiply float32 (rows, d) `x`, leaving the results in `projection`."""
    projection.fine = fine
    origin = projector.origin
    centred = projection.centred
    for row in range(len(x)):
        vector = x[row]
        for j in range(len(vector)):
            centred[j] = vector[j] - origin[j]
        projection.noises[row] = 0
        projection.lengths[row] = _round_to_bytes(centred, projection, row)
    if len(projection.reduced):
        _multiply(projection, projector.basis, projection.basis_sums, len(x))
        for row in range(len(x)):
            sums = projection.basis_sums[place_of(projection, row)]
            to_floats(sums, projector.basis.scales, projection.units[row], projection.reduced)
            _round_to_bytes(projection.reduced, projection, row)
    _multiply(projection, projector.matrix, projection.sums, len(x))


@kernel
def project_rows(projector: Projector, projection: Projection, x: Array, out: Array) -> None:
    """Fill float32 (n, columns) `out` with the fine products of float32 (n, d) `x`."""
    rows = span(x)
    for first in range(0, len(rows), GROUP):
        project(projector, rows[first : first + GROUP], np.bool_(True), projection)
        for row in range(lesser(GROUP, len(rows) - first)):
            sums = projection.sums[2 * row]
            to_floats(sums, projector.matrix.scales, projection.units[row], span(out)[first + row])
