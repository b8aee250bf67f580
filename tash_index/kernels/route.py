"""Routing: putting the lists in the order in which a query should probe them, as far as it asks.

With y = x - origin, list l has the *score* `offsets[l] · stretch - 2 · sharpness[l] · y·centroid[l]`, where
the stretch is |y| for lists of varied length and otherwise 1. Scores come about in one of three ways:

- From one product with all centroids, in bytes.
- From float32 centroids, where clusters are too tight for bytes. Under L2 the score is then |y - centroid|².
- In two levels, where there are thousands of lists. The centroids are themselves coded as the rows of
  coarser lists, the *groups*. The nearest groups are scanned, and the best centroids found are scored.
"""

from typing import Self

import numpy as np

from ..base.arrays import Array, aligned_zeros
from .blocks import BIAS_UNIT, BLOCK
from .estimates import BASE, CURVE, TILT
from .norms import dot
from .project import GROUP, Projection, Projector, in_sixteenths, place_of, project, to_floats
from .scan import Scan, Visible, plan_visits, restart, row_of, scan_planned
from .select import INFINITY, LANES, SLACK, ZERO, Shortlist, clear, offer, report_best
from .simd.compiler import compact, inline, kernel
from .simd.records import Record, array
from .simd.spans import span
from .simd.vector import (
    CACHE_LINE,
    convert,
    greater,
    least_lane,
    lesser,
    load,
    minimum,
    multiply_add,
    prefetch,
    quad_products,
    reinterpret,
    splat,
    store,
    sum_lanes,
)
from .tables import Tables, build_tables

LIST_LANES = 2 * LANES  # lists scored at once

# A query is rounded to two bytes where one would err by more than this share of its squared distance to
# the nearest centroid. That is about a tenth of the codes' own error.
_TOLERATED_ROUNDING = 0.015


class Level(Record):
    """The centroids of the lists or of the groups, padded to a multiple of LIST_LANES by infinite offsets."""

    count: int
    offsets: Array = array(np.float32)
    scales: Array = array(np.float32)  # the worth of one unit of each int7 centroid, times its sharpness
    details: Array = array(np.float32, 2)  # (count, 4), with the columns below: one cache line serves a list


RADIUS, OFFSET, SHARPNESS, SCALE = range(4)  # the radius is a centroid's distance from the origin


class Router(Record):
    projector: Projector  # its matrix has `bits` columns of the model, and then any centroids of `top`
    bits: int
    always_fine: bool
    lists: Level
    top: Level  # the groups if there are any, else the lists
    floats: Array = array(np.float32, 3)  # (lists / LIST_LANES, d, LIST_LANES): centroids, if bytes won't do
    groups: Visible  # the coded centroids, if `top` is not `lists`
    centroids: Array = array(np.int8, 2)  # (lists, a multiple of 64): with groups, the int7 centroids
    starts: Array = array(np.int32)  # (lists,): their sums times -BYTE_ZERO
    least_groups: int  # to scan for any query
    groups_per_list: float  # and how many more for each list that is scored
    is_l2: bool
    spherical: bool  # the sharpness is 1 / radius, so that lists rank by angle
    shift: Array = array(np.float32)  # (d,): for lists of varied length, added to every centroid
    reach: float  # for inner product, the length of the longest rows
    step_per_length: float  # the coarsest table step allowed, per unit of a query's residual


class Route(Record):
    """One query's way through the lists."""

    projection: Projection  # of a group of queries
    retry: Projection  # of one query that needs two bytes a value
    tables: Tables
    quads: Array = array(np.int32, 2)  # (2, d / 4): the query's high and low bytes
    fine: bool
    unit: float
    length: float  # |y|
    noise: float  # the standard deviation of one value's rounding error
    shifted: float  # x·shift
    gap: float  # from 0 to 1, by how much the nearest centroid stands out from the next ones
    top_scores: Array = array(np.float32)  # infinite once taken
    groups_scanned: int
    group_scan: Scan
    chosen: Shortlist
    lists: Array = array(np.int64)  # best first
    scores: Array = array(np.float32)
    ranked: int  # how many there are of them
    settled: int  # how many of those are unlikely to be overtaken

    @classmethod
    def for_router(cls, router: Router) -> Self:
        projection = Projection.for_rows(router.projector, GROUP)
        group_blocks = len(router.groups.blocks) if len(router.centroids) else 0
        return cls(
            projection=projection,
            retry=Projection.for_rows(router.projector, 1),
            tables=Tables.for_bits(router.bits),
            quads=aligned_zeros((2, projection.quads.shape[1]), np.int32),
            top_scores=aligned_zeros((len(router.top.offsets) + SLACK,), np.float32),
            group_scan=Scan.sized(router.top.count, group_blocks),
            chosen=Shortlist.of_at_most(router.lists.count),
            lists=np.empty(router.lists.count, np.int64),
            scores=np.empty(router.lists.count, np.float32),
        )


@inline
def stretch_of(router: Router, route: Route) -> float:
    return route.length if len(router.shift) else 1.0


@inline
def distance_of(router: Router, route: Route, score: float) -> float:
    """A list's score as a squared distance. Inner product counts the query and all rows as `reach` long."""
    if router.is_l2:
        return score if len(router.floats) else route.length * route.length + score
    longest = 2 * route.length * router.reach
    return longest + (router.reach * score if router.spherical else score - 2 * route.shifted)


@compact
def fill_terms(router: Router, level: Level, route: Route, number: int, score: float, terms: Array) -> float:
    """Fill in a probe's float32 (3,) terms. Returns the squared length of the query's residual."""
    details = level.details[number]
    radius = details[RADIUS]
    if router.is_l2:
        squared = distance_of(router, route, score)
        terms[BASE] = squared
        terms[TILT] = radius * BIAS_UNIT
        terms[CURVE] = BIAS_UNIT
    else:
        offset = details[OFFSET] * stretch_of(router, route)
        product = (offset - score) / (2 * details[SHARPNESS]) + route.shifted
        along = lesser(greater(product / greater(radius, 1e-30), -route.length), route.length)
        squared = route.length * route.length - along * along
        terms[BASE] = -product
        terms[TILT] = -along * BIAS_UNIT
        terms[CURVE] = 0
    return greater(squared, 0.0)


@inline
def _float_sums(router: Router, x: Array, panel: Array) -> Array:
    """For a float32 (d, LIST_LANES) panel of centroids: |y - centroid|² under L2, else y·centroid."""
    origin = router.projector.origin
    total = splat(np.float32(0), LIST_LANES)
    for j in range(len(x)):
        centroids = load(panel, j * LIST_LANES, LIST_LANES)
        if router.is_l2:
            centroids -= x[j] - origin[j]
            total = multiply_add(total, centroids, centroids)
        else:
            total = multiply_add(total, centroids, x[j])
    return total


@compact
def _score_top(router: Router, route: Route, x: Array, sums: Array) -> None:
    """Score every centroid of the top level, from the query's int32 `sums` with them, and note the gap."""
    top = router.top
    offsets = top.offsets
    scales = top.scales
    scores = route.top_scores
    stretch = np.float32(stretch_of(router, route))
    factor = np.float32(-2 * route.unit)
    in_bytes = not len(router.floats)
    least = splat(INFINITY, LIST_LANES)
    for start in range(0, len(offsets), LIST_LANES):
        part = load(offsets, start, LIST_LANES) * stretch
        if in_bytes:
            products = load(scales, start, LIST_LANES) * convert(load(sums, start, LIST_LANES), np.float32)
            part = multiply_add(part, products, factor)
        else:
            part = multiply_add(
                part,
                load(scales, start, LIST_LANES),
                _float_sums(router, x, router.floats[start // LIST_LANES]),
            )
        store(scores, start, part)
        least = minimum(part, least)
    # The mean of strided minima stands for a typical near centroid.
    nearest = distance_of(router, route, np.float64(least_lane(least)))
    near = distance_of(router, route, np.float64(sum_lanes(least)) / LIST_LANES)
    route.gap = 1 - nearest / near if 0 <= nearest < near < np.inf else 1.0


@inline
def _byte_product(quads: Array, centroid: Array) -> np.int64:
    totals = splat(np.int32(0), LANES)
    for j in range(0, len(centroid), CACHE_LINE):
        query = reinterpret(load(quads, j >> 2, LANES), np.uint8)
        totals = quad_products(totals, query, load(centroid, j, CACHE_LINE))
    return np.int64(sum_lanes(totals))


@compact
def plan_group(router: Router, route: Route, list_mask: Array, group: int, probe: int) -> float:
    """Plan the scan of a group's centroids. Returns the squared length of the query's residual."""
    scan = route.group_scan
    plan_visits(scan, router.groups, list_mask, group, probe)
    return fill_terms(
        router, router.top, route, group, np.float64(route.top_scores[group]), scan.terms[probe]
    )


@compact
def _scan_groups(router: Router, route: Route, list_mask: Array, count: int) -> None:
    """Estimate the scores of the centroids in the next `count` groups."""
    chosen = route.chosen
    scan = route.group_scan
    clear(chosen, count, count >> 2)
    offer(chosen, route.top_scores, ZERO, len(router.top.offsets))
    squared = np.inf
    for i in range(chosen.count):
        group = chosen.labels[i]
        squared = lesser(squared, plan_group(router, route, list_mask, group, route.groups_scanned + i))
        route.top_scores[group] = INFINITY
    route.groups_scanned = route.groups_scanned + chosen.count if chosen.count else router.top.count
    build_tables(route.tables, np.sqrt(squared) * router.step_per_length)
    scan_planned(scan, router.groups.blocks, route.tables)


@compact
def _choose_in_groups(router: Router, route: Route, list_mask: Array, count: int) -> None:
    """Choose up to `count` more lists by their estimates, and score them."""
    chosen = route.chosen
    scan = route.group_scan
    groups = router.top.count
    wanted = router.least_groups + np.int64(router.groups_per_list * (route.ranked + count))
    while True:
        wanted = lesser(wanted, groups)
        if wanted > route.groups_scanned:
            _scan_groups(router, route, list_mask, wanted - route.groups_scanned)
        clear(chosen, count, count >> 2)
        offer(chosen, scan.estimates, ZERO, scan.scanned * BLOCK)
        if chosen.count >= count or route.groups_scanned == groups:
            break
        wanted += wanted  # a filter has left these groups too few lists

    centroids = router.centroids
    details = router.lists.details
    labels = chosen.labels
    for i in range(chosen.count):
        scan.estimates[labels[i]] = INFINITY
        labels[i] = row_of(scan, router.groups, labels[i])
        for at in range(0, centroids.shape[1], CACHE_LINE):
            prefetch(centroids[labels[i]], at)
        prefetch(details[labels[i]], 0)
        prefetch(router.starts, labels[i])
    for i in range(chosen.count):
        number = labels[i]
        total = router.starts[number] + _byte_product(route.quads[0], centroids[number])
        if route.fine:
            total = in_sixteenths(
                total, router.starts[number] + _byte_product(route.quads[1], centroids[number])
            )
        chosen.values[i] = details[number, OFFSET] - 2 * route.unit * details[number, SCALE] * total


@compact
def rank_more(router: Router, route: Route, list_mask: Array, taken: int, count: int) -> None:
    """Settle the order of `count` more lists, or of all that are left. The first `taken` stay put."""
    chosen = route.chosen
    in_groups = len(router.centroids) > 0
    # An estimate can misplace a centroid, so some more are scored, and wait unsettled.
    settling = route.settled + count
    waiting = 8 + lesser(settling, 12 + (settling >> 2))
    wanted = settling + waiting - route.ranked if in_groups else count
    wanted = lesser(wanted, router.lists.count - route.ranked)
    chosen.count = 0
    if wanted > 0 and in_groups:
        _choose_in_groups(router, route, list_mask, wanted)
    elif wanted > 0:
        clear(chosen, wanted, wanted >> 2)
        offer(chosen, route.top_scores, ZERO, len(router.top.offsets))
        for i in range(chosen.count):
            route.top_scores[chosen.labels[i]] = INFINITY

    # Sort them in among those that were waiting.
    total = chosen.count
    for i in range(taken, route.ranked):
        chosen.values[total] = route.scores[i]
        chosen.labels[total] = route.lists[i]
        total += 1
    route.ranked = taken + total
    route.settled = lesser(settling, route.ranked) if in_groups else route.ranked
    if total:
        report_best(
            chosen.values,
            chosen.labels,
            total,
            route.scores[taken : route.ranked],
            route.lists[taken : route.ranked],
        )


@compact
def take_up(
    router: Router, route: Route, projection: Projection, row: int, x: Array, list_mask: Array
) -> None:
    """Make the query that was projected as `row` the route's own, and score the top level."""
    place = place_of(projection, row)
    sums = projection.sums[place]
    unit = projection.units[row]
    route.fine = projection.fine
    route.unit = unit
    route.length = projection.lengths[row]
    route.noise = np.sqrt(projection.noises[row])
    route.shifted = np.float64(dot(x, router.shift)) if len(router.shift) else 0.0
    route.ranked = route.settled = route.groups_scanned = 0
    route.tables.levels = 0
    restart(route.group_scan)
    to_floats(sums, router.projector.matrix.scales, unit, route.tables.weights)
    _score_top(router, route, x, sums[router.bits :])
    if len(router.centroids):
        for j in range(0, route.quads.shape[1] * (2 if route.fine else 1), LANES):
            store(route.quads, j, load(projection.quads[place:], j, LANES))
    else:
        for number in range(len(list_mask)):
            route.top_scores[number] = route.top_scores[number] if list_mask[number] else INFINITY


@compact
def start_route(router: Router, route: Route, row: int, x: Array, list_mask: Array, count: int) -> None:
    """Rank the first `count` lists for row `row` of the group in `route.projection`, which is float32 `x`."""
    take_up(router, route, route.projection, row, x[row], list_mask)
    rank_more(router, route, list_mask, ZERO, count)
    if route.fine or not route.ranked:
        return
    nearest = distance_of(router, route, np.float64(route.scores[0]))
    if not router.is_l2:
        nearest *= route.length / router.reach
    depth = len(route.projection.reduced) or x.shape[1]
    doubt = 6 * route.length * route.noise  # three standard errors
    if route.noise * route.noise * depth > _TOLERATED_ROUNDING * (nearest - doubt):
        project(router.projector, x[row : row + 1], np.bool_(True), route.retry)
        take_up(router, route, route.retry, ZERO, x[row], list_mask)
        rank_more(router, route, list_mask, ZERO, count)


@kernel
def nearest_lists(router: Router, route: Route, x: Array, lists: Array, gaps: Array) -> None:
    """Fill int32 (n, m) `lists` with the best lists for each row of float32 (n, d) `x`, and (n,) `gaps`."""
    no_mask = route.tables.entries[0][:0]
    out = span(lists)
    for first in range(0, len(x), GROUP):
        group = span(x)[first : first + GROUP]
        project(router.projector, group, router.always_fine, route.projection)
        for row in range(len(group)):
            start_route(router, route, row, group, no_mask, out.shape[1])
            span(gaps)[first + row] = route.gap
            for j in range(out.shape[1]):
                out[first + row, j] = route.lists[j] if j < route.settled else j
