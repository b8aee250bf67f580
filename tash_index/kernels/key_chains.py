"""A chained hash table from string keys to rows, laid out as in `id_chains`.

Strings are in Arrow's layout: string i is `text[offsets[i] : offsets[i + 1]]`.
"""

import numpy as np

from ..base.arrays import Array
from .simd.compiler import inline, kernel
from .simd.vector import prefetch

_GROUP = 32  # keys whose cache misses overlap; one by one, each waits for four of them
_FNV_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


@inline
def _bucket(offsets: Array, text: Array, number: int, heads: Array) -> np.int64:
    """FNV-1a, with its high half folded in because the low bits mix poorly."""
    state = _FNV_BASIS
    for at in range(offsets[number], offsets[number + 1]):
        state = (state ^ np.uint64(text[at])) * _FNV_PRIME
    return np.int64(state ^ state >> np.uint64(32)) & len(heads) - 1


@inline
def _equal(offsets: Array, text: Array, row: int, other_offsets: Array, other: Array, number: int) -> bool:
    start = offsets[row]
    other_start = other_offsets[number]
    length = offsets[row + 1] - start
    if length != other_offsets[number + 1] - other_start:
        return False
    differing = 0
    for at in range(length):
        differing |= text[start + at] ^ other[other_start + at]
    return differing == 0


@kernel
def link(offsets: Array, text: Array, first: int, heads: Array, links: Array) -> None:
    """Enter the rows from `first` on that have a key."""
    for row in range(first, len(offsets) - 1):
        if offsets[row] < offsets[row + 1]:
            bucket = _bucket(offsets, text, row, heads)
            links[row] = heads[bucket]
            heads[bucket] = row


@inline
def _start_group(
    offsets: Array,
    text: Array,
    heads: Array,
    links: Array,
    wanted_offsets: Array,
    wanted_text: Array,
    first: int,
    rows: Array,
) -> None:
    """Fill `rows` with the head of the chain of each wanted key from `first` on, and prefetch its key."""
    count = min(_GROUP, len(wanted_offsets) - 1 - first)
    for at in range(count):
        rows[at] = _bucket(wanted_offsets, wanted_text, first + at, heads)
        prefetch(heads, rows[at])
    for at in range(count):
        rows[at] = heads[rows[at]]
        prefetch(offsets, rows[at])
        prefetch(links, rows[at])
    for at in range(count):
        if rows[at] >= 0:
            prefetch(text, offsets[rows[at]])
            prefetch(offsets, links[rows[at]])  # where the chain goes on


@kernel
def find(
    offsets: Array,
    text: Array,
    live: Array,
    heads: Array,
    links: Array,
    wanted_offsets: Array,
    wanted_text: Array,
    every: bool,
    out: Array,
) -> int:
    """As `id_chains.find`, for the wanted keys."""
    count = 0
    chain_heads = np.empty(_GROUP, np.int64)
    for number in range(len(wanted_offsets) - 1):
        if number % _GROUP == 0:
            _start_group(offsets, text, heads, links, wanted_offsets, wanted_text, number, chain_heads)
        before = count
        row = chain_heads[number % _GROUP]
        while row >= 0 and (every or count == before):
            is_equal = _equal(offsets, text, row, wanted_offsets, wanted_text, number)
            if is_equal and (len(live) == 0 or live[row]):
                if count < len(out):
                    out[count] = row
                count += 1
            row = links[row]
        if count == before and not every:
            out[count] = -1
            count += 1
    return count
