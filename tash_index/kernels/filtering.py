"""Preparing a filter for the scan. `stores/lists/filtering.py` says which way suits which filter."""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, LIVE, SIDE_BYTES, START, USED, Lists, offset_of
from .scan import allowed_slots
from .simd.compiler import kernel
from .simd.spans import span
from .simd.vector import CACHE_LINE, count_bits, lesser, lowest_bit, prefetch

_SAMPLED_BLOCKS = 3
_AHEAD = 8  # blocks to prefetch


@kernel
def count_in_sample(lists: Lists, spill: int, row_mask: Array, allowed: Array, sizes: Array) -> None:
    """Count the slots that the uint8 (rows,) mask allows in the first full blocks of evenly spaced lists.

    Fills int64 `allowed` and `sizes`, the slots looked at, with an entry for each of those lists.
    """
    table = span(lists.table)
    for i in range(len(allowed)):
        entry = table[i * len(table) // len(allowed)]
        blocks = lesser(entry[USED] // BLOCK, _SAMPLED_BLOCKS)
        count = 0
        for block in range(entry[START], entry[START] + blocks):
            count += count_bits(allowed_slots(span(lists.rows)[block], spill, span(row_mask)))
        allowed[i] = count
        sizes[i] = blocks * BLOCK


@kernel
def mark(positions: Array, owners: Array, masks: Array, table: Array, entries: Array) -> int:
    """Fill the zeroed `table` and the `entries` of a `Visible` that shows the int32 `positions`.

    `owners` is each block's list, and `masks` a zeroed uint16 per block. Returns the number of entries.
    """
    lists = span(table)
    for i in range(len(positions)):
        position = span(positions)[i]
        block = position >> 4
        entry = lists[span(owners)[block]]
        entry[USED] += BLOCK * (span(masks)[block] == 0)
        entry[LIVE] += 1
        span(masks)[block] |= 1 << (position & BLOCK - 1)

    # A counting sort of the marked blocks by list. START runs down from each list's end.
    total = 0
    for number in range(len(lists)):
        total += lists[number, USED] // BLOCK
        lists[number, START] = total
    for block in range(len(masks) - 1, -1, -1):
        mask = span(masks)[block]
        if mask:
            entry = lists[span(owners)[block]]
            entry[START] -= 1
            span(entries)[entry[START], 0] = block
            span(entries)[entry[START], 1] = mask
    return total


@kernel
def pack(lists: Lists, table: Array, entries: Array, packed: Lists) -> None:
    """Copy the slots that `table` and `entries` mark, as in `Visible`, to the empty lists `packed`."""
    blocks = span(lists.blocks)
    code_bytes = blocks.shape[1] // BLOCK - SIDE_BYTES
    for number in range(len(table)):
        position = packed.table[number, START] * BLOCK
        for entry in range(table[number, START], table[number, START] + table[number, USED] // BLOCK):
            for at in range(0, blocks.shape[1], CACHE_LINE):
                prefetch(blocks[entries[lesser(entry + _AHEAD, len(entries) - 1), 0]], at)
            block = entries[entry, 0]
            mask = np.int64(entries[entry, 1])
            while mask:
                slot = lowest_bit(mask)
                mask &= mask - 1
                target = span(packed.blocks)[position >> 4]
                place = position & BLOCK - 1
                for byte in range(code_bytes + SIDE_BYTES):
                    target[offset_of(byte, place, code_bytes)] = blocks[
                        block, offset_of(byte, slot, code_bytes)
                    ]
                span(packed.rows)[position >> 4, place] = span(lists.rows)[block, slot]
                position += 1
