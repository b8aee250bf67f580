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
def list_rows(mask: Array, rows: Array) -> None:
    """Fill int64 `rows` with the places that the uint8 `mask` allows. `rows` has one spare at its end."""
    count = 0
    for row in range(len(mask)):
        span(rows)[count] = row
        count += span(mask)[row] != 0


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
def mark(lists: Lists, positions: Array, rows: Array, masks: Array, table: Array, entries: Array) -> int:
    """Fill the `table` and `entries` of a `Visible` that shows these int64 `rows`. Returns the entries used.

    `positions` is int32 (all rows, copies), and `masks` a zeroed uint16 per block. `entries` has a spare.
    """
    for i in range(len(rows)):
        places = span(positions)[span(rows)[i]]
        for copy in range(len(places)):
            span(masks)[places[copy] >> 4] |= 1 << (places[copy] & BLOCK - 1)

    total = 0
    for number in range(len(table)):
        whole = span(lists.table)[number]
        start = total
        marked = 0
        for block in range(whole[START], whole[START] + (whole[USED] + BLOCK - 1 >> 4)):
            mask = np.int64(span(masks)[block])
            span(entries)[total, 0] = block
            span(entries)[total, 1] = mask
            total += mask != 0
            marked += count_bits(mask)
        entry = span(table)[number]
        entry[START] = start
        entry[USED] = (total - start) * BLOCK
        entry[LIVE] = marked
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
