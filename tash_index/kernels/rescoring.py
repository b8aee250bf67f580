"""Rescoring: from a query's shortlist to its k best rows.

The shortlist is rescored first. That gives a k-th exact score, and shows by how much the estimates of the
best rows miss their exact scores. Any other scanned row is rescored if its estimate is below

    the k-th exact score + the best rows' mean of (estimate - exact + margin · standard error).

This repeats until no row is left below it. So a query rescores few rows where the codes tell them apart,
and many where they do not, whatever the estimates' bias.
"""

import numpy as np

from ..base.arrays import Array
from .blocks import BLOCK, SIDE_BYTES
from .estimates import BLOCK_NUMBER, PROBE, estimate_exactly
from .probing import Effort, Probing, standard_error
from .rerank import COSINE, MAPPED_COSINE, Query, Vectors, score_rows
from .scan import Visible, row_of, visit_of
from .select import INFINITY, LANES, LARGEST, STRETCH, ZERO, Shortlist, cutoff, gather, trim
from .simd.compiler import compact, inline
from .simd.records import Record, array
from .simd.vector import lesser, prefetch, reinterpret, splat, store
from .tables import Tables

FEWEST_RESULTS = 8  # kept while rescoring: fewer would say too little of the estimates' errors

_PILE = 256  # rows to rescore before the limit is worked out again
_SETTLED = np.float32(0.2)  # standard errors by which the limit may rise without another pass
_LUCK = np.float32(2)  # standard errors, added to the margin if the best rows are all copies
_MIXER = 0x9E3779B1  # Fibonacci hashing


class Rescoring(Record):
    query: Query
    results: Shortlist  # a label is the row above the 32 bits of its float32 term of the mean
    rows: Array = array(np.int64)  # that are being rescored
    seen: Array = array(np.int32)  # a hash set of rows, four times as long as `rows`
    total: int  # of rows rescored


@inline
def _is_new(seen: Array, row: int) -> bool:
    """Add a row to a hash set whose length is a power of two."""
    at = row * _MIXER >> 20 & len(seen) - 1
    while (seen[at] >= 0) & (seen[at] != row):
        at = at + 1 & len(seen) - 1
    new = seen[at] != row
    seen[at] = row
    return new


@compact
def _take_pile(visible: Visible, probing: Probing, margin: float, rescoring: Rescoring) -> int:
    """Empty `probing.best` into `rescoring.rows`, leaving out repeats. Returns how many rows are left.

    The pile's values become each estimate plus its margin.
    """
    pile = probing.best
    results = rescoring.results
    size = LANES
    while size < 4 * (results.count + pile.count) and 2 * size <= len(rescoring.seen):
        size *= 2
    seen = rescoring.seen[:size]
    for at in range(0, size, LANES):
        store(seen, at, splat(np.int32(-1), LANES))
    for i in range(results.count):
        _is_new(seen, results.labels[i] >> 32)

    rows = rescoring.rows
    scales_at = visible.blocks.shape[1] - BLOCK * SIDE_BYTES
    for i in range(pile.count):  # on its own, so that these cache misses overlap
        rows[i] = row_of(probing.scan, visible, pile.labels[i])
        prefetch(visible.blocks[visit_of(probing.scan, pile.labels[i])[BLOCK_NUMBER]], scales_at)
    kept = 0
    for i in range(pile.count):
        label = pile.labels[i]
        probing.scan.estimates[label] = INFINITY
        pile.values[kept] = pile.values[i] + margin * standard_error(visible, probing, label)
        rows[kept] = rows[i]
        kept += _is_new(seen, np.int64(rows[i]))
    pile.count = 0
    return kept


@inline
def _as_estimate(formula: int, is_l2: bool, exact: np.float32) -> np.float32:
    """An exact value in the model's units. Unit vectors may be modelled by product or by distance."""
    if formula == COSINE and not is_l2:
        return exact * np.float32(0.5) - np.float32(1)
    if formula == MAPPED_COSINE and is_l2:
        return np.float32(2) + exact + exact
    return exact


@compact
def _rescore_pile(
    vectors: Vectors,
    visible: Visible,
    is_l2: bool,
    effort: Effort,
    probing: Probing,
    rescoring: Rescoring,
    error: np.float32,
) -> np.float32:
    """Merge the rows of `probing.best` into the results. Returns the estimate below which to rescore more."""
    results = rescoring.results
    count = _take_pile(visible, probing, effort.margin, rescoring)
    exact = results.values[results.count :]
    labels = results.labels[results.count :]
    score_rows(vectors, rescoring.query, rescoring.rows[:count], exact)
    for i in range(count):
        term = probing.best.values[i] - _as_estimate(vectors.formula, is_l2, exact[i])
        labels[i] = rescoring.rows[i] << 32 | np.int64(reinterpret(term, np.uint32))
    rescoring.total += count
    results.count += count
    trim(results)

    kth = np.float32(results.limit)
    if effort.k < results.size:
        kth, _ = cutoff(results.values, results.count, effort.k, ZERO)
    total = np.float32(0)
    copies = 0
    for i in range(results.count):
        total += reinterpret(np.uint32(results.labels[i]), np.float32)
        copies += results.values[i] == results.values[0]
    # Copies of a row share one error, and a lucky one at that, so their mean says less.
    total += _LUCK * error * np.float32(copies - 1)
    return lesser(_as_estimate(vectors.formula, is_l2, kth) + total / np.float32(results.count), LARGEST)


@compact
def rescore(
    vectors: Vectors, visible: Visible, is_l2: bool, effort: Effort, probing: Probing, rescoring: Rescoring
) -> None:
    """Fill the cleared results, labelled by row, from the shortlist and, given a margin, from the rest."""
    pile = probing.best
    scanned = probing.scan.scanned * BLOCK
    error = standard_error(visible, probing, pile.labels[0]) if pile.count else np.float32(0)
    covered = np.float32(pile.limit)  # every estimate up to this has been rescored
    limit = _rescore_pile(vectors, visible, is_l2, effort, probing, rescoring, error)
    tolerance = np.float32(0)
    while effort.margin and limit >= covered + tolerance:
        covered = limit
        before = rescoring.total
        for start in range(0, scanned, STRETCH):
            stop = lesser(start + STRETCH, scanned)
            covered = lesser(covered, limit)
            gather(pile, probing.scan.estimates, start, stop, limit)
            if pile.count >= _PILE or (pile.count and stop == scanned):
                limit = _rescore_pile(vectors, visible, is_l2, effort, probing, rescoring, error)
        if rescoring.total == before:
            break
        tolerance = error * _SETTLED
    results = rescoring.results
    for i in range(results.count):
        results.labels[i] >>= 32


@compact
def rescore_by_codes(tables: Tables, visible: Visible, probing: Probing, results: Shortlist) -> None:
    """With no stored vectors, the results are the shortlist's estimates, free of the tables' rounding."""
    best = probing.best
    scan = probing.scan
    for i in range(best.count):
        label = best.labels[i]
        visit = visit_of(scan, label)
        block = visible.blocks[visit[BLOCK_NUMBER]]
        results.labels[i] = row_of(scan, visible, label)
        results.values[i] = estimate_exactly(
            block, label & BLOCK - 1, tables.weights, scan.terms[visit[PROBE]]
        )
    results.count = best.count
