"""The memory layout of the inverted lists, and moving standalone codes in and out of it.

A block holds 16 rows: for each code byte 16 bytes, one per row; then 16 scales; then 16 biases. Slot s
keeps its code bytes in lane `2 (s % 8) + s // 8`, which is the order in which the scan's sums come out.
A standalone code is the code bytes, the scale, the bias and the list number, all little-endian.

A scale is the 16 bits after a float32's sign, inverted, so that zeroed memory reads as NaN: empty and
removed slots then lose every comparison and need no test of their own.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .simd.compiler import entry_point, inline, kernel
from .simd.records import array
from .simd.vector import Vec, at_most, choose, convert, count_bits, lesser, load, reinterpret

BLOCK = 16
_SCALE_BYTES = 2 * BLOCK
SIDE_BYTES = 4  # scale and bias
TRAILING_BYTES = SIDE_BYTES + 4  # and the list number
_SCALE_SHIFT = 15
LEAST_STORED_SCALE = 0x100  # anything lower is infinite or NaN
BIAS_UNIT = np.float32(4 / 32767)


class Lists(NamedTuple):
    blocks: Array  # uint8 (blocks, BLOCK * (code bytes + SIDE_BYTES)); the scan reads into the last, a spare
    rows: Array  # int32 (blocks, BLOCK): the entry in each slot: see `BlockLists`
    table: Array  # int64 (lists, 4), with the columns below


START, USED, CAPACITY, LIVE = range(4)  # first block; slots filled; slots reserved; rows not removed


@inline
def decode_scales(stored: Vec) -> Vec:
    """float32 scales from their uint16 fields."""
    return reinterpret(convert(stored ^ 0xFFFF, np.uint32) << _SCALE_SHIFT, np.float32)


@inline
def encode_scale(scale: np.float32) -> np.uint16:
    """The field of the nearest scale that one can hold."""
    return np.uint16(~(reinterpret(scale, np.int32) + (1 << _SCALE_SHIFT - 1) >> _SCALE_SHIFT))


@inline
def lane_of(slot: int) -> int:
    return 2 * (slot & 7) + (slot >> 3)


@inline
def offset_of(byte: int, slot: int, code_bytes: int) -> int:
    """Where a block keeps this byte of a slot's standalone code."""
    if byte < code_bytes:
        return BLOCK * byte + lane_of(slot)
    side = byte - code_bytes
    return BLOCK * (code_bytes + side // 2 * 2) + 2 * slot + side % 2


@kernel
def append(lists: Lists, codes: Array, chosen: Array, first_row: int, positions: Array) -> bool:
    """Add each code to its chosen list and note its position. If a list lacks room, change nothing."""
    table, stored = lists.table, codes.shape[1] - TRAILING_BYTES + SIDE_BYTES
    fits = True
    for i in range(len(codes)):
        entry = table[chosen[i]]
        positions[i] = entry[START] * BLOCK + entry[USED]
        entry[USED] += 1
        fits &= entry[USED] <= entry[CAPACITY]
    for i in range(len(codes)):
        if not fits:
            table[chosen[i], USED] -= 1
            continue
        block, slot = positions[i] // BLOCK, positions[i] % BLOCK
        for byte in range(stored):
            lists.blocks[block, offset_of(byte, slot, stored - SIDE_BYTES)] = codes[i, byte]
        lists.rows[block, slot] = first_row + i
        table[chosen[i], LIVE] += 1
    return fits


@inline
def copy_out(blocks: Array, position: int, code: Array, erase: bool) -> None:
    stored, block, slot = blocks.shape[1] // BLOCK, blocks[position // BLOCK], position % BLOCK
    for byte in range(stored):
        offset = offset_of(byte, slot, stored - SIDE_BYTES)
        code[byte] = block[offset]
        if erase:
            block[offset] = 0


@kernel
def fetch(blocks: Array, owners: Array, table: Array, positions: Array, codes: Array, erase: bool) -> None:
    """Copy the standalone code at each position to `codes`, and remove it from its list if asked."""
    for i in range(len(positions)):
        copy_out(blocks, positions[i], codes[i], erase)
        owner = owners[positions[i] // BLOCK]
        if erase:
            table[owner, LIVE] -= 1
        for byte in range(4):
            codes[i, codes.shape[1] - 4 + byte] = owner >> 8 * byte & 255


@inline
def _stored_scale(blocks: Array, block: int, slot: int) -> int:
    at = blocks.shape[1] - BLOCK * SIDE_BYTES + 2 * slot
    return blocks[block, at] | blocks[block, at + 1] << 8


@kernel
def locate(lists: Lists, chosen: Array, positions: Array) -> None:
    """Note the position of each live row in the chosen blocks."""
    for block in chosen:
        for slot in range(BLOCK):
            if _stored_scale(lists.blocks, block, slot):
                positions[lists.rows[block, slot]] = block * BLOCK + slot


@entry_point(array(np.uint8, 2), array(np.int32, 2), array(np.int64, 2), array(np.uint8))
def audit(blocks: Array, rows: Array, table: Array, seen: Array) -> bool:
    """Count each list's rows into LIVE, and mark them in `seen`, whose last place is spare.

    The first three are as in `Lists`. False if a slot is malformed or its row does not exist.
    """
    side = blocks.shape[1] - BLOCK * SIDE_BYTES
    spare = len(seen) - 1
    fine = True
    for number in range(len(table)):
        entry = table[number]
        for index in range(0, entry[CAPACITY], BLOCK):
            block = entry[START] + (index >> 4)
            scales = reinterpret(load(blocks[block], side, _SCALE_BYTES), np.uint16)
            taken = ~at_most(scales, 0) & 0xFFFF
            valid = ~at_most(scales, LEAST_STORED_SCALE - 1) & (1 << lesser(entry[USED] - index, BLOCK)) - 1
            valid &= at_most(reinterpret(load(rows[block], 0, BLOCK), np.uint32), spare - 1) if spare else 0
            fine &= taken & ~valid == 0
            entry[LIVE] += count_bits(taken)
            for slot in range(BLOCK):
                seen[choose((taken & valid) >> slot & 1 != 0, rows[block, slot], spare)] = 1
    return fine
