"""Preparing a filter for the scan. `stores/lists/filtering.py` says which way suits which filter."""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, LIVE, SIDE_BYTES, START, USED, Lists, offset_of
from .scan import Visible, allowed_slots
from .simd.compiler import entry_point, kernel
from .simd.records import array
from .simd.spans import span
from .simd.vector import CACHE_LINE, at_most, count_bits, lesser, load, lowest_bit, prefetch

_SAMPLED_BLOCKS = 3
_AHEAD = 8  # blocks to prefetch


@entry_point(array(np.uint8), array(np.int32))
def list_rows(mask: Array, rows: Array) -> None:
    """Fill `rows` with the places that the mask allows."""
    count = 0
    whole = len(mask) & -CACHE_LINE
    for start in range(0, whole, CACHE_LINE):
        bits = ~at_most(load(mask, start, CACHE_LINE), 0)
        while bits:
            rows[count] = start + lowest_bit(bits)
            bits &= bits - 1
            count += 1
    for row in range(whole, len(mask)):
        if mask[row]:
            rows[count] = row
            count += 1


@entry_point(array(np.int32), array(np.uint8))
def fill_mask(rows: Array, mask: Array) -> None:
    for i in range(len(rows)):
        mask[rows[i]] = 1


@entry_point(array(np.uint8), int, int, array(np.uint8))
def mask_between(values: Array, low: int, high: int, mask: Array) -> None:
    """Set `mask` to 1 where a value lies from `low` up to, but without, `high`, and elsewhere to 0."""
    for i in range(len(values)):
        mask[i] = np.uint8(values[i] - low) < np.uint8(high - low)  # lower values wrap around


@entry_point(Visible, array(np.uint8), array(np.int64), array(np.int64))
def count_in_sample(lists: Visible, row_mask: Array, allowed: Array, sizes: Array) -> None:
    """Count the slots that the (rows,) mask allows in the first full blocks of evenly spaced lists.

    Fills `allowed` and `sizes`, the slots looked at, with an entry for each of those lists.
    """
    table = lists.table
    for i in range(len(allowed)):
        entry = table[i * len(table) // len(allowed)]
        blocks = lesser(entry[USED] // BLOCK, _SAMPLED_BLOCKS)
        count = 0
        for block in range(entry[START], entry[START] + blocks):
            count += count_bits(allowed_slots(lists.rows[block], lists.per_copy, row_mask))
        allowed[i] = count
        sizes[i] = blocks * BLOCK


@kernel
def mark(lists: Lists, positions: Array, rows: Array, masks: Array, table: Array, entries: Array) -> int:
    """Fill the `table` and `entries` of a `Visible` that shows these int32 `rows`. Returns the entries used.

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
