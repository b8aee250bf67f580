"""Searching the probed lists: tables, scan, selection and, if no rerank follows, exact estimates.

A row with scale s, bias γ and code b in list l scores

    base[l] + s · ((tilt[l] + curve · s) · γ + weights·b)

where `weights` is the query times the model's columns, times -2 for L2 and -1 for inner product.
`encoder/binary_model.py` explains the terms.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import BIAS_UNIT, BLOCK, LIVE, SCALE_SHIFT, SIDE_BYTES, START, USED, Lists, lane_of
from .compiler import inline, kernel, subroutine
from .matmul import PANEL, multiply
from .norms import dot
from .route import GROUP, length_of, padded, quantize
from .select import INFINITY, SLACK, cut, report, smallest, sort
from .tables import CHUNK_BITS, CHUNK_BYTES, MOST_LEVELS, PASS_CHUNKS, Tables, build_tables
from .vector import (
    CACHE_LINE,
    REGISTER_BYTES,
    Vec,
    convert,
    fold,
    join,
    load,
    lookup,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

_WORDS = REGISTER_BYTES // 2
_SIDE = 2 * BLOCK
_PREFETCH_BYTES = 3072
_BLOCK, _PROBE, _MASK = range(3)  # columns of `visits`


class Model(NamedTuple):
    origin: Array  # float32 (d,): the data's centre for L2, zeros for inner product
    centre: Array  # float32 (d,)
    panels: Array  # int8 digits of the columns
    gains: Array  # float32, padded to whole chunks: what one unit of each column is worth
    radii: Array  # float32 (lists,): each centroid's distance from `origin`
    step_per_length: float  # the coarsest table step allowed, per unit of distance to the nearest centroid
    is_l2: bool


class Allowed(NamedTuple):
    """The blocks that hold allowed rows, grouped by list. No filter has an empty `blocks`."""

    table: Array  # as `Lists.table`, but START and USED count entries of `blocks`, and LIVE allowed rows
    blocks: Array  # int32 (entries, 2): a block, and a bit for each allowed slot


@inline
def _four_lookups(blocks: Array, at: int, tables: Array, table_at: int) -> Vec:
    first, second = load(blocks, at, REGISTER_BYTES), load(blocks, at + REGISTER_BYTES, REGISTER_BYTES)
    total = lookup(load(tables, table_at, REGISTER_BYTES), first & 15)
    total += lookup(load(tables, table_at + CHUNK_BYTES, REGISTER_BYTES), first >> 4)
    total += lookup(load(tables, table_at + REGISTER_BYTES, REGISTER_BYTES), second & 15)
    return total + lookup(load(tables, table_at + REGISTER_BYTES + CHUNK_BYTES, REGISTER_BYTES), second >> 4)


@inline
def _entry_sums(blocks: Array, block_at: int, ahead_at: int, tables: Tables, number: int) -> Vec:
    """One pass over one block: 16 sums of table entries. Prefetches the same part of a later block."""
    both, odd = splat(np.uint16(0), _WORDS), splat(np.uint16(0), _WORDS)
    chunk, end, base = tables.passes[number, 0], tables.passes[number, 1], tables.passes[number, 2]
    while chunk < end:
        prefetch(blocks, ahead_at + chunk)
        prefetch(blocks, ahead_at + chunk + CACHE_LINE)
        for part in range(0, CHUNK_BYTES, 2 * REGISTER_BYTES):
            total = _four_lookups(blocks, block_at + chunk + part, tables.rounded, base + 2 * chunk + part)
            # Words add both of their bytes at once; the odd bytes' share is taken out at the end.
            both += reinterpret(total, np.uint16)
            odd += reinterpret(total, np.uint16) >> 8
        chunk += CHUNK_BYTES
    odd_sums = fold(odd, 8)
    return convert(join(fold(both, 8) - (odd_sums << 8), odd_sums), np.float32)


@inline
def _estimates(blocks: Array, side_at: int, products: Vec, terms: Array, probe: int, curve: float) -> Vec:
    stored = reinterpret(load(blocks, side_at, _SIDE), np.uint16) ^ 0xFFFF
    scales = reinterpret(convert(stored, np.uint32) << SCALE_SHIFT, np.float32)
    biases = convert(reinterpret(load(blocks, side_at + _SIDE, _SIDE), np.int16), np.float32)
    slopes = multiply_add(splat(terms[probe, 1], BLOCK), scales, curve)
    return multiply_add(splat(terms[probe, 0], BLOCK), scales, multiply_add(products, slopes, biases))


@subroutine
def _scan(
    blocks: Array,
    visits: Array,
    count: int,
    tables: Tables,
    passes: int,
    constant: np.float32,
    terms: Array,
    curve: float,
    out: Array,
) -> None:
    stride = blocks.shape[1]
    side, ahead = stride - BLOCK * SIDE_BYTES, _PREFETCH_BYTES // stride + 1
    for i in range(count):
        block_at = visits[i, _BLOCK] * stride
        ahead_at = visits[min(i + ahead, count - 1), _BLOCK] * stride
        prefetch(blocks, ahead_at + side)
        products = splat(constant, BLOCK)
        for number in range(passes):
            sums = _entry_sums(blocks, block_at, ahead_at, tables, number)
            products = multiply_add(products, sums, tables.steps[number])
        estimates = _estimates(blocks, block_at + side, products, terms, visits[i, _PROBE], curve)
        store(out, i * BLOCK, where(visits[i, _MASK], estimates, INFINITY))


@subroutine
def _list_terms(
    model: Model, query: Array, length: float, probes: Array, products: Array, terms: Array
) -> float:
    """Fill in each probe's base and tilt; return how much of the query its nearest centroid leaves."""
    along_centre = 0.0
    if not model.is_l2:
        along_centre = dot(query, model.centre)
    left = squared = np.float64(length) ** 2
    for j in range(len(probes)):
        radius = np.float64(model.radii[probes[j]])
        if model.is_l2:
            rest = squared + radius * radius - 2 * products[j]
            terms[j, 0], terms[j, 1] = rest, radius * BIAS_UNIT
        else:
            along = min(max((along_centre + products[j]) / max(radius, 1e-30), -length), length)
            rest = squared - along * along
            terms[j, 0], terms[j, 1] = -(along_centre + products[j]), -along * BIAS_UNIT
        left = min(left, rest) if j else rest
    return np.sqrt(max(left, 0.0))


@subroutine
def _plan_visits(table: Array, allowed: Array, probes: Array, visits: Array) -> None:
    count = 0
    for probe in range(len(probes)):
        start = table[probes[probe], START]
        for entry in range(start, start + (table[probes[probe], USED] + BLOCK - 1) // BLOCK):
            block, mask = (allowed[entry, 0], allowed[entry, 1]) if len(allowed) else (entry, -1)
            visits[count, _BLOCK], visits[count, _PROBE], visits[count, _MASK] = block, probe, mask
            count += 1


@subroutine
def _rescore(
    blocks: Array, visit: Array, slot: int, weights: Array, terms: Array, curve: float, lanes: Array
) -> np.float32:
    """One row's estimate from the unrounded weights."""
    block, code_bytes = blocks[visit[_BLOCK]], blocks.shape[1] // BLOCK - SIDE_BYTES
    total, lane = splat(np.float32(0), BLOCK), lane_of(slot)
    for byte in range(0, code_bytes, 2):  # a byte past the code meets weights of zero
        bits = block[BLOCK * byte + lane] | block[BLOCK * (byte + 1) + lane] << 8
        part = load(weights, 8 * byte, BLOCK)
        total += where(bits, part, part * -1)
    products = splat(sum_lanes(total), BLOCK)
    store(lanes, 0, _estimates(block, BLOCK * code_bytes, products, terms, visit[_PROBE], curve))
    return lanes[slot]


@kernel
def scan(
    queries: Array,
    order: Array,
    probes: Array,
    products: Array,
    model: Model,
    lists: Lists,
    allowed: Allowed,
    least_rows: int,
    ranked: bool,
    scores: Array,
    rows: Array,
) -> int:
    """Search the queries numbered in `order`, given what `route` found for all of them.

    A query whose lists hold fewer than `least_rows` rows is skipped. Returns how many were, and moves
    their numbers to the front of `order`.
    """
    k, group, chunks = rows.shape[1], min(len(order), GROUP), len(model.gains) // CHUNK_BITS
    shortlist = k + k // 4 + 6 if ranked else k
    curve = BIAS_UNIT if model.is_l2 else np.float32(0)
    most_passes = MOST_LEVELS * (chunks // PASS_CHUNKS + 1)
    tables = Tables(
        np.empty((chunks, 2 * CHUNK_BYTES), np.float32),
        np.empty(chunks, np.float32),
        np.empty((MOST_LEVELS * chunks, 2 * CHUNK_BYTES), np.uint8),
        np.empty((most_passes, 3), np.int64),
        np.empty(most_passes, np.float32),
    )
    work = np.zeros(padded(queries.shape[1]), np.float32)
    pairs = np.empty((group, len(work) // 2), np.int32)
    sums = np.empty((group, len(model.panels) * PANEL), np.int32)
    units = np.empty(group, np.float32)
    weights = np.empty(len(model.gains), np.float32)
    terms = np.empty((probes.shape[1], 2), np.float32)
    minima = np.empty(3 * shortlist + 2 * SLACK, np.float32)
    most_blocks = _most_blocks(allowed.table, probes, order)
    visits = np.empty((most_blocks, 3), np.int32)
    values = np.empty(most_blocks * BLOCK + SLACK, np.float32)
    labels = np.empty(most_blocks * BLOCK, np.int32)
    skipped = 0
    for first in range(0, len(order), GROUP):
        members = min(GROUP, len(order) - first)
        for i in range(members):
            units[i] = quantize(queries[order[first + i]], model.origin, work, pairs[i])
        multiply(pairs, model.panels, sums, members)
        for i in range(members):
            query = order[first + i]
            count, held = _extent(allowed.table, probes[query])
            if held < least_rows:
                order[skipped] = query
                skipped += 1
                continue
            _plan_visits(allowed.table, allowed.blocks, probes[query], visits)
            left = _list_terms(
                model, queries[query], length_of(units[i]), probes[query], products[query], terms
            )
            factor = np.float32(-2 if model.is_l2 else -1)
            for j in range(len(weights)):
                weights[j] = factor * units[i] * model.gains[j] * np.float32(sums[i, j])
            passes, constant = build_tables(weights, -factor * left * model.step_per_length, tables)
            _scan(lists.blocks, visits, count, tables, passes, constant, terms, curve, values)
            found = smallest(values, count * BLOCK, shortlist, labels, minima)
            for j in range(found):
                visit, slot = visits[labels[j] // BLOCK], labels[j] % BLOCK
                labels[j] = lists.rows[visit[_BLOCK], slot]
                if ranked:
                    values[j] = _rescore(lists.blocks, visit, slot, weights, terms, curve, minima)
            if ranked:
                found = cut(values, labels, found, k)
                sort(values, labels, found)
            report(values, labels, found, scores[query], rows[query])
    return skipped


@inline
def _extent(table: Array, probes: Array) -> tuple[int, int]:
    """The blocks and the live rows in these lists."""
    blocks = held = 0
    for j in range(len(probes)):
        blocks += (table[probes[j], USED] + BLOCK - 1) // BLOCK
        held += table[probes[j], LIVE]
    return blocks, held


@inline
def _most_blocks(table: Array, probes: Array, order: Array) -> int:
    most = 0
    for i in range(len(order)):
        most = max(most, _extent(table, probes[order[i]])[0])
    return most
