"""Each query's lookup tables: for every 4 code bits, the 16 signed sums of their weights.

Entries are shifted to start at 0 and rounded so that the four tables of bytes j and j + 4 of a chunk add
up within a byte. Every byte mixes strong and weak columns, so those sums are about equally large. When
the rounding is still too coarse (a query far from the centre of tight clusters), further passes carry
what the one before rounded away.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .simd.compiler import subroutine
from .simd.vector import convert, load, multiply_add, splat, store

ENTRIES = 16
CHUNK_BITS = 64
CHUNK_BYTES = CHUNK_BITS // 8 * ENTRIES  # of a block's codes, and of their low or their high tables
MOST_LEVELS = 4
_LARGEST_SUM = np.float32(252.9)  # four roundings may add 2
_SIGNS = (2 * (np.arange(ENTRIES) >> np.arange(4)[:, None] & 1) - 1).astype(np.float32)


class Tables(NamedTuple):
    """`weights·b ≈ constant + Σ step · (sum of entries)`, summed over a query's levels."""

    entries: Array  # uint8, all queries' end to end; a chunk has its bytes' low tables, then their high ones
    starts: Array  # int64 (queries + 1,): offsets in `entries`
    steps: Array  # float32 (queries, MOST_LEVELS)
    constants: Array  # float32 (queries,)


@subroutine
def build_tables(weights: Array, coarsest_step: float, tables: Tables, query: int, exact: Array) -> None:
    """Write one query's entries after those of the one before. `exact` is room for the unrounded ones."""
    widest, constant = np.float32(1e-30), 0.0
    for chunk in range(len(weights) // CHUNK_BITS):
        for pair in range(4):
            peaks = np.float32(0)
            for member in range(4):
                byte, half = pair + member // 2 * 4, member % 2
                at = np.uint64(chunk * CHUNK_BITS + 8 * byte + 4 * half)
                a, b = weights[at], weights[at + np.uint64(1)]
                c, d = weights[at + np.uint64(2)], weights[at + np.uint64(3)]
                peak = (abs(a) + abs(b)) + (abs(c) + abs(d))
                sums = multiply_add(splat(peak, ENTRIES), load(_SIGNS, 0, ENTRIES), a)
                sums = multiply_add(sums, load(_SIGNS, ENTRIES, ENTRIES), b)
                sums = multiply_add(sums, load(_SIGNS, 2 * ENTRIES, ENTRIES), c)
                sums = multiply_add(sums, load(_SIGNS, 3 * ENTRIES, ENTRIES), d)
                store(exact, (2 * chunk + half) * CHUNK_BYTES + byte * ENTRIES, sums)
                peaks += peak
            widest, constant = max(widest, 2 * peaks), constant - np.float64(peaks)

    start, step = tables.starts[query], np.float32(widest / _LARGEST_SUM)
    for level in range(MOST_LEVELS):
        last, per_step = step <= coarsest_step or level == MOST_LEVELS - 1, np.float32(1) / step
        for offset in range(0, len(exact), ENTRIES):
            sums = load(exact, offset, ENTRIES)
            entries = convert(multiply_add(splat(np.float32(0.5), ENTRIES), sums, per_step), np.int32)
            store(tables.entries, start + offset, convert(entries, np.uint8))
            if not last:
                store(exact, offset, multiply_add(sums + step / 2, convert(entries, np.float32), -step))
        tables.steps[query, level], start = step, start + len(exact)
        if last:
            break
        constant -= np.float64(step) / 2 * (len(exact) // ENTRIES)
        step = np.float32(4) * step / _LARGEST_SUM
    tables.starts[query + 1], tables.constants[query] = start, constant
