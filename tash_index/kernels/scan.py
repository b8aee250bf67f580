"""Searching the probed lists of a batch of queries.

Each query first scans its most promising lists, which gives it a shortlist and a score to beat. The
other lists are then scanned one at a time for all the queries that probe them, so each is fetched from
memory once. A batch too small to share lists scans everything in the first step. Ties go to the lower
list and slot, so the result is the same either way.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from .blocks import BIAS_UNIT, BLOCK, LIVE, START, USED, Lists
from .compiler import inline, kernel, subroutine
from .estimates import BASE, BLOCK_NUMBER, CURVE, MASK, PROBE, TILT, estimate_blocks, estimate_exactly
from .matmul import PANEL, multiply
from .norms import dot
from .route import GROUP, length_of, padded, quantize
from .select import LARGEST, SLACK, cut, cutoff, report, smallest, sort
from .tables import CHUNK_BITS, CHUNK_BYTES, MOST_LEVELS, PASS_CHUNKS, Tables, build_tables
from .vector import CACHE_LINE, aligned, at_most, load, lowest_bit, prefetch

_PREFETCH_BYTES = 3072
_MOST_AHEAD = 64  # visits
_SHARING = 2  # queries per list from which scanning list by list pays
_LOW_WORD = 0xFFFFFFFF  # a label is the probe above the position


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


class _Shortlists(NamedTuple):
    """Each query's best rows so far. They pile up, and are cut back to `size` when there is no room."""

    values: Array  # float32 (queries, room + SLACK)
    labels: Array  # int64 (queries, room)
    counts: Array
    limits: Array  # the score to beat
    size: int


@inline
def _blocks_in(table: Array, number: int) -> int:
    return (table[number, USED] + BLOCK - 1) // BLOCK


@inline
def _plan_visits(allowed: Allowed, number: int, probe: int, visits: Array, count: int) -> int:
    """Append a list's blocks to `visits`, and return their new count."""
    start = allowed.table[number, START]
    for entry in range(start, start + _blocks_in(allowed.table, number)):
        block, mask = (allowed.blocks[entry, 0], allowed.blocks[entry, 1]) if len(allowed.blocks) else (entry, -1)
        visits[count, BLOCK_NUMBER], visits[count, PROBE], visits[count, MASK] = block, probe, mask
        count += 1
    return count


@inline
def _label(visits: Array, first_visit: int, index: int, first_probe: int) -> int:
    visit = visits[first_visit + index // BLOCK]
    return (first_probe + visit[PROBE]) << 32 | visit[BLOCK_NUMBER] * BLOCK + index % BLOCK


@subroutine
def _list_terms(model: Model, query: Array, length: float, probes: Array, products: Array, terms: Array) -> float:
    """Fill in each probe's terms; return how much of the query its nearest centroid leaves."""
    along_centre = 0.0 if model.is_l2 else np.float64(dot(query, model.centre))
    squared, left = length * length, np.inf
    for j in range(len(probes)):
        radius, product = np.float64(model.radii[probes[j]]), along_centre + products[j]
        if model.is_l2:
            rest = squared + radius * radius - 2 * product
            terms[j, BASE], terms[j, TILT], terms[j, CURVE] = rest, radius * BIAS_UNIT, BIAS_UNIT
        else:
            along = min(max(product / max(radius, 1e-30), -length), length)
            rest = squared - along * along
            terms[j, BASE], terms[j, TILT], terms[j, CURVE] = -product, -along * BIAS_UNIT, 0
        left = min(left, rest)
    return np.sqrt(max(left, 0.0))


@subroutine
def _scan_promising(
    blocks: Array,
    allowed: Allowed,
    probes: Array,
    wanted: int,
    tables: Tables,
    terms: Array,
    query: int,
    best: _Shortlists,
    scratch: tuple[Array, Array, Array, Array],
) -> None:
    """Start a query's shortlist from its `wanted` nearest lists, and cross those out in `probes`."""
    visits, values, labels, minima = scratch
    first_probe, limit, count = query * len(probes), LARGEST, 0
    if wanted < len(probes):
        for j in range(len(probes)):
            values[j] = terms[first_probe + j, BASE]
        limit = cutoff(values, len(probes), wanted, np.int64(0))[0]
    for j in range(len(probes)):
        if terms[first_probe + j, BASE] <= limit:
            count, probes[j] = _plan_visits(allowed, probes[j], j, visits, count), -1
    stride = blocks.shape[1]
    ahead = _PREFETCH_BYTES // stride + 1
    for i in range(ahead):
        visits[count + i, BLOCK_NUMBER] = 0
        for at in range(0, stride, CACHE_LINE):
            prefetch(blocks, visits[i, BLOCK_NUMBER] * stride + at)
    estimate_blocks(blocks, visits, range(count), ahead, tables, query, terms, first_probe, values)
    found, worst = smallest(values, count * BLOCK, best.size, labels, minima), -LARGEST
    for j in range(found):
        best.values[query, j], best.labels[query, j] = values[j], _label(visits, 0, labels[j], first_probe)
        worst = max(worst, values[j])
    best.counts[query], best.limits[query] = found, worst if found == best.size else LARGEST


@subroutine
def _admit(estimates: Array, visits: Array, first_visit: int, count: int, probe: int, query: int, best: _Shortlists) -> None:
    """Add to a query's shortlist those of `count` blocks' estimates that meet its limit."""
    values, labels, held = best.values[query], best.labels[query], best.counts[query]
    for start in range(0, count * BLOCK, SLACK):
        bits = at_most(load(estimates, start, SLACK), best.limits[query])
        if count * BLOCK - start < SLACK:
            bits &= (1 << count * BLOCK - start) - 1
        if held + SLACK > len(labels):
            held, best.limits[query] = cut(values, labels, held, best.size)
        while bits:
            index = start + lowest_bit(bits)
            values[held], labels[held] = estimates[index], _label(visits, first_visit, index, probe)
            held, bits = held + 1, bits & bits - 1
    best.counts[query] = held


@subroutine
def _scan_shared(
    blocks: Array,
    allowed: Allowed,
    probes: Array,
    tables: Tables,
    terms: Array,
    best: _Shortlists,
    scratch: tuple[Array, Array, Array, Array],
) -> None:
    """Scan the lists that are not crossed out in `probes`, each for all of its queries in turn."""
    visits, estimates, ends, pairs = scratch
    queries, nprobe = probes.shape
    for query in range(queries):
        for j in range(nprobe):
            ends[probes[query, j] + 1] += 1
    count = total = 0
    for number in range(-1, len(ends) - 1):
        if number >= 0 and ends[number + 1]:
            count = _plan_visits(allowed, number, np.int64(0), visits, count)
        ends[number + 1], total = total, total + ends[number + 1]
    for i in range(_MOST_AHEAD):
        visits[count + i, BLOCK_NUMBER] = 0
    for query in range(queries):
        for j in range(nprobe):
            at = ends[probes[query, j] + 1]
            pairs[at, 0], pairs[at, 1], ends[probes[query, j] + 1] = query, query * nprobe + j, at + 1

    first, ahead = 0, _PREFETCH_BYTES // blocks.shape[1] + 1
    for number in range(len(ends) - 1):
        count = _blocks_in(allowed.table, number) if ends[number + 1] > ends[number] else 0
        for pair in range(ends[number], ends[number + 1]):
            query, probe, following = np.int64(pairs[pair, 0]), np.int64(pairs[pair, 1]), min(pair + 1, total - 1)
            _prefetch_query(tables, terms, pairs[following, 0], pairs[following, 1])
            reach = min(ahead * (1 + pair - ends[number]), count + ahead, _MOST_AHEAD)
            least = estimate_blocks(blocks, visits, range(first, first + count), reach, tables, query, terms, probe, estimates)
            if least <= best.limits[query]:
                _admit(estimates, visits, first, count, probe, query, best)
        first += count


@inline
def _prefetch_query(tables: Tables, terms: Array, query: int, probe: int) -> None:
    start = tables.spans[query, 0, 2]
    for at in range(start, start + 2 * tables.spans[query, 0, 1], CACHE_LINE):
        prefetch(tables.entries, at)
    prefetch(terms, probe * terms.shape[1])


@subroutine
def _finish(
    lists: Lists, weights: Array, terms: Array, best: _Shortlists, ranked: bool, lanes: Array, scores: Array, rows: Array
) -> None:
    """Turn shortlists into results, in the order of exact estimates if `ranked`."""
    for query in range(len(rows)):
        values, labels, found = best.values[query], best.labels[query], best.counts[query]
        if found > best.size:
            found = cut(values, labels, found, best.size)[0]
        for j in range(found):
            probe, position = labels[j] >> 32, labels[j] & _LOW_WORD
            block, slot = position // BLOCK, position % BLOCK
            labels[j] = lists.rows[block, slot]
            if ranked:
                values[j] = estimate_exactly(lists.blocks[block], slot, weights[query], terms, probe, lanes)
        if ranked:
            found = cut(values, labels, found, rows.shape[1])[0]
            sort(values, labels, found)
        report(values, labels, found, scores[query], rows[query])


@kernel
def scan(
    queries: Array,
    probes: Array,
    products: Array,
    model: Model,
    lists: Lists,
    allowed: Allowed,
    ranked: bool,
    scores: Array,
    rows: Array,
) -> int:
    """Fill `scores` and `rows`, given what `route` found; `probes` is used up.

    Returns the fewest rows that any query's lists held, and leaves each query's count in `products[:, 0]`.
    """
    (count, k), nprobe, nlist = rows.shape, probes.shape[1], len(model.radii)
    held, most_blocks = np.empty(count, np.float32), 0
    for query in range(count):
        blocks = live = 0
        for number in probes[query]:
            blocks, live = blocks + _blocks_in(allowed.table, number), live + allowed.table[number, LIVE]
        held[query], most_blocks = live, max(most_blocks, blocks)
    size, chunks = k + k // 4 + 6 if ranked else k, len(model.gains) // CHUNK_BITS
    shared = count * nprobe >= _SHARING * nlist and count > 4 and nprobe > 2
    promising = 1 + nprobe // 16 if shared else nprobe

    most_passes, room = MOST_LEVELS * (chunks // PASS_CHUNKS + 1), 2 * size + SLACK if shared else size
    entries = np.empty(count * MOST_LEVELS * chunks * 2 * CHUNK_BYTES + CACHE_LINE, np.uint8)
    tables = Tables(
        entries,
        np.empty(count, np.int32),
        np.empty((count, most_passes, 3), np.int32),
        np.empty((count, most_passes), np.float32),
        np.empty(count, np.float32),
    )
    best = _Shortlists(
        np.empty((count, room + SLACK), np.float32),
        np.empty((count, room), np.int64),
        np.empty(count, np.int64),
        np.empty(count, np.float32),
        size,
    )
    terms = np.empty((count * nprobe, 3), np.float32)
    weights = np.empty((count if ranked else 1, len(model.gains)), np.float32)
    exact, peaks = np.empty(chunks * 2 * CHUNK_BYTES, np.float32), np.empty(chunks, np.float32)
    work = np.zeros(padded(queries.shape[1]), np.float32)
    pairs = np.empty((min(count, GROUP), len(work) // 2), np.int32)
    sums, units = np.empty((len(pairs), len(model.panels) * PANEL), np.int32), np.empty(GROUP, np.float32)
    values = np.empty(max(most_blocks * BLOCK, nprobe) + SLACK, np.float32)
    minima = np.empty(3 * size + 2 * SLACK, np.float32)
    visits = np.empty((max(most_blocks, len(lists.blocks) * shared) + _MOST_AHEAD, 3), np.int32)
    scratch = visits, values, np.empty(len(values), np.int64), minima

    end, factor = aligned(entries), np.float32(-2 if model.is_l2 else -1)
    for first in range(0, count, GROUP):
        members = min(GROUP, count - first)
        for i in range(members):
            units[i] = quantize(queries[first + i], model.origin, work, pairs[i])
        multiply(pairs, model.panels, sums, members)
        for i in range(members):
            query, length = first + i, np.float64(length_of(units[i]))
            own = weights[query if ranked else 0]
            for j in range(len(own)):
                own[j] = factor * units[i] * model.gains[j] * np.float32(sums[i, j])
            left = _list_terms(model, queries[query], length, probes[query], products[query], terms[query * nprobe :])
            end = build_tables(own, -factor * left * model.step_per_length, tables, query, end, exact, peaks)
            _scan_promising(lists.blocks, allowed, probes[query], promising, tables, terms, query, best, scratch)
    if shared:
        order = np.zeros(nlist + 1, np.int32), np.empty((count * nprobe, 2), np.int32)
        _scan_shared(lists.blocks, allowed, probes, tables, terms, best, (visits, values, *order))
    _finish(lists, weights, terms, best, ranked, minima, scores, rows)
    fewest = LARGEST
    for query in range(count):
        products[query, 0], fewest = held[query], min(fewest, held[query])
    return int(fewest)
