"""Scanning and rescoring row-major binary codes, as a FAISS binary index holds them."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from ..base.arrays import Array
from .simd.compiler import inline, kernel
from .simd.instructions import call
from .simd.vector import (
    Vec,
    at_most,
    convert,
    count_bits,
    load,
    lowest_bit,
    prefetch,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

BLOCK = 256  # rows that are transposed once and then compared with every query
_LANES = 16
_ROWS_AHEAD = 8


class Shortlists(NamedTuple):
    """For each query, the rows that scored at most its limit."""

    limits: Array  # float32 (queries,)
    counts: Array  # int64 (queries,)
    scores: Array  # float32 (queries, room)
    rows: Array  # int32 (queries, room)


@intrinsic
def _count_bits_by_lane(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, args: call(
        builder, f"llvm.ctpop.{vector.suffix}", args[0].type, args[0]
    )


@inline
def _own_bits(codes: Array, word: int) -> np.uint64:
    """The bits of this word that belong to a code, and not to the next rows."""
    return ~np.uint64(0) >> np.uint64(max(0, 64 * (word + 1) - 8 * codes.shape[1]))


@inline
def _word(codes: Array, row: int, word: int) -> np.uint64:
    """64 bits of a code, zero past its end."""
    size = codes.shape[1]
    if row * size + 8 * word + 8 <= codes.size:
        return sum_lanes(reinterpret(load(codes, row * size + 8 * word, 8), np.uint64)) & _own_bits(
            codes, word
        )
    bits = np.uint64(0)
    for byte in range(size - 8 * word):
        bits |= np.uint64(codes[row, 8 * word + byte]) << np.uint64(8 * byte)
    return bits


@inline
def _transpose(codes: Array, start: int, rows: int, block: Array) -> None:
    """Lay out `rows` codes word by word, so that one vector holds the same word of many rows."""
    size = codes.shape[1]
    inner = max(0, min(rows, len(codes) - start - 8))  # no load in these rows runs off the array
    for word in range(len(block)):
        mask = _own_bits(codes, word)
        for row in range(inner):
            bits = reinterpret(load(codes, (start + row) * size + 8 * word, 8), np.uint64)
            store(block, word * BLOCK + row, bits & mask)
        for row in range(inner, rows):
            block[word, row] = _word(codes, start + row, word)


@inline
def _distances(block: Array, first: int, queries: Array, query: int) -> Vec:
    """The Hamming distances from one query to `_LANES` rows of a transposed block."""
    total = splat(np.uint64(0), _LANES)
    for word in range(len(block)):
        total += _count_bits_by_lane(load(block, word * BLOCK + first, _LANES) ^ queries[query, word])
    return convert(convert(total, np.int32), np.float32)


@kernel
def scan(
    codes: Array,
    numbers: Array,
    start: int,
    queries: Array,
    terms: Array,
    found: Shortlists,
    block: Array,
    reaches: Array,
) -> int:
    """Add rows from `start` on to the shortlists until one may overflow; return the first row not seen.

    With r = `numbers[row, 0]` and the Hamming distance h, a row scores r·(t₀·r + t₁ + t₂·h²) under a
    query's `terms` t; NaN never passes. `queries` are zero-padded uint64 words. `block`, uint64
    (words, BLOCK), and `reaches`, float32 (2 BLOCK,), are room to work in.
    """
    fullest = 0
    while start < len(codes) and fullest + BLOCK <= found.rows.shape[1]:
        rows = min(BLOCK, len(codes) - start)
        _transpose(codes, start, rows, block)
        for row in range(rows):
            store(reaches, row, load(numbers, (start + row) * numbers.shape[1], 1))
        store(reaches, rows, splat(np.float32(np.nan), _LANES))
        for query in range(len(queries)):
            count, limit = found.counts[query], found.limits[query]
            own, flat, steep = terms[query, 0], terms[query, 1], terms[query, 2]
            for first in range(0, rows, _LANES):
                distances, reach = _distances(block, first, queries, query), load(reaches, first, _LANES)
                scores = reach * (reach * own + flat + distances * distances * steep)
                passed = at_most(scores, limit)
                if passed:
                    store(reaches, BLOCK + _LANES, scores)
                    while passed:
                        lane = lowest_bit(passed)
                        found.scores[query, count] = reaches[BLOCK + _LANES + lane]
                        found.rows[query, count] = start + first + lane
                        count += 1
                        passed &= passed - 1
            found.counts[query] = count
            fullest = max(fullest, count)
        start += rows
    return start


@kernel
def compare(codes: Array, rows: Array, queries: Array, weights: Array, sums: Array, distances: Array) -> None:
    """For each of a query's `rows`: the sum of its `weights` over the set bits, and the Hamming distance.

    `queries` and `weights` are zero-padded to whole words.
    """
    words, zero = queries.shape[1], np.float32(0)
    for query in range(len(rows)):
        for place in range(rows.shape[1]):
            prefetch(codes, rows[query, min(place + _ROWS_AHEAD, rows.shape[1] - 1)] * codes.shape[1])
            total, distance = splat(zero, 64), 0
            for word in range(words):
                bits = _word(codes, rows[query, place], word)
                total += where(bits, load(weights, 64 * (query * words + word), 64), zero)
                distance += count_bits(bits ^ queries[query, word])
            sums[query, place], distances[query, place] = sum_lanes(total), distance
