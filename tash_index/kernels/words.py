"""Scoring rows of bytes in integers, which takes a third of the instructions that floats do.

The query is rounded to 16-bit *words*, offset + unit · w. That is a hundred times finer than the rows are,
and keeps integers exact. All sums are then exact, so squares can be expanded without any cancellation.
"""

from typing import Self

import numpy as np

from ..base.arrays import Array, aligned_zeros
from .project import ROUNDER
from .select import LANES
from .simd.compiler import compact, inline
from .simd.records import Record, array
from .simd.vector import (
    Vec,
    convert,
    fold,
    greater,
    greatest_lane,
    least_lane,
    lesser,
    load,
    maximum,
    minimum,
    multiply_add,
    pair_products,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

LEAST_D = _WORDS = 4 * LANES  # two registers at once, so that neither sum waits for the last
MOST_D = 4096  # more would overflow a 32-bit sum

_MOST_WORD = np.float32(32_000)
_MANTISSA = (1 << 23) - 1


class Words(Record):
    values: Array = array(np.int16)  # (d,)
    offset: float
    unit: float  # a power of two
    total: float  # of the values
    squares: float  # the total of their squares

    @classmethod
    def of_dimension(cls, d: int) -> Self:
        return cls(values=aligned_zeros((d,), np.int16))


@compact
def round_to_words(x: Array, may_offset: bool, words: Words) -> None:
    """From the first d values of float32 `x`."""
    last = len(words.values) - LANES  # the last vector overlaps the one before
    lows = highs = load(x, last, LANES)
    for start in range(0, last, LANES):
        lows = minimum(load(x, start, LANES), lows)
        highs = maximum(load(x, start, LANES), highs)
    low = least_lane(lows)
    high = greatest_lane(highs)
    middle = np.float32(0.5) * (low + high) if may_offset else np.float32(0)
    least_unit = greater(greater(high - middle, middle - low) / _MOST_WORD, np.float32(1e-37))
    unit = reinterpret(np.int32(reinterpret(least_unit, np.int32) + _MANTISSA & ~_MANTISSA), np.float32)
    offset = np.float32(np.rint(np.float64(middle) / unit) * unit)

    totals = squares = splat(0.0, LANES)
    for start in range(0, last + LANES, LANES):
        at = lesser(start, last)
        rounded = (
            multiply_add(splat(ROUNDER, LANES), load(x, at, LANES) - offset, np.float32(1) / unit) - ROUNDER
        )
        store(words.values, at, convert(convert(rounded, np.int32), np.int16))
        fresh = convert(where(-1 << start - at, rounded, 0), np.float64)
        totals += fresh
        squares = multiply_add(squares, fresh, fresh)
    words.offset = np.float64(offset)
    words.unit = unit
    words.total = sum_lanes(totals)
    words.squares = sum_lanes(squares)


@inline
def _last_values(row: Array, d: int) -> Vec:
    """The last `_WORDS` values, with zeros for those that the whole vectors before them cover."""
    return where(-1 << (-d & _WORDS - 1), convert(load(row, d - _WORDS, _WORDS), np.int16), 0)


@inline
def _widened(sums: Vec) -> Vec:
    return convert(fold(sums, LANES), np.float64)


@inline
def product(row: Array, low: float, step: float, words: Words) -> float:
    """(low + step · row)·words, for words with no offset."""
    query = words.values
    last = len(query) - _WORDS
    products = pair_products(_last_values(row, len(query)), load(query, last, _WORDS))
    for j in range(0, last, _WORDS):
        products += pair_products(convert(load(row, j, _WORDS), np.int16), load(query, j, _WORDS))
    return words.unit * (low * words.total + step * sum_lanes(_widened(products)))


@inline
def square_of_sum(row: Array, low: float, step: float, words: Words) -> float:
    """|low + step · row + words|²."""
    query = words.values
    last = len(query) - _WORDS
    ones = splat(np.int16(1), _WORDS)
    values = _last_values(row, len(query))
    products = pair_products(values, load(query, last, _WORDS))
    squares = pair_products(values, values)
    totals = pair_products(values, ones)
    for j in range(0, last, _WORDS):
        values = convert(load(row, j, _WORDS), np.int16)
        products += pair_products(values, load(query, j, _WORDS))
        squares += pair_products(values, values)
        totals += pair_products(values, ones)

    shift = low + words.offset
    unit = words.unit
    of_row = _widened(squares) * step
    of_row = multiply_add(of_row, _widened(products), 2 * unit)
    of_row = multiply_add(of_row, _widened(totals), 2 * shift)
    of_query = len(query) * shift * shift + unit * (2 * shift * words.total + unit * words.squares)
    return greater(step * sum_lanes(of_row) + of_query, 0.0)
