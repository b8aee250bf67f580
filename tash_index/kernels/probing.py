"""Probing: scanning a query's lists in order until the rest are unlikely to matter.

After each round the shortlist shows how fast good rows are thinning out. Let

    rows      be the allowed rows in the lists scanned so far,
    depth     the mean number of those that came before a row of the shortlist,
    H         the mean squared distance to the centroids of the shortlist's lists,
    D         the squared distance to the next centroid,
    t         the squared distance to the k-th best row.

The query stops when its *confidence*

    √rows · (rows / depth) · ((D - H) / t) · (D / t)^2.5

reaches the threshold. The second factor is large once good rows have stopped turning up, and the last two
once the next list lies far out beside what has been found. None of them depends on the data's units, on k
or on a filter. The exponents are a rounded fit, over text and image sets, of the rule that scans the
fewest rows while one threshold holds recall under filters and for unusual queries.

Among well-separated clusters a low threshold is enough, but only for a query inside one. So a query that
lies much further from its lists than their rows do must reach a second threshold, fit for any data. So must
one in a patch much tighter than its lists, such as a burst of similar rows.
"""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, START, USED
from .estimates import BLOCK_NUMBER, PROBE, scale_at
from .route import RADIUS, Route, Router, distance_of, fill_terms, rank_more
from .scan import Scan, Visible, plan_visits, restart, scan_planned, visit_of
from .select import ZERO, Shortlist, clear, cutoff, offer
from .simd.compiler import compact, inline
from .simd.records import Record, array
from .simd.vector import greater, lesser, prefetch
from .tables import build_tables

# The lists that easy and hard queries probe, as multiples of a fixed nprobe.
LEAST_EFFORT, MOST_EFFORT = 0.3, 2.5

_GROWTH = 5  # a round ends, to look again, once the rows scanned have grown by this factor
_MOST_RATIO = 1.5  # of D / t. In few dimensions it is far larger, and says nothing of the next list
_NEAR, _FAR = 1.5, 2.1  # H over a squared residual. Items as queries rarely pass the first
_LOOSE, _TIGHT = 2.5, 5.0  # H / t, which is near 1 for most queries
_LISTS_AHEAD = 2  # whose rows are prefetched for a mask
_FIELD_ERROR = 1e-4  # of a score's 16-bit terms, per unit of scale and of distance from the origin


class Effort(Record):
    """How far one search goes."""

    k: int
    nprobe: int  # lists to scan in any case, on average
    typical_gap: float  # at which a query scans exactly `nprobe` lists; 0 if all do
    threshold: float  # the confidence at which to stop; 0 to stop at `nprobe`
    far_threshold: float  # the same for a query far from its lists; no lower
    least_rows: float  # to scan in any case
    batch: int  # lists to rank at first
    shortlist: int
    needed: int  # rows without which more lists are scanned, however many have been
    code_error: float  # an estimate's standard error, per unit of scale and of the query's residual
    length_per_scale: float  # a row's residual is about this times its scale
    margin: float  # standard errors, as in `rescoring.py`; 0 to rescore the shortlist and no more


class Probing(Record):
    scan: Scan
    best: Shortlist
    depths: Array = array(np.float32)  # (probes,): the rows scanned up to the middle of each list
    errors: Array = array(
        np.float32, 2
    )  # (probes, 2): an estimate errs by the first times its scale, plus the second
    count: int  # of probes
    depth: float  # these four as in the formula, from the latest round
    hits_distance: float
    kth_distance: float
    threshold: float


@inline
def _fixed_probes(router: Router, route: Route, effort: Effort, share: float) -> np.int64:
    """A query whose nearest centroid hardly stands out has its neighbours spread over more lists."""
    # The nearest allowed rows lie further out, so a filter needs more lists for the same recall.
    nprobe = np.ceil(effort.nprobe / np.sqrt(share))
    if effort.typical_gap:
        least = greater(LEAST_EFFORT, lesser(2 * nprobe / router.lists.count, 1.0))
        nprobe *= lesser(greater(effort.typical_gap / route.gap, least), MOST_EFFORT)
    return np.int64(nprobe + 0.5)


@compact
def note_errors(
    router: Router, route: Route, effort: Effort, number: int, squared: float, errors: Array
) -> None:
    """Fill in a probe's float32 (2,) `errors`, from its list and the query's `squared` residual."""
    # An estimate errs by its code, by the tables' rounding, and by the rounding of the query and the fields.
    tables = route.tables
    coding = effort.code_error * effort.code_error * squared
    step = tables.steps[tables.levels - 1]
    radius = router.lists.details[number, RADIUS]
    rounding = 2 * route.noise
    error = np.sqrt(coding + step * step * router.bits * (1 / 48) + rounding * rounding)
    errors[0] = error + _FIELD_ERROR * (radius + route.length)
    errors[1] = 0 if router.is_l2 and len(router.floats) else rounding * radius


@compact
def _add_probe(router: Router, route: Route, effort: Effort, visible: Visible, probing: Probing) -> bool:
    """Plan the scan of the next list. False if there is no room."""
    scan = probing.scan
    probe = probing.count
    number = route.lists[probe]
    score = np.float64(route.scores[probe])
    squared = fill_terms(router, router.lists, route, number, score, scan.terms[probe])
    if not probe:
        build_tables(route.tables, np.sqrt(squared) * router.step_per_length)
    note_errors(router, route, effort, number, squared, probing.errors[probe])
    if len(visible.row_mask) and probe + _LISTS_AHEAD < route.settled:
        entry = visible.table[route.lists[probe + _LISTS_AHEAD]]
        for slot in range(0, entry[USED], BLOCK):
            prefetch(visible.rows, entry[START] * BLOCK + slot)

    before = scan.rows
    probing.count += 1
    has_room = plan_visits(scan, visible, visible.row_mask, number, probe)
    probing.depths[probe] = (before + scan.rows) / 2
    return has_room


@inline
def _scale_of(visible: Visible, probing: Probing, label: int) -> np.float32:
    return scale_at(visible.blocks[visit_of(probing.scan, label)[BLOCK_NUMBER]], label & BLOCK - 1)


@inline
def standard_error(visible: Visible, probing: Probing, label: int) -> np.float32:
    errors = probing.errors[visit_of(probing.scan, label)[PROBE]]
    return errors[0] * _scale_of(visible, probing, label) + errors[1]


@compact
def _survey(router: Router, route: Route, effort: Effort, visible: Visible, probing: Probing) -> None:
    """Note what the shortlist says of when to stop."""
    best = probing.best
    scan = probing.scan
    kth, _ = cutoff(best.values, best.count, effort.k, ZERO)
    depths = scores = 0.0
    label = best.labels[0]
    for i in range(best.count):
        visit = visit_of(scan, best.labels[i])
        depths += probing.depths[visit[PROBE]]
        scores += route.scores[visit[PROBE]]
        label = best.labels[i] if best.values[i] == kth else label
        prefetch(visible.rows[visit[BLOCK_NUMBER]], 0)  # rescoring will want it
    probing.depth = depths / best.count
    probing.hits_distance = distance_of(router, route, scores / best.count)

    error = np.float64(standard_error(visible, probing, label))
    distance = kth + error  # the best estimates are the lucky ones
    residual = effort.length_per_scale * _scale_of(visible, probing, label)
    farness = probing.hits_distance / (residual * residual)
    if not router.is_l2:
        distance = 2 * (route.length * router.reach + distance)
        error *= 2
        farness *= router.reach / route.length
    probing.kth_distance = greater(distance, error)
    tightness = probing.hits_distance / probing.kth_distance
    share = greater((farness - _NEAR) / (_FAR - _NEAR), (tightness - _LOOSE) / (_TIGHT - _LOOSE))
    share = lesser(greater(share, 0.0), 1.0)
    probing.threshold = effort.far_threshold * share + effort.threshold * (1 - share)


@inline
def _is_confident(router: Router, route: Route, probing: Probing) -> bool:
    """Whether to stop before the next list, if those since the last survey hold nothing good."""
    following = distance_of(router, route, np.float64(route.scores[probing.count]))
    t = probing.kth_distance
    ratio = lesser(greater(following / t, 0.1), _MOST_RATIO)
    rows = probing.scan.rows
    thinning = rows / probing.depth
    gap = following - probing.hits_distance
    return np.sqrt(rows * ratio) * thinning * gap * ratio * ratio >= probing.threshold * t


@compact
def _prefetch_lists(router: Router, route: Route, visible: Visible, first: int) -> None:
    """Prefetch what planning reads of the settled lists from `first` on."""
    for probe in range(first, route.settled):
        prefetch(visible.table[route.lists[probe]], 0)
        prefetch(router.lists.details[route.lists[probe]], 0)


@compact
def probe_lists(router: Router, route: Route, effort: Effort, visible: Visible, probing: Probing) -> bool:
    """Fill `probing.best` for a query whose route is started. False if the scan has no room."""
    scan = probing.scan
    best = probing.best
    _prefetch_lists(router, route, visible, ZERO)
    restart(scan)
    clear(best, effort.shortlist, effort.shortlist >> 2 if effort.margin else 0)
    probing.count = 0
    least_probes = _fixed_probes(router, route, effort, visible.share)
    least_rows = most_rows = greater(effort.least_rows, effort.needed)
    while True:
        before = probing.count
        while probing.count < least_probes or scan.rows < most_rows:
            if probing.count == route.settled:
                more = greater(least_probes - probing.count, greater(effort.batch, probing.count >> 1))
                rank_more(router, route, visible.list_mask, probing.count, more)
                _prefetch_lists(router, route, visible, probing.count)
                if probing.count == route.settled:
                    break
            optional = probing.count >= least_probes and scan.rows >= least_rows
            if optional and _is_confident(router, route, probing):
                break
            if not _add_probe(router, route, effort, visible, probing):
                return False
        if probing.count == before:
            return True

        start = scan.scanned * BLOCK
        scan_planned(scan, visible.blocks, route.tables)
        offer(best, scan.estimates, start, scan.scanned * BLOCK)
        if best.count < effort.needed:  # a filter has hidden these lists' rows
            least_rows = most_rows = 2 * scan.rows + 1
        elif effort.threshold:
            _survey(router, route, effort, visible, probing)
            most_rows = _GROWTH * scan.rows
        else:
            return True
