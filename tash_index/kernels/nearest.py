"""Keeping each query's exactly nearest rows while float32 scores stream by."""

import numpy as np

from ..base.arrays import Array
from .select import LANES
from .simd.compiler import inline, kernel
from .simd.spans import span
from .simd.vector import at_most, convert, load, lowest_bit, multiply_add, splat, sum_lanes


@inline
def _exact_score(query: Array, row: Array, is_l2: bool) -> float:
    totals = splat(0.0, LANES)
    whole = len(row) & -LANES
    for j in range(0, whole, LANES):
        a = convert(load(query, j, LANES), np.float64)
        b = convert(load(row, j, LANES), np.float64)
        totals += (a - b) * (a - b) if is_l2 else a * b
    total = sum_lanes(totals)
    for j in range(whole, len(row)):
        difference = np.float64(query[j]) - row[j]
        total += difference * difference if is_l2 else np.float64(query[j]) * row[j]
    return total if is_l2 else -total


@inline
def _replace_worst(scores: Array, rows: Array, score: float, row: int) -> None:
    """Put a row in place of the top of a max-heap."""
    at = np.int64(0)
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        if child + 1 < len(scores) and scores[child + 1] > scores[child]:
            child += 1
        if scores[child] <= score:
            break
        scores[at] = scores[child]
        rows[at] = rows[child]
        at = child
    scores[at] = score
    rows[at] = row


@kernel
def merge_nearest(
    products: Array,
    row_terms: Array,
    query_terms: Array,
    queries: Array,
    block: Array,
    first_row: int,
    is_l2: bool,
    depths: Array,
    scores: Array,
    rows: Array,
) -> None:
    """Merge a float32 (m, d) `block` of rows into max-heaps: the first `depths[i]` of float64 `scores[i]`.

    Row j cannot score less for query i than

        products[i, j] + row_terms[0, j] + query_terms[i, 0] - row_terms[1, j] · query_terms[i, 1].

    Only where that bound could enter the heap is its score computed, in float64. `products` is float32
    (n, m) and `row_terms` (2, m), both with m padded to whole vectors.
    """
    for i in range(len(queries)):
        line = span(products)[i]
        heap = span(scores)[i][: depths[i]]
        offset = query_terms[i, 0]
        slack = np.float32(-query_terms[i, 1])
        for start in range(0, len(block), LANES):
            bounds = load(line, start, LANES) + load(span(row_terms)[0], start, LANES)
            bounds = multiply_add(bounds, load(span(row_terms)[1], start, LANES), slack)
            hopeful = at_most(bounds, heap[0] - offset)
            while hopeful:
                j = start + lowest_bit(hopeful)
                hopeful &= hopeful - 1
                score = _exact_score(span(queries)[i], span(block)[j], is_l2) if j < len(block) else np.inf
                if score < heap[0]:
                    _replace_worst(heap, span(rows)[i], score, first_row + j)
