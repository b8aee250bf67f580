"""A query's lookup tables: for every 4 code bits, the 16 signed sums of their weights.

Entries are shifted to start at 0 and rounded so that the four tables of bytes j and j + 4 of a chunk add
up within a byte. Every byte mixes strong and weak columns, so those sums are about equally large. When
the rounding is still too coarse (a query far from the centre of tight clusters), further levels carry
what the one before rounded away.
"""

from typing import Self

import numpy as np

from ..base.arrays import Array, aligned_zeros
from .simd.compiler import subroutine
from .simd.records import Record, array
from .simd.vector import convert, greater, load, multiply_add, splat, store

ENTRIES = 16
CHUNK_BITS = 64
CHUNK_BYTES = CHUNK_BITS // 8 * ENTRIES  # of a block's codes, and of their low or their high tables

_MOST_LEVELS = 4  # each adds 6 bits, and float32 has 24
_LARGEST_SUM = np.float32(252.9)  # four roundings may add 2
_SIGNS = (2 * (np.arange(ENTRIES) >> np.arange(4)[:, None] & 1) - 1).astype(np.float32)


class Tables(Record):
    """`weights·b ≈ constant + Σ step · (sum of entries)`, summed over the levels."""

    weights: Array = array(np.float32)  # (bits,): the query times the model's columns
    entries: Array = array(np.uint8, 2)  # (levels, 4 · bits); a chunk has its low tables, then its high ones
    steps: Array = array(np.float32)  # (levels,)
    levels: int  # 0 until built
    constant: float
    unrounded: Array = array(np.float32)  # (4 · bits,): what the levels so far leave of the entries

    @classmethod
    def for_bits(cls, bits: int) -> Self:
        """`bits` is a multiple of `CHUNK_BITS`."""
        return cls(
            weights=aligned_zeros((bits,), np.float32),
            entries=aligned_zeros((_MOST_LEVELS, 4 * bits), np.uint8),
            steps=np.empty(_MOST_LEVELS, np.float32),
            unrounded=aligned_zeros((4 * bits,), np.float32),
        )


@subroutine
def _sum_weights(tables: Tables) -> np.float32:
    """Fill in the unrounded entries and the constant. Returns the most that four tables can add up to."""
    weights = tables.weights
    unrounded = tables.unrounded
    widest = np.float32(1e-30)
    constant = np.float64(0)
    for chunk in range(len(weights) // CHUNK_BITS):
        for pair in range(4):
            peaks = np.float32(0)
            for member in range(4):
                byte = pair + (member >> 1) * 4
                half = member & 1
                four = weights[chunk * CHUNK_BITS + 8 * byte + 4 * half :]
                peak = (abs(four[0]) + abs(four[1])) + (abs(four[2]) + abs(four[3]))
                sums = splat(peak, ENTRIES)
                for bit in range(4):
                    sums = multiply_add(sums, load(_SIGNS, bit * ENTRIES, ENTRIES), four[bit])
                store(unrounded, (2 * chunk + half) * CHUNK_BYTES + byte * ENTRIES, sums)
                peaks += peak
            widest = greater(widest, peaks + peaks)
            constant -= peaks
    tables.constant = constant
    return widest


@subroutine
def build_tables(tables: Tables, coarsest_step: float) -> None:
    """Build the tables from their weights, unless they are built already and fine enough."""
    if tables.levels and (tables.levels == _MOST_LEVELS or tables.steps[tables.levels - 1] <= coarsest_step):
        return
    unrounded = tables.unrounded
    step = _sum_weights(tables) / _LARGEST_SUM
    for level in range(_MOST_LEVELS):
        last = step <= coarsest_step or level == _MOST_LEVELS - 1
        per_step = np.float32(1) / step
        entries = tables.entries[level]
        for offset in range(0, len(unrounded), ENTRIES):
            sums = load(unrounded, offset, ENTRIES)
            rounded = convert(multiply_add(splat(np.float32(0.5), ENTRIES), sums, per_step), np.int32)
            store(entries, offset, convert(rounded, np.uint8))
            if not last:
                store(unrounded, offset, multiply_add(sums + step / 2, convert(rounded, np.float32), -step))
        tables.steps[level] = step
        tables.levels = level + 1
        if last:
            break
        tables.constant -= np.float64(step) / 2 * (len(unrounded) // ENTRIES)
        step = np.float32(4) * step / _LARGEST_SUM
