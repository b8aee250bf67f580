"""Estimating the scores of a block's 16 rows from a query's tables, by byte shuffles as in FastScan.

A row with scale s, bias γ and code b in the list of probe p scores

    base[p] + s · ((tilt[p] + curve[p] · s) · γ + weights·b)

where `weights` is the query times the model's columns, times -2 for L2 and -1 for inner product.
`encoder/lists/model.py` explains the terms.
"""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, SIDE_BYTES, decode_scales, lane_of
from .select import INFINITY
from .simd.compiler import compact, inline, subroutine
from .simd.vector import (
    CACHE_LINE,
    REGISTER_BYTES,
    Vec,
    convert,
    fold,
    join,
    lesser,
    load,
    lookup,
    multiply_add,
    prefetch_once,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)
from .tables import CHUNK_BYTES, Tables

BLOCK_NUMBER, PROBE, MASK = range(3)  # the columns of a visit: which block, for which probe, which slots
BASE, TILT, CURVE = range(3)  # the columns of a probe's terms

_WORDS = REGISTER_BYTES // 2
_FIELD_BYTES = 2 * BLOCK  # of a block's scales, or of its biases
_HALF_CHUNK = CHUNK_BYTES // 2
_PASS_BYTES = 64 * CHUNK_BYTES  # more would overflow a 16-bit sum


@inline
def _two_lookups(blocks: Array, at: int, entries: Array, table_at: int) -> Vec:
    codes = load(blocks, at, REGISTER_BYTES)
    low = lookup(load(entries, table_at, REGISTER_BYTES), codes & 15)
    return low + lookup(load(entries, table_at + CHUNK_BYTES, REGISTER_BYTES), codes >> 4)


@inline
def _entry_sums(blocks: Array, start: int, end: int, ahead: int, entries: Array, table_at: int) -> Vec:
    """The 16 sums of table entries over part of a block. Prefetches what lies `ahead` bytes further on."""
    both = odd = splat(np.uint16(0), _WORDS)
    while True:
        prefetch_once(blocks, start + ahead)
        prefetch_once(blocks, start + ahead + CACHE_LINE)
        for part in range(0, _HALF_CHUNK, REGISTER_BYTES):
            total = _two_lookups(blocks, start + part, entries, table_at + part)
            total += _two_lookups(blocks, start + part + _HALF_CHUNK, entries, table_at + part + _HALF_CHUNK)
            # Words add both of their bytes at once; the odd bytes' share is taken out at the end.
            both += reinterpret(total, np.uint16)
            odd += reinterpret(total, np.uint16) >> 8
        start += CHUNK_BYTES
        table_at += 2 * CHUNK_BYTES
        if start >= end:
            break
    odd_sums = fold(odd, 8)
    return convert(join(fold(both, 8) - (odd_sums << 8), odd_sums), np.float32)


@inline
def _products_in_passes(blocks: Array, block_at: int, code_bytes: int, ahead: int, tables: Tables) -> Vec:
    """weights·b where the tables have several levels, or the codes are too long for one sum."""
    products = splat(np.float32(tables.constant), BLOCK)
    for level in range(tables.levels):
        for start in range(0, code_bytes, _PASS_BYTES):
            end = lesser(start + _PASS_BYTES, code_bytes)
            sums = _entry_sums(
                blocks, block_at + start, block_at + end, ahead, tables.entries[level], 2 * start
            )
            products = multiply_add(products, sums, tables.steps[level])
    return products


@inline
def _scales(blocks: Array, side_at: int) -> Vec:
    return decode_scales(reinterpret(load(blocks, side_at, _FIELD_BYTES), np.uint16))


@inline
def _from_products(blocks: Array, side_at: int, products: Vec, terms: Array) -> Vec:
    scales = _scales(blocks, side_at)
    biases = convert(reinterpret(load(blocks, side_at + _FIELD_BYTES, _FIELD_BYTES), np.int16), np.float32)
    slopes = multiply_add(splat(terms[TILT], BLOCK), scales, terms[CURVE])
    return multiply_add(splat(terms[BASE], BLOCK), scales, multiply_add(products, slopes, biases))


@subroutine
def estimate_blocks(
    blocks: Array, visits: Array, count: int, ahead: int, tables: Tables, terms: Array, out: Array
) -> None:
    """Write to float32 `out` the 16 estimates of each of the first `count` visits.

    `visits` is int32 (count + ahead, 3) and `terms` float32 (probes, 3). Blocks are prefetched `ahead`
    visits before their turn.
    """
    stride = blocks.shape[1]
    code_bytes = stride - BLOCK * SIDE_BYTES
    one_pass = code_bytes <= _PASS_BYTES and tables.levels == 1
    constant = splat(np.float32(tables.constant), BLOCK)
    step = tables.steps[0]
    entries = tables.entries[0]
    for i in range(count):
        visit = visits[i]
        block_at = visit[BLOCK_NUMBER] * stride
        gap = visits[i + ahead, BLOCK_NUMBER] * stride - block_at
        prefetch_once(blocks, block_at + gap + code_bytes)
        if one_pass:
            sums = _entry_sums(blocks, block_at, block_at + code_bytes, gap, entries, np.int64(0))
            products = multiply_add(constant, sums, step)
        else:
            products = _products_in_passes(blocks, block_at, code_bytes, gap, tables)
        estimates = _from_products(blocks, block_at + code_bytes, products, terms[visit[PROBE]])
        store(out, i * BLOCK, where(visit[MASK], estimates, INFINITY))


@inline
def scale_at(block: Array, slot: int) -> np.float32:
    field = load(block, len(block) - BLOCK * SIDE_BYTES + 2 * slot, 2)
    return sum_lanes(decode_scales(reinterpret(field, np.uint16)))


@compact
def estimate_exactly(block: Array, slot: int, weights: Array, terms: Array) -> np.float32:
    """One row's estimate from the unrounded weights, given its uint8 block and its probe's terms."""
    code_bytes = len(block) // BLOCK - SIDE_BYTES
    lane = lane_of(slot)
    total = splat(np.float32(0), BLOCK)
    for byte in range(0, code_bytes, 2):  # a byte past the code meets weights of zero
        bits = block[BLOCK * byte + lane] | block[BLOCK * (byte + 1) + lane] << 8
        part = load(weights, 8 * byte, BLOCK)
        total += where(bits, part, part * -1)
    estimates = _from_products(block, BLOCK * code_bytes, splat(sum_lanes(total), BLOCK), terms)
    return sum_lanes(where(1 << slot, estimates, 0))
