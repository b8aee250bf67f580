"""Searching the probed lists of a batch of queries.

Each query first scans its most promising lists, which gives it a shortlist and a score to beat. The
other lists are then scanned one at a time for all the queries that probe them, so each is fetched from
memory once. A batch too small to share lists scans everything in the first step. Ties go to the lower
list and slot, so the result is the same either way.
"""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .blocks import BIAS_UNIT, BLOCK, LIVE, START, USED, Lists
from .estimates import BASE, BLOCK_NUMBER, CURVE, MASK, PROBE, TILT, estimate_blocks, estimate_exactly
from .route import Routed
from .select import LARGEST, SLACK, ZERO, cut, cutoff, label_room, report, report_best, smallest
from .simd.compiler import inline, kernel, subroutine
from .simd.scratch import scratch
from .simd.vector import CACHE_LINE, at_most, load, lowest_bit, prefetch
from .tables import MOST_LEVELS, Tables, build_tables

_PREFETCH_BYTES = 6144
_MOST_AHEAD = 64  # visits
_SHARING = 4  # queries per list from which scanning list by list pays
_LOW_WORD = 0xFFFFFFFF  # a label is the probe above the position


class Model(NamedTuple):
    radii: Array  # float32 (lists,): each centroid's distance from the routes' origin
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
def _ahead(blocks: Array) -> int:
    """How many visits ahead of the scan to prefetch."""
    return min(_PREFETCH_BYTES // blocks.shape[1] + 1, _MOST_AHEAD)


@inline
def _blocks_in(table: Array, number: int) -> int:
    return (table[number, USED] + BLOCK - 1) // BLOCK


@inline
def _plan_visits(allowed: Allowed, number: int, probe: int, visits: Array, count: int) -> int:
    """Append a list's blocks to `visits`, and return their new count."""
    start = allowed.table[number, START]
    for entry in range(start, start + _blocks_in(allowed.table, number)):
        block, mask = (
            (allowed.blocks[entry, 0], allowed.blocks[entry, 1]) if len(allowed.blocks) else (entry, -1)
        )
        visits[count, BLOCK_NUMBER], visits[count, PROBE], visits[count, MASK] = block, probe, mask
        count += 1
    return count


@inline
def _label(visits: Array, first_visit: int, index: int, first_probe: int) -> int:
    visit = visits[first_visit + index // BLOCK]
    return (first_probe + visit[PROBE]) << 32 | visit[BLOCK_NUMBER] * BLOCK + index % BLOCK


@subroutine
def _list_terms(model: Model, length: float, probes: Array, products: Array, terms: Array) -> float:
    """Fill in each probe's terms; return how much of the query its nearest centroid leaves."""
    squared, left = length * length, np.inf
    for j in range(len(probes)):
        radius, product = model.radii[probes[j]], products[j]
        if model.is_l2:
            rest = squared - 2 * product + radius * radius
            terms[j, BASE], terms[j, TILT], terms[j, CURVE] = rest, radius * BIAS_UNIT, BIAS_UNIT
        else:
            along = min(max(product / max(radius, 1e-30), -length), length)
            rest = squared - along * along
            terms[j, BASE], terms[j, TILT], terms[j, CURVE] = -product, -along * BIAS_UNIT, 0
        left = min(left, rest)
    return np.sqrt(max(left, 0.0))


@inline
def _plan_promising(
    blocks: Array,
    allowed: Allowed,
    probes: Array,
    first_probe: int,
    wanted: int,
    terms: Array,
    visits: Array,
    values: Array,
) -> int:
    """Plan and prefetch the visits to a query's `wanted` nearest lists, and cross those out in `probes`."""
    limit, count = LARGEST, ZERO
    if wanted < len(probes):
        for j in range(len(probes)):
            values[j] = terms[first_probe + j, BASE]
        limit = cutoff(values, len(probes), wanted, ZERO)[0]
    for j in range(len(probes)):
        if terms[first_probe + j, BASE] <= limit:
            count, probes[j] = _plan_visits(allowed, np.int64(probes[j]), j, visits, count), -1
    for i in range(_ahead(blocks)):
        visits[count + i, BLOCK_NUMBER] = 0
        for at in range(0, blocks.shape[1], CACHE_LINE):
            prefetch(blocks, visits[i, BLOCK_NUMBER] * blocks.shape[1] + at)
    return count


@inline
def _first_shortlist(
    count: int, first_probe: int, query: int, best: _Shortlists, room: tuple[Array, Array, Array, Array]
) -> None:
    visits, values, labels, minima = room
    found, worst = smallest(values, count * BLOCK, best.size, labels, minima), -LARGEST
    for j in range(found):
        best.values[query, j], best.labels[query, j] = (
            values[j],
            _label(visits, ZERO, labels[j], first_probe),
        )
        worst = max(worst, values[j])
    best.counts[query], best.limits[query] = found, worst if found == best.size else LARGEST


@subroutine
def _start_queries(
    routed: Routed,
    model: Model,
    blocks: Array,
    allowed: Allowed,
    shared: bool,
    tables: Tables,
    terms: Array,
    best: _Shortlists,
    exact: Array,
    room: tuple[Array, Array, Array, Array],
) -> None:
    tables.starts[0], visits, values = 0, room[0], room[1]
    for query in range(len(routed.lengths)):
        probes, first_probe = routed.probes[query, : routed.counts[query]], query * routed.probes.shape[1]
        length, promising = (
            np.float64(routed.lengths[query]),
            1 + len(probes) // 16 if shared else len(probes),
        )
        left = _list_terms(model, length, probes, routed.products[query], terms[first_probe:])
        count = _plan_promising(blocks, allowed, probes, first_probe, promising, terms, visits, values)
        build_tables(routed.weights[query], left * model.step_per_length, tables, query, exact)
        estimate_blocks(
            blocks, visits, range(count), _ahead(blocks), tables, query, terms, first_probe, values
        )
        _first_shortlist(count, first_probe, query, best, room)


@subroutine
def _admit(
    estimates: Array, visits: Array, first_visit: int, count: int, probe: int, query: int, best: _Shortlists
) -> None:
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
    routed: Routed,
    tables: Tables,
    terms: Array,
    best: _Shortlists,
    room: tuple[Array, Array, Array, Array],
) -> None:
    """Scan the lists that are not crossed out in `probes`, each for all of its queries in turn."""
    visits, estimates, ends, pairs = room
    probes, (queries, nprobe) = routed.probes, routed.probes.shape
    for number in range(len(ends)):
        ends[number] = 0
    for query in range(queries):
        for j in range(routed.counts[query]):
            ends[probes[query, j] + 1] += 1
    count = total = ZERO
    for number in range(-1, len(ends) - 1):
        if number >= 0 and ends[number + 1]:
            count = _plan_visits(allowed, number, ZERO, visits, count)
        ends[number + 1], total = total, total + ends[number + 1]
    for i in range(_MOST_AHEAD):
        visits[count + i, BLOCK_NUMBER] = 0
    for query in range(queries):
        for j in range(routed.counts[query]):
            at = ends[probes[query, j] + 1]
            pairs[at, 0], pairs[at, 1], ends[probes[query, j] + 1] = query, query * nprobe + j, at + 1

    first, ahead = ZERO, _ahead(blocks)
    for number in range(len(ends) - 1):
        count = _blocks_in(allowed.table, number) if ends[number + 1] > ends[number] else 0
        for pair in range(ends[number], ends[number + 1]):
            query, probe, following = pairs[pair, 0], pairs[pair, 1], min(pair + 1, total - 1)
            _prefetch_query(tables, terms, pairs[following, 0], pairs[following, 1])
            reach = min(ahead * (1 + pair - ends[number]), count + ahead, _MOST_AHEAD)
            least = estimate_blocks(
                blocks, visits, range(first, first + count), reach, tables, query, terms, probe, estimates
            )
            if least <= best.limits[query]:
                _admit(estimates, visits, first, count, probe, query, best)
        first += count


@inline
def _prefetch_query(tables: Tables, terms: Array, query: int, probe: int) -> None:
    for at in range(tables.starts[query], tables.starts[query + 1], CACHE_LINE):
        prefetch(tables.entries, at)
    prefetch(terms, probe * terms.shape[1])


@subroutine
def _finish(
    lists: Lists,
    weights: Array,
    terms: Array,
    best: _Shortlists,
    ranked: bool,
    lanes: Array,
    scores: Array,
    rows: Array,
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
            report_best(values, labels, found, scores[query], rows[query])
        else:
            report(values, labels, found, scores[query], rows[query])


@kernel
def scan(
    routed: Routed, model: Model, lists: Lists, allowed: Allowed, ranked: bool, scores: Array, rows: Array
) -> None:
    """Fill (n, k) `scores` and `rows`, padding where the lists hold too few.

    Uses up `routed.probes`, and leaves in `routed.counts` how many rows each query's lists held.
    """
    (count, k), probes, weights = rows.shape, routed.probes, routed.weights
    nprobe, nlist, held = probes.shape[1], len(model.radii), scratch(count, np.int32)
    most_blocks = all_probes = 0
    for query in range(count):
        blocks = live = 0
        for j in range(routed.counts[query]):
            number = probes[query, j]
            blocks, live = blocks + _blocks_in(allowed.table, number), live + allowed.table[number, LIVE]
        held[query], most_blocks = live, max(most_blocks, blocks)
        all_probes += routed.counts[query]
    size, table_bytes = k + k // 4 + 6 if ranked else k, 4 * weights.shape[1]
    shared = all_probes >= max(_SHARING * nlist, 3 * count) and count > 4
    places = 2 * size + SLACK if shared else size

    tables = Tables(
        scratch(count * MOST_LEVELS * table_bytes, np.uint8),
        scratch(count + 1, np.int64),
        scratch((count, MOST_LEVELS), np.float32),
        scratch(count, np.float32),
    )
    best = _Shortlists(
        scratch((count, places + SLACK), np.float32),
        scratch((count, places), np.int64),
        scratch(count, np.int64),
        scratch(count, np.float32),
        size,
    )
    terms, exact = scratch((count * nprobe, 3), np.float32), scratch(table_bytes, np.float32)
    values = scratch(max(most_blocks * BLOCK, nprobe) + SLACK, np.float32)
    visits = scratch((max(most_blocks, len(lists.blocks) * shared) + _MOST_AHEAD, 3), np.int32)
    labels, minima = scratch(label_room(len(values)), np.int64), scratch(3 * size + 2 * SLACK, np.float32)
    ends, pairs = scratch((nlist + 1) * shared, np.int32), scratch((all_probes * shared, 2), np.int64)

    _start_queries(
        routed,
        model,
        lists.blocks,
        allowed,
        shared,
        tables,
        terms,
        best,
        exact,
        (visits, values, labels, minima),
    )
    if shared:
        _scan_shared(lists.blocks, allowed, routed, tables, terms, best, (visits, values, ends, pairs))
    _finish(lists, weights, terms, best, ranked, minima, scores, rows)
    for query in range(count):
        routed.counts[query] = held[query]
