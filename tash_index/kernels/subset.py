"""Searching a subset: some rows whose codes have been gathered into full blocks, whatever their lists.

Of the estimate in `estimates.py`, only the terms of the probe depend on a row's list. They come down to
one *factor* f for the row, and one *nearness* N for the query and the list:

    L2:             s · weights·b + f + N,   N = |q - c|²,            f = s (s + radius) γ
    inner product:  s · weights·b + f · N,   N = -sharpness · q·c,    f = (1 + s γ / radius) / sharpness

So every list is scored once, and then every row. Where the lists are in groups, N is estimated from the
centroids' codes, and a row errs by both codes.
"""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, SIDE_BYTES
from .estimates import BLOCK_NUMBER, PROBE, scale_at
from .pipeline import Workspace, finish_call, finish_query, start_group
from .plan import BAD_QUERY, DONE, NO_ROOM, QUERIES_AND_RESULTS, Plan
from .probing import Effort, Probing, note_errors, standard_error
from .project import GROUP
from .route import (
    LIST_LANES,
    OFFSET,
    Route,
    Router,
    distance_of,
    fill_terms,
    plan_group,
    rank_more,
    stretch_of,
    take_up,
)
from .scan import Visible, plan_slots, row_of, scan_planned, visit_of
from .select import ZERO, clear, offer
from .simd.compiler import compact, entry_point, inline
from .simd.records import Record, array
from .simd.vector import (
    Vec,
    at_most,
    join,
    lesser,
    load,
    prefetch,
    prefetch_once,
    reinterpret,
    store,
    transpose,
    where,
)
from .tables import build_tables

# A row as `gather_codes` reads it: this header and then its code. A scale of 0 marks a row not yet copied.
HEADER = np.dtype([("scale", "<u2"), ("place", "<i4"), ("factor", "<f4")])
SPARE_BLOCKS = 3  # that hold a tile, however short the codes are

_PLACE_AT, _FACTOR_AT, _CODE_AT = 2, 6, HEADER.itemsize
_TILE_BYTES, _SCALE_BYTES = BLOCK * BLOCK, 2 * BLOCK
_BLOCKS_AHEAD = 4  # whose rows are prefetched
_PASS = 32 * BLOCK


class Subset(Record):
    """The rows in the slots from `start` up to, but without, `stop`."""

    visible: Visible  # blocks, and their `rows`
    start: int
    stop: int
    places: Array = array(np.int32)  # (slots,): where the nearness of each row's list is
    factors: Array = array(np.float32)  # (slots,)


@inline
def _four_rows(copies: Array, rows: Array, at: int) -> Vec:
    """16 bytes each of the slots 0, 8, 1 and 9 of `rows`, which is the order of a block's lanes."""
    size = copies.shape[1]
    first = join(load(copies, rows[0] * size + at, BLOCK), load(copies, rows[8] * size + at, BLOCK))
    return join(
        first, join(load(copies, rows[1] * size + at, BLOCK), load(copies, rows[9] * size + at, BLOCK))
    )


@inline
def _tile(copies: Array, rows: Array, at: int) -> Vec:
    """16 bytes of each of a block's `rows`, as the block holds them."""
    low = join(_four_rows(copies, rows, at), _four_rows(copies, rows[2:], at))
    high = join(_four_rows(copies, rows[4:], at), _four_rows(copies, rows[6:], at))
    return transpose(join(low, high))


@entry_point(array(np.uint8, 2), Subset)
def gather_codes(copies: Array, subset: Subset) -> bool:
    """Fill in a subset that starts at slot 0. False if a row is yet to be copied.

    `copies` is uint8 (all rows + 2, at least a header and a code).
    """
    blocks = subset.visible.blocks
    rows = subset.visible.rows
    places = subset.places
    factors = subset.factors
    size = copies.shape[1]
    side_at = blocks.shape[1] - BLOCK * SIDE_BYTES
    missing = 0
    for block in range(len(rows)):
        coming = rows[lesser(block + _BLOCKS_AHEAD, len(rows) - 1)]
        for slot in range(BLOCK):
            prefetch(copies, coming[slot] * size)
            prefetch(copies, coming[slot] * size + size - 1)
        own = rows[block]
        for at in range(0, side_at, _TILE_BYTES):  # the last may run over, into what is written next
            store(blocks[block:], at, _tile(copies, own, _CODE_AT + (at >> 4)))
        scales = blocks[block][side_at:]
        for slot in range(BLOCK):
            header = copies[own[slot]]
            store(scales, 2 * slot, load(header, 0, 2))
            store(places, block * BLOCK + slot, reinterpret(load(header, _PLACE_AT, 4), np.int32))
            store(factors, block * BLOCK + slot, reinterpret(load(header, _FACTOR_AT, 4), np.float32))

    for block in range(len(rows)):  # on its own, since a vector would wait for the single stores
        used = (1 << lesser(subset.stop - block * BLOCK, BLOCK)) - 1
        fields = reinterpret(load(blocks[block], side_at, _SCALE_BYTES), np.uint16)
        missing |= at_most(fields, 0) & used
        store(blocks[block], side_at, reinterpret(where(used, fields, 0), np.uint8))
    return not missing


@compact
def _estimate_lists(router: Router, route: Route, no_mask: Array) -> Array:
    """The nearness of each centroid, by its place in a scan of all the groups. Builds the tables."""
    squared = np.inf
    for group in range(router.top.count):
        squared = lesser(squared, plan_group(router, route, no_mask, group, group))
    build_tables(route.tables, np.sqrt(squared) * router.step_per_length)
    scan_planned(route.group_scan, router.groups.blocks, route.tables)
    return route.group_scan.estimates


@compact
def _score_lists(router: Router, route: Route, no_mask: Array, terms: Array) -> Array:
    """The nearness of each list, by its number. Builds the tables. `terms` is working space."""
    scores = route.top_scores
    rank_more(router, route, no_mask, ZERO, np.int64(1))
    squared = fill_terms(router, router.lists, route, route.lists[0], np.float64(route.scores[0]), terms)
    build_tables(route.tables, np.sqrt(squared) * router.step_per_length)
    for i in range(route.ranked):
        scores[route.lists[i]] = route.scores[i]
    for start in range(0, len(router.top.offsets), LIST_LANES):
        part = load(scores, start, LIST_LANES)
        if router.is_l2:
            part += distance_of(router, route, 0.0)
        else:
            part -= load(router.top.offsets, start, LIST_LANES) * stretch_of(router, route)
            part = part * 0.5 - route.shifted
        store(scores, start, part)
    return scores


@inline
def _as_score(router: Router, route: Route, number: int, nearness: float) -> float:
    if router.is_l2:
        return nearness - distance_of(router, route, 0.0)
    return 2 * (nearness + route.shifted) + router.lists.details[number, OFFSET] * stretch_of(router, route)


@inline
def _look_up(nearness: Array, places: Array, out: Array) -> None:
    for slot in range(BLOCK):
        out[slot] = nearness[places[slot]]


@compact
def _add_lists(subset: Subset, nearness: Array, is_l2: bool, estimates: Array, space: Array) -> None:
    """`estimates` has the subset's whole blocks. `space` is room for `_PASS` float32 values."""
    all_places = subset.places[subset.start & -BLOCK :][: len(estimates)]
    all_factors = subset.factors[subset.start & -BLOCK :]
    for start in range(0, len(estimates), _PASS):
        places = all_places[start : start + _PASS]
        # Two loops, since a processor loads integers faster, and a vector should not wait for single stores.
        for first in range(0, len(places), BLOCK):
            prefetch_once(all_places, start + first + _PASS)
            prefetch_once(all_factors, start + first)
            _look_up(nearness, places[first:], space[first:])
        for first in range(0, len(places), BLOCK):
            near = load(space, first, BLOCK)
            factors = load(all_factors, start + first, BLOCK)
            part = factors + near if is_l2 else factors * near
            store(estimates, start + first, load(estimates, start + first, BLOCK) + part)


@inline
def _list_of(router: Router, route: Route, place: int) -> int:
    return row_of(route.group_scan, router.groups, place) if len(router.centroids) else place


@compact
def _mean_error(
    router: Router, route: Route, effort: Effort, subset: Subset, nearness: Array, probing: Probing
) -> float:
    """The mean standard error of the shortlist's estimates."""
    best = probing.best
    terms = probing.scan.terms[0]
    first = subset.start & -BLOCK  # the slot whose label is 0
    for i in range(best.count):  # on its own, so that these cache misses overlap
        slot = first + best.labels[i]
        prefetch(subset.visible.blocks[slot >> 4], subset.visible.blocks.shape[1] - 1)
        prefetch(subset.visible.rows, slot)
        prefetch(router.lists.details[_list_of(router, route, np.int64(subset.places[slot]))], 0)
    total = 0.0
    for i in range(best.count):
        label = best.labels[i]
        place = np.int64(subset.places[first + label])
        number = _list_of(router, route, place)
        list_error = 0.0
        if len(router.centroids):
            visit = visit_of(route.group_scan, place)
            group = np.int64(visit[PROBE])
            squared = fill_terms(router, router.top, route, group, np.float64(route.top_scores[group]), terms)
            scale = scale_at(router.groups.blocks[visit[BLOCK_NUMBER]], place & BLOCK - 1)
            list_error = (
                effort.code_error
                * np.sqrt(squared)
                * scale
                * (1 if router.is_l2 else subset.factors[first + label])
            )
        score = _as_score(router, route, number, np.float64(nearness[place]))
        squared = fill_terms(router, router.lists, route, number, score, terms)
        note_errors(router, route, effort, number, squared, probing.errors[0])
        error = standard_error(subset.visible, probing, label)
        total += np.sqrt(error * error + list_error * list_error)
    return total / best.count


@compact
def _scan_subset(router: Router, route: Route, effort: Effort, subset: Subset, probing: Probing) -> bool:
    """Fill `probing.best` for a query that is taken up. False if the scan has no room."""
    visible = subset.visible
    scan = probing.scan
    no_mask = visible.row_mask
    if not plan_slots(scan, visible.blocks, subset.start, subset.stop):
        return False
    if len(router.centroids):
        nearness = _estimate_lists(router, route, no_mask)
    else:
        nearness = _score_lists(router, route, no_mask, scan.terms[0])

    for term in range(3):
        scan.terms[0, term] = 0
    scan_planned(scan, visible.blocks, route.tables)
    _add_lists(subset, nearness, router.is_l2, scan.estimates[: scan.scanned * BLOCK], probing.best.minima)
    clear(probing.best, effort.shortlist, ZERO)  # an exact cut, so that the rows' order does not matter
    offer(probing.best, scan.estimates, ZERO, scan.scanned * BLOCK)

    error = _mean_error(router, route, effort, subset, nearness, probing)
    probing.errors[0, 0] = 0
    probing.errors[0, 1] = error
    probing.count = 0
    return True


@entry_point(Plan, Effort, Subset, Workspace, *QUERIES_AND_RESULTS)
def search_subset(
    plan: Plan,
    effort: Effort,
    subset: Subset,
    work: Workspace,
    x: Array,
    pulled: Array,
    scores: Array,
    rows: Array,
) -> int:
    """The subset holds at least k rows, and the plan reranks."""
    if effort.shortlist > work.probing.best.most:
        return NO_ROOM
    route = work.route
    fine = plan.router.always_fine or not len(plan.router.centroids)  # estimated centroids err by far more
    for i in range(len(x)):
        row = i % GROUP
        if not row and not start_group(plan, work, x[i : i + GROUP], fine):
            return finish_call(plan, work, np.int64(BAD_QUERY))
        query = work.units[row] if plan.normalises else x[i]
        take_up(plan.router, route, route.projection, row, query, subset.visible.list_mask)
        if not _scan_subset(plan.router, route, effort, subset, work.probing):
            return finish_call(plan, work, np.int64(NO_ROOM))
        other = query if plan.normalises else pulled[i]
        finish_query(plan, effort, subset.visible, work, query, other, scores[i], rows[i])
    return finish_call(plan, work, np.int64(DONE))
