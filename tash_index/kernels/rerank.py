"""Exact scores against stored vectors.

A stored row is d values (uint8, float16 or float32), then float32 `low` and `step` unless the values
are float32, then a float32 length if the metric needs one. The vector is `centre + low + step · values`.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .route import ROUNDER, padded
from .select import LANES, SLACK, report_best
from .simd.compiler import inline, kernel, subroutine
from .simd.scratch import scratch
from .simd.vector import (
    CACHE_LINE,
    Vec,
    convert,
    greatest_lane,
    least_lane,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

DIRECT_L2, INNER_PRODUCT, COSINE, MAPPED_L2 = range(4)

_HALF_LANES, _FLOAT_LANES = 2 * LANES, 4 * LANES
_HALF_TO_FLOAT = np.float32(2.0**112)
_PREFETCH_BYTES = 8192


class Vectors(NamedTuple):
    base: Array  # uint8 (rows, row bytes), perhaps mapped from a file
    tail: Array  # the rows added since
    value_bytes: int
    formula: int
    centre: Array  # float32 (d,)
    origin: Array  # float32 (d,): what the learned map subtracts first


@inline
def _floats(row: Array, j: int, value_bytes: int) -> Vec:
    if value_bytes == 1:
        return convert(load(row, j, LANES), np.float32)
    if value_bytes == 2:  # by hand, since LLVM would call a missing library function on older CPUs
        widened = convert(reinterpret(load(row, 2 * j, _HALF_LANES), np.int16), np.int32)
        return reinterpret((widened << 13) & -0x70000001, np.float32) * _HALF_TO_FLOAT
    return reinterpret(load(row, 4 * j, _FLOAT_LANES), np.float32)


@inline
def _field(row: Array, at: int) -> np.float32:
    return sum_lanes(reinterpret(load(row, at, 4), np.float32))


class _Query(NamedTuple):
    """With z = low + step · values - shift, a score needs the sum of z² or of z · weights."""

    shift: Array  # float32, padded to whole vectors
    weights: Array
    last_bytes: Array  # room for a row's last, partial vector


@inline
def _sum(row: Array, d: int, value_bytes: int, query: _Query, squares: bool) -> np.float32:
    low, step = splat(np.float32(0), LANES), np.float32(1)
    if value_bytes < 4:
        low, step = low + _field(row, d * value_bytes), _field(row, d * value_bytes + 4)
    first = second = third = fourth = splat(np.float32(0), LANES)  # in turn, so that none waits for the last
    whole = d - d % LANES
    for j in range(0, whole, LANES):
        z = multiply_add(low - load(query.shift, j, LANES), _floats(row, j, value_bytes), step)
        latest = multiply_add(first, z, z if squares else load(query.weights, j, LANES))
        first, second, third, fourth = second, third, fourth, latest
    if whole < d:
        for byte in range((d - whole) * value_bytes):
            query.last_bytes[byte] = row[whole * value_bytes + byte]
        values = _floats(query.last_bytes, np.int64(0), value_bytes)
        z = where((1 << d - whole) - 1, multiply_add(low - load(query.shift, whole, LANES), values, step), 0)
        first = multiply_add(first, z, z if squares else load(query.weights, whole, LANES))
    return sum_lanes((first + second) + (third + fourth))


@inline
def _prefetch_row(vectors: Vectors, row: int) -> None:
    size = vectors.base.shape[1]
    part, row = (vectors.base, row) if row < len(vectors.base) else (vectors.tail, row - len(vectors.base))
    for at in range(0, size + CACHE_LINE - 1, CACHE_LINE):
        prefetch(part, row * size + min(at, size - 1))


@inline
def _score_rows(
    vectors: Vectors, rows: Array, upcoming: Array, query: _Query, length: float, out: Array
) -> None:
    """`upcoming` is the next query's rows, which are prefetched as these run out."""
    size, formula, d = vectors.base.shape[1], vectors.formula, len(vectors.centre)
    ahead = min(_PREFETCH_BYTES // size + 1, len(rows))
    for i in range(len(rows)):
        _prefetch_row(vectors, rows[i + ahead] if i + ahead < len(rows) else upcoming[i + ahead - len(rows)])
        if rows[i] < 0:
            out[i] = np.inf
            continue
        row = (
            vectors.base[rows[i]]
            if rows[i] < len(vectors.base)
            else vectors.tail[rows[i] - len(vectors.base)]
        )
        total = _sum(row, d, vectors.value_bytes, query, formula == DIRECT_L2)
        if formula == INNER_PRODUCT:
            total = -total
        elif formula == COSINE:
            total = -total / max(_field(row, size - 4), np.float32(1e-30))
        elif formula == MAPPED_L2:
            total = np.float32(length * length + np.float64(_field(row, size - 4)) ** 2 - 2 * total)
        out[i] = total


@subroutine
def _rerank(
    queries: Array,
    lengths: Array,
    candidates: Array,
    vectors: Vectors,
    scores: Array,
    rows: Array,
    query: _Query,
    values: Array,
    labels: Array,
) -> None:
    d, count = queries.shape[1], candidates.shape[1]
    for i in range(min(count, _PREFETCH_BYTES // vectors.base.shape[1] + 1)):
        _prefetch_row(vectors, candidates[0, i])
    for i in range(len(queries)):
        anchor = queries[i] if vectors.formula == DIRECT_L2 else vectors.origin
        for j in range(d):
            query.shift[j] = anchor[j] - vectors.centre[j]
        for j in range(d * (vectors.formula != DIRECT_L2)):
            query.weights[j] = queries[i, j]
        mine, upcoming = candidates[min(i, len(candidates) - 1)], candidates[min(i + 1, len(candidates) - 1)]
        _score_rows(vectors, mine, upcoming, query, np.float64(lengths[i]) if len(lengths) else 0.0, values)
        for j in range(count):
            labels[j] = mine[j]
        report_best(values, labels, count, scores[i], rows[i])


@kernel
def rerank(
    queries: Array, lengths: Array, candidates: Array, vectors: Vectors, scores: Array, rows: Array
) -> None:
    """Fill (n, k) `scores` and `rows` with the best of each query's candidates, or of one shared row of them.

    Under a learned map M, `queries` holds Mᵀ times each mapped query, and `lengths` their lengths.
    """
    d, count = queries.shape[1], candidates.shape[1]
    shift, weights = scratch(padded(d), np.float32), scratch(padded(d), np.float32)
    store(weights, len(weights) - LANES, splat(np.float32(0), LANES))
    query = _Query(shift, weights, scratch(_FLOAT_LANES, np.uint8))
    values, labels = scratch(count + SLACK, np.float32), scratch(count, np.int64)
    _rerank(queries, lengths, candidates, vectors, scores, rows, query, values, labels)


@kernel
def quantize_rows(x: Array, centre: Array, out: Array) -> None:
    """Write 8-bit rows that span each row's own range. Integers less than 256 apart are kept exactly."""
    d = x.shape[1]
    work, digits = scratch(padded(d), np.float32), scratch(padded(d), np.uint8)
    for i in range(len(x)):
        for j in range(d):
            work[j] = x[i, j] - centre[j]
        for j in range(d, len(work)):
            work[j] = work[0]
        lows = highs = splat(work[0], LANES)
        fractions = splat(np.float32(0), LANES)
        for j in range(0, d, LANES):
            part = load(work, j, LANES)
            lows, highs = minimum(part, lows), maximum(part, highs)
            above = part - work[0]
            fraction = above - ((above + ROUNDER) - ROUNDER)
            fractions = maximum(maximum(fraction, fraction * -1), fractions)
        low, span = least_lane(lows), greatest_lane(highs) - least_lane(lows)
        whole = span <= 255 and greatest_lane(fractions) == 0
        step = np.float32(1) if whole else max(span / np.float32(255), np.float32(1e-36))
        for j in range(0, d, LANES):
            levels = multiply_add(
                splat(np.float32(0.5), LANES), load(work, j, LANES) - low, np.float32(1) / step
            )
            store(digits, j, convert(convert(levels, np.int32), np.uint8))
        for j in range(d):
            out[i, j] = digits[j]
        store(out[i], d, reinterpret(splat(low, 1), np.uint8))
        store(out[i], d + 4, reinterpret(splat(step, 1), np.uint8))
