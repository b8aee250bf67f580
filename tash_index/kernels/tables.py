"""Each query's lookup tables: for every 4 code bits, the 16 signed sums of their weights.

Entries have 6 bits, so that four of them add up in a byte. When that is too coarse (a few strong
columns, or a query far from the centre of tight clusters), the leading part of the code gets a coarse
pass of its own, and later passes carry only what that one rounded away.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .compiler import subroutine
from .vector import convert, greatest_lane, load, maximum, multiply_add, splat, store

ENTRIES = 16
CHUNK_BITS = 64
CHUNK_BYTES = CHUNK_BITS // 8 * ENTRIES  # of a block's codes, and of their low or their high tables
MOST_LEVELS = 4
PASS_CHUNKS = 64  # more would overflow a 16-bit sum
_MIDDLE = 31
_SIGNS = (2 * (np.arange(ENTRIES) >> np.arange(4)[:, None] & 1) - 1).astype(np.float32)


class Tables(NamedTuple):
    """`weights·b ≈ constant + Σ step · (sum of entries)`, summed over a query's passes."""

    entries: Array  # uint8, all queries' end to end; a chunk has its low halves' tables, then its high halves'
    passes: Array  # int32 (queries,)
    spans: Array  # int32 (queries, passes, 3): first and end offset in a block, and offset in `entries`
    steps: Array  # float32 (queries, passes)
    constants: Array  # float32 (queries,)


@subroutine
def build_tables(
    weights: Array, coarsest_step: float, tables: Tables, query: int, start: int, exact: Array, peaks: Array
) -> int:
    """Write one query's entries from `start` on, and return where they end.

    `exact` is room for the unrounded entries, and `peaks` for each chunk's largest.
    """
    chunks = len(peaks)
    for chunk in range(chunks):
        peak = splat(np.float32(0), ENTRIES)
        for nibble in range(CHUNK_BITS // 4):
            sums = splat(np.float32(0), ENTRIES)
            for bit in range(4):
                weight = weights[np.uint64(chunk * CHUNK_BITS + 4 * nibble + bit)]
                sums = multiply_add(sums, load(_SIGNS, bit * ENTRIES, ENTRIES), weight)
            store(exact, (2 * chunk + nibble % 2) * CHUNK_BYTES + nibble // 2 * ENTRIES, sums)
            peak = maximum(sums, peak)
        peaks[chunk] = greatest_lane(peak)

    passes, constant = 0, 0.0
    for level in range(MOST_LEVELS):
        largest, too_coarse = np.float32(1e-30), 0
        for chunk in range(chunks):
            largest = max(largest, peaks[chunk])
            if peaks[chunk] > _MIDDLE * coarsest_step and level < MOST_LEVELS - 1:
                too_coarse = chunk + 1
        step, covered = largest / np.float32(_MIDDLE + 0.45), too_coarse if too_coarse else chunks
        halfway, per_step = splat(np.float32(_MIDDLE + 0.5), ENTRIES), np.float32(1) / step
        for at in range(0, covered * 2 * CHUNK_BYTES, ENTRIES):
            sums = load(exact, at, ENTRIES)
            entries = convert(multiply_add(halfway, sums, per_step), np.int32)
            store(tables.entries, start + at, convert(entries, np.uint8))
            if too_coarse:
                store(exact, at, multiply_add(sums, convert(entries - _MIDDLE, np.float32), -step))
        for chunk in range(0, covered, PASS_CHUNKS):
            span = tables.spans[query, passes]
            span[0], span[1], span[2] = chunk * CHUNK_BYTES, min(chunk + PASS_CHUNKS, covered) * CHUNK_BYTES, start
            tables.steps[query, passes] = step
            passes += 1
        start += covered * 2 * CHUNK_BYTES
        constant -= float(step) * _MIDDLE * covered * (CHUNK_BITS // 4)
        if not too_coarse:
            break
        for chunk in range(covered):
            peaks[chunk] = step * np.float32(0.51)
    tables.passes[query], tables.constants[query] = passes, constant
    return start
