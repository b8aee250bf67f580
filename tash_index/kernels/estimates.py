"""Estimating the scores of a block's 16 rows from a query's tables.

A row with scale s, bias γ and code b in list l scores

    base[l] + s · ((tilt[l] + curve · s) · γ + weights·b)

where `weights` is the query times the model's columns, times -2 for L2 and -1 for inner product.
`encoder/binary_model.py` explains the terms.
"""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, SCALE_SHIFT, SIDE_BYTES, lane_of
from .select import INFINITY
from .simd.compiler import inline, subroutine
from .simd.vector import (
    CACHE_LINE,
    REGISTER_BYTES,
    Vec,
    convert,
    fold,
    join,
    least_lane,
    load,
    lookup,
    minimum,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)
from .tables import CHUNK_BYTES, Tables

BLOCK_NUMBER, PROBE, MASK = range(3)  # the columns of a visit: where, for which probe, and which slots
BASE, TILT, CURVE = range(3)  # the columns of a probe's terms

_WORDS = REGISTER_BYTES // 2
_SIDE = 2 * BLOCK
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
    both, odd = splat(np.uint16(0), _WORDS), splat(np.uint16(0), _WORDS)
    while True:
        prefetch(blocks, start + ahead)
        prefetch(blocks, start + ahead + CACHE_LINE)
        for part in range(0, _HALF_CHUNK, REGISTER_BYTES):
            total = _two_lookups(blocks, start + part, entries, table_at + part)
            total += _two_lookups(blocks, start + part + _HALF_CHUNK, entries, table_at + part + _HALF_CHUNK)
            # Words add both of their bytes at once; the odd bytes' share is taken out at the end.
            both += reinterpret(total, np.uint16)
            odd += reinterpret(total, np.uint16) >> 8
        start, table_at = start + CHUNK_BYTES, table_at + 2 * CHUNK_BYTES
        if start >= end:
            break
    odd_sums = fold(odd, 8)
    return convert(join(fold(both, 8) - (odd_sums << 8), odd_sums), np.float32)


@inline
def _products_in_passes(blocks: Array, block_at: int, ahead: int, tables: Tables, query: int) -> Vec:
    side = blocks.shape[1] - BLOCK * SIDE_BYTES
    products, table_at, level = splat(tables.constants[query], BLOCK), tables.starts[query], 0
    while table_at < tables.starts[query + 1]:
        for start in range(0, side, _PASS_BYTES):
            end = min(start + _PASS_BYTES, side)
            sums = _entry_sums(
                blocks, block_at + start, block_at + end, ahead, tables.entries, table_at + 2 * start
            )
            products = multiply_add(products, sums, tables.steps[query, level])
        table_at, level = table_at + 2 * _whole_chunks(side), level + 1
    return products


@inline
def _whole_chunks(length: int) -> int:
    return (length + CHUNK_BYTES - 1) // CHUNK_BYTES * CHUNK_BYTES


@inline
def _from_products(blocks: Array, side_at: int, products: Vec, terms: Array, probe: int) -> Vec:
    stored = reinterpret(load(blocks, side_at, _SIDE), np.uint16) ^ 0xFFFF
    scales = reinterpret(convert(stored, np.uint32) << SCALE_SHIFT, np.float32)
    biases = convert(reinterpret(load(blocks, side_at + _SIDE, _SIDE), np.int16), np.float32)
    slopes = multiply_add(splat(terms[probe, TILT], BLOCK), scales, terms[probe, CURVE])
    return multiply_add(splat(terms[probe, BASE], BLOCK), scales, multiply_add(products, slopes, biases))


@subroutine
def estimate_blocks(
    blocks: Array,
    visits: Array,
    visited: range,
    ahead: int,
    tables: Tables,
    query: int,
    terms: Array,
    first_probe: int,
    out: Array,
) -> np.float32:
    """Write the estimates of these visits to `out`, and return the least. Prefetches `ahead` visits on."""
    stride = blocks.shape[1]
    side, table_at = stride - BLOCK * SIDE_BYTES, tables.starts[query]
    one_pass = side <= _PASS_BYTES and tables.starts[query + 1] - table_at == 2 * _whole_chunks(side)
    constant, step = splat(tables.constants[query], BLOCK), tables.steps[query, 0]
    least, at = splat(INFINITY, BLOCK), 0
    for signed in visited:
        i = np.uint64(signed)  # spares numba's test for a negative index
        block_at = visits[i, BLOCK_NUMBER] * stride
        gap = visits[i + np.uint64(ahead), BLOCK_NUMBER] * stride - block_at
        prefetch(blocks, block_at + gap + side)
        if one_pass:
            sums = _entry_sums(blocks, block_at, block_at + side, gap, tables.entries, table_at)
            products = multiply_add(constant, sums, step)
        else:
            products = _products_in_passes(blocks, block_at, gap, tables, query)
        probe = np.uint64(first_probe + visits[i, PROBE])
        estimates = where(
            visits[i, MASK], _from_products(blocks, block_at + side, products, terms, probe), INFINITY
        )
        store(out, at, estimates)
        least, at = minimum(estimates, least), at + BLOCK
    return least_lane(least)


@subroutine
def estimate_exactly(
    block: Array, slot: int, weights: Array, terms: Array, probe: int, lanes: Array
) -> np.float32:
    """One row's estimate from the unrounded weights."""
    code_bytes = len(block) // BLOCK - SIDE_BYTES
    total, lane = splat(np.float32(0), BLOCK), lane_of(slot)
    for byte in range(0, code_bytes, 2):  # a byte past the code meets weights of zero
        bits = block[BLOCK * byte + lane] | block[BLOCK * (byte + 1) + lane] << 8
        part = load(weights, 8 * byte, BLOCK)
        total += where(bits, part, part * -1)
    store(lanes, 0, _from_products(block, BLOCK * code_bytes, splat(sum_lanes(total), BLOCK), terms, probe))
    return lanes[slot]
