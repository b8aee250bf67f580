"""Estimating the scores of a block's 16 rows from a query's tables.

A row with scale s, bias γ and code b in list l scores

    base[l] + s · ((tilt[l] + curve · s) · γ + weights·b)

where `weights` is the query times the model's columns, times -2 for L2 and -1 for inner product.
`encoder/binary_model.py` explains the terms.
"""

import numpy as np

from ..arrays import Array
from .blocks import BLOCK, SCALE_SHIFT, SIDE_BYTES, lane_of
from .compiler import inline, subroutine
from .select import INFINITY
from .tables import CHUNK_BYTES, Tables
from .vector import (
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

BLOCK_NUMBER, PROBE, MASK = range(3)  # the columns of a visit: where, for which probe, and which slots
BASE, TILT, CURVE = range(3)  # the columns of a probe's terms

_WORDS = REGISTER_BYTES // 2
_SIDE = 2 * BLOCK


@inline
def _four_lookups(blocks: Array, at: int, tables: Array, table_at: int) -> Vec:
    first, second = load(blocks, at, REGISTER_BYTES), load(blocks, at + REGISTER_BYTES, REGISTER_BYTES)
    total = lookup(load(tables, table_at, REGISTER_BYTES), first & 15)
    total += lookup(load(tables, table_at + CHUNK_BYTES, REGISTER_BYTES), first >> 4)
    total += lookup(load(tables, table_at + REGISTER_BYTES, REGISTER_BYTES), second & 15)
    return total + lookup(load(tables, table_at + REGISTER_BYTES + CHUNK_BYTES, REGISTER_BYTES), second >> 4)


@inline
def _entry_sums(blocks: Array, block_at: int, ahead_at: int, entries: Array, span: tuple[int, int, int]) -> Vec:
    """One pass over one block: 16 sums of table entries. Prefetches the same part of a later block."""
    both, odd = splat(np.uint16(0), _WORDS), splat(np.uint16(0), _WORDS)
    chunk, end, table_at = span
    while True:
        prefetch(blocks, ahead_at + chunk)
        prefetch(blocks, ahead_at + chunk + CACHE_LINE)
        for part in range(0, CHUNK_BYTES, 2 * REGISTER_BYTES):
            total = _four_lookups(blocks, block_at + chunk + part, entries, table_at + 2 * chunk + part)
            # Words add both of their bytes at once; the odd bytes' share is taken out at the end.
            both += reinterpret(total, np.uint16)
            odd += reinterpret(total, np.uint16) >> 8
        chunk += CHUNK_BYTES
        if chunk >= end:
            break
    odd_sums = fold(odd, 8)
    return convert(join(fold(both, 8) - (odd_sums << 8), odd_sums), np.float32)


@inline
def _from_products(blocks: Array, side_at: int, products: Vec, terms: Array, probe: int) -> Vec:
    stored = reinterpret(load(blocks, side_at, _SIDE), np.uint16) ^ 0xFFFF
    scales = reinterpret(convert(stored, np.uint32) << SCALE_SHIFT, np.float32)
    biases = convert(reinterpret(load(blocks, side_at + _SIDE, _SIDE), np.int16), np.float32)
    slopes = multiply_add(splat(terms[probe, TILT], BLOCK), scales, terms[probe, CURVE])
    return multiply_add(splat(terms[probe, BASE], BLOCK), scales, multiply_add(products, slopes, biases))


@inline
def _span(tables: Tables, query: int, number: int) -> tuple[int, int, int]:
    return tables.spans[query, number, 0], tables.spans[query, number, 1], tables.spans[query, number, 2]


@inline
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
    side, passes = stride - BLOCK * SIDE_BYTES, np.uint64(tables.passes[query])
    constant, span, step = tables.constants[query], _span(tables, query, 0), tables.steps[query, 0]
    least, at = splat(INFINITY, BLOCK), 0
    for signed in visited:
        i = np.uint64(signed)  # spares numba's test for a negative index
        block_at, ahead_at = visits[i, BLOCK_NUMBER] * stride, visits[i + np.uint64(ahead), BLOCK_NUMBER] * stride
        prefetch(blocks, ahead_at + side)
        sums = _entry_sums(blocks, block_at, ahead_at, tables.entries, span)
        products = multiply_add(splat(constant, BLOCK), sums, step)
        for number in range(np.uint64(1), passes):
            sums = _entry_sums(blocks, block_at, ahead_at, tables.entries, _span(tables, query, number))
            products = multiply_add(products, sums, tables.steps[query, number])
        probe = np.uint64(first_probe + visits[i, PROBE])
        estimates = where(visits[i, MASK], _from_products(blocks, block_at + side, products, terms, probe), INFINITY)
        store(out, at, estimates)
        least, at = minimum(estimates, least), at + BLOCK
    return least_lane(least)


@subroutine
def estimate_exactly(block: Array, slot: int, weights: Array, terms: Array, probe: int, lanes: Array) -> np.float32:
    """One row's estimate from the unrounded weights."""
    code_bytes = len(block) // BLOCK - SIDE_BYTES
    total, lane = splat(np.float32(0), BLOCK), lane_of(slot)
    for byte in range(0, code_bytes, 2):  # a byte past the code meets weights of zero
        bits = block[BLOCK * byte + lane] | block[BLOCK * (byte + 1) + lane] << 8
        part = load(weights, 8 * byte, BLOCK)
        total += where(bits, part, part * -1)
    store(lanes, 0, _from_products(block, BLOCK * code_bytes, splat(sum_lanes(total), BLOCK), terms, probe))
    return lanes[slot]
