"""Exact scores against stored vectors.

A stored row is d values (uint8, float16 or float32), then float32 `low` and `step` unless the values
are float32, then a float32 length if the metric needs one. The vector is v = `centre + low + step · values`.

| Formula | Ranks by |
|---|---|
| L2 | |v - q|² |
| COSINE | |v / length - q|² for a unit q, which unlike a product tells near-parallel vectors apart |
| INNER_PRODUCT | -(v - origin)·q |
| MAPPED_COSINE, MAPPED_L2 | The same product, with q pulled back through a learned map, and the lengths |
"""

from typing import Self

import numpy as np

from ..base.arrays import Array, aligned_zeros
from .norms import dot
from .select import LANES
from .simd.compiler import compact, inline, subroutine
from .simd.records import Record, array
from .simd.vector import (
    CACHE_LINE,
    Vec,
    convert,
    greater,
    lesser,
    load,
    multiply_add,
    prefetch_once,
    reinterpret,
    splat,
    sum_lanes,
    where,
)
from .words import LEAST_D, MOST_D, Words, product, round_to_words, square_of_sum

L2, COSINE, INNER_PRODUCT, MAPPED_COSINE, MAPPED_L2 = range(5)

_HALF_BYTES, _FLOAT_BYTES = 2 * LANES, 4 * LANES
_HALF_TO_FLOAT = np.float32(2.0**112)  # the difference between the two types' exponent biases
_NEAR_PARALLEL = 4e-3  # a squared distance between unit vectors, below which their product is too coarse
_PREFETCH_BYTES = 8192  # about as many misses as a core keeps in flight


class Vectors(Record):
    base: Array = array(np.uint8, 2)  # (rows, row bytes), perhaps mapped from a file
    tail: Array = array(np.uint8, 2)  # the rows added since
    value_bytes: int
    formula: int
    centre: Array = array(np.float32)  # (d,)
    origin: Array = array(np.float32)  # (d,): what the learned map subtracts first


class Query(Record):
    """A query as `score_rows` reads it. The arrays are padded to whole vectors."""

    shift: Array = array(np.float32)  # added to `low + step · values`
    vector: Array = array(np.float32)
    squared_length: float  # in the learned space
    in_words: bool  # whether `words` holds `shift`, for L2, or else `vector`
    words: Words
    along_shift: float  # shift·vector
    last_bytes: Array = array(np.uint8)  # working space for a row's last, partial vector
    unit: Array = array(np.float32, 2)  # (1, d): working space for the query scaled to unit length

    @classmethod
    def of_dimension(cls, d: int) -> Self:
        shift, vector = aligned_zeros((2, d + -d % LANES), np.float32)
        return cls(
            shift=shift,
            vector=vector,
            words=Words.of_dimension(d),
            last_bytes=np.zeros(_FLOAT_BYTES, np.uint8),
            unit=np.empty((1, d), np.float32),
        )


@subroutine
def set_query(vectors: Vectors, query: Query, mapped: Array, pulled: Array) -> None:
    """`mapped` is the float32 (d,) query in the learned space; `pulled` is that times the map's transpose."""
    anchor = pulled if vectors.formula == L2 else vectors.origin
    centre = vectors.centre
    shift = query.shift
    vector = query.vector
    for j in range(len(pulled)):
        shift[j] = centre[j] - anchor[j]
    for j in range(len(pulled)):
        vector[j] = pulled[j]
    query.in_words = vectors.value_bytes == 1 and LEAST_D <= len(pulled) <= MOST_D
    if vectors.formula != L2:
        query.squared_length = dot(mapped, mapped)
        query.along_shift = dot(shift, vector)
    if query.in_words:
        round_to_words(shift if vectors.formula == L2 else vector, vectors.formula == L2, query.words)


@inline
def _values(row: Array, j: int, value_bytes: int) -> Vec:
    if value_bytes == 1:
        return convert(load(row, j, LANES), np.float32)
    if value_bytes == 2:  # by hand, since LLVM would call a missing library function on older CPUs
        widened = convert(reinterpret(load(row, 2 * j, _HALF_BYTES), np.int16), np.int32)
        return reinterpret((widened << 13) & -0x70000001, np.float32) * _HALF_TO_FLOAT
    return reinterpret(load(row, 4 * j, _FLOAT_BYTES), np.float32)


@inline
def _field(row: Array, at: int) -> np.float32:
    return sum_lanes(reinterpret(load(row, at, 4), np.float32))


@inline
def _factors(
    values: Vec, step: np.float32, shift: Vec, vector: Vec, formula: int, length: np.float32
) -> tuple[Vec, Vec]:
    """Two vectors whose product is these values' part of the sum."""
    stored = multiply_add(shift, values, step)
    if formula == COSINE:
        stored = multiply_add(stored, vector, -length)
    return stored, stored if formula <= COSINE else vector


@inline
def _sum(row: Array, d: int, value_bytes: int, formula: int, query: Query, length: np.float32) -> float:
    low = np.float32(0)
    step = np.float32(1)
    if value_bytes < 4:
        low = _field(row, d * value_bytes)
        step = _field(row, d * value_bytes + 4)
    shift = query.shift
    vector = query.vector
    first = second = third = splat(np.float32(0), LANES)  # in turn, so that none waits for the last
    whole = d & -LANES
    for j in range(0, whole, LANES):
        values = _values(row, j, value_bytes)
        a, b = _factors(values, step, load(shift, j, LANES) + low, load(vector, j, LANES), formula, length)
        first, second, third = second, third, multiply_add(first, a, b)
    if whole < d:
        for byte in range((d - whole) * value_bytes):
            query.last_bytes[byte] = row[whole * value_bytes + byte]
        values = _values(query.last_bytes, np.int64(0), value_bytes)
        a, b = _factors(
            values, step, load(shift, whole, LANES) + low, load(vector, whole, LANES), formula, length
        )
        first += where((1 << d - whole) - 1, a * b, 0)
    return np.float64(sum_lanes(first + second + third))


@inline
def _sum_in_words(row: Array, d: int, formula: int, query: Query, length: np.float32) -> float:
    """As `_sum`."""
    low = np.float64(_field(row, d))
    step = np.float64(_field(row, d + 4))
    if formula == L2:
        return square_of_sum(row, low, step, query.words)
    total = query.along_shift + product(row, low, step, query.words)
    return 2 * length * (length - total) if formula == COSINE else total


@inline
def _stored_row(vectors: Vectors, row: int) -> Array:
    base = vectors.base
    return base[row] if row < len(base) else vectors.tail[row - len(base)]


@inline
def _prefetch_row(vectors: Vectors, row: int) -> None:
    stored = _stored_row(vectors, row)
    for at in range(0, len(stored), CACHE_LINE):
        prefetch_once(stored, at)
    prefetch_once(stored, len(stored) - 1)


@compact
def score_rows(vectors: Vectors, query: Query, rows: Array, out: Array) -> None:
    """Fill float32 (m,) `out` with the formula's value for each of the int64 (m,) `rows`."""
    formula = vectors.formula
    d = len(vectors.centre)
    ahead = _PREFETCH_BYTES // vectors.base.shape[1] + 1
    for i in range(lesser(ahead, len(rows))):
        _prefetch_row(vectors, rows[i])
    for i in range(len(rows)):
        if i + ahead < len(rows):
            _prefetch_row(vectors, rows[i + ahead])
        row = _stored_row(vectors, rows[i])
        length = _field(row, len(row) - 4)  # meaningless for L2 and INNER_PRODUCT
        squared_length = np.float64(length) * length
        total = _sum_in_words(row, d, formula, query, length) if query.in_words else 0.0
        if not query.in_words or (formula == COSINE and total < _NEAR_PARALLEL * squared_length):
            total = _sum(row, d, vectors.value_bytes, formula, query, length)
        if formula == COSINE:  # a zero vector is at right angles to everything
            total = total / squared_length if squared_length and query.squared_length else 2.0
        elif formula == INNER_PRODUCT:
            total = -total
        elif formula == MAPPED_COSINE:
            total = -total / greater(length, 1e-30)
        elif formula == MAPPED_L2:
            total = query.squared_length + squared_length - 2 * total
        out[i] = total


@inline
def as_scores(vectors: Vectors, values: Array) -> None:
    """Turn the formula's values into scores, in place."""
    if vectors.formula == COSINE:
        for i in range(len(values)):
            values[i] = values[i] / 2 - 1
