"""A query's lookup tables: for every 4 code bits, the 16 signed sums of their weights.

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
    """Each chunk has the tables of its bytes' low halves, then those of their high halves."""

    exact: Array  # float32 (chunks, 2 * CHUNK_BYTES): what no pass has covered yet
    peaks: Array  # float32 (chunks,): the largest magnitude in each chunk of `exact`
    rounded: Array  # uint8 (MOST_LEVELS * chunks, 2 * CHUNK_BYTES)
    passes: Array  # int64 (passes, 3): first and end offset in a block, and offset in `rounded`
    steps: Array  # float32 (passes,): the worth of one unit of the pass's entries


@subroutine
def build_tables(weights: Array, coarsest_step: float, tables: Tables) -> tuple[int, np.float32]:
    """Returns the number of passes and a constant: `weights·b ≈ constant + Σ step · (sum of entries)`."""
    chunks = len(tables.peaks)
    for chunk in range(chunks):
        peak = splat(np.float32(0), ENTRIES)
        for nibble in range(CHUNK_BITS // 4):
            sums = splat(np.float32(0), ENTRIES)
            for bit in range(4):
                weight = weights[chunk * CHUNK_BITS + 4 * nibble + bit]
                sums = multiply_add(sums, load(_SIGNS, bit * ENTRIES, ENTRIES), weight)
            store(tables.exact, (2 * chunk + nibble % 2) * CHUNK_BYTES + nibble // 2 * ENTRIES, sums)
            peak = maximum(sums, peak)
        tables.peaks[chunk] = greatest_lane(peak)

    passes, constant = 0, 0.0
    for level in range(MOST_LEVELS):
        largest, too_coarse = np.float32(1e-30), 0
        for chunk in range(chunks):
            largest = max(largest, tables.peaks[chunk])
            if tables.peaks[chunk] > _MIDDLE * coarsest_step and level < MOST_LEVELS - 1:
                too_coarse = chunk + 1
        step, covered = largest / np.float32(_MIDDLE + 0.45), too_coarse if too_coarse else chunks
        base, per_step = level * chunks * 2 * CHUNK_BYTES, np.float32(1) / step
        for start in range(0, covered * 2 * CHUNK_BYTES, ENTRIES):
            exact = load(tables.exact, start, ENTRIES)
            entries = convert(
                multiply_add(splat(np.float32(_MIDDLE + 0.5), ENTRIES), exact, per_step), np.int32
            )
            store(tables.rounded, base + start, convert(entries, np.uint8))
            if too_coarse:
                store(tables.exact, start, multiply_add(exact, convert(entries - _MIDDLE, np.float32), -step))
        for chunk in range(0, covered, PASS_CHUNKS):
            tables.passes[passes, 0] = chunk * CHUNK_BYTES
            tables.passes[passes, 1] = min(chunk + PASS_CHUNKS, covered) * CHUNK_BYTES
            tables.passes[passes, 2] = base
            tables.steps[passes] = step
            passes += 1
        constant -= float(step) * _MIDDLE * covered * (CHUNK_BITS // 4)
        if not too_coarse:
            break
        for chunk in range(covered):
            tables.peaks[chunk] = step * np.float32(0.51)
    return passes, np.float32(constant)
