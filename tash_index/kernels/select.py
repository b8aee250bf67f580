"""Choosing the k smallest of many floats with vector comparisons and no heap.

Buffers of values need `SLACK` spare elements at the end. NaN and infinity are never chosen.
"""

from typing import Any

import numpy as np

from ..base.arrays import Array
from .simd.compiler import inline, subroutine
from .simd.vector import (
    Vec,
    at_most,
    count_bits,
    greatest_lane,
    least_lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

LANES = 16
SLACK = 64
ZERO: Any = np.int64(0)  # a literal 0 would make numba compile a callee once more
_FEW = 32
_MOST_RANKED = 320  # beyond this, sorting beats comparing all pairs
INFINITY = np.float32(np.inf)
LARGEST = np.finfo(np.float32).max


@inline
def _ranks(values: Array, start: int, count: int) -> tuple[Vec, Vec]:
    """`_FEW` of the values, and how many of all lie below each. Comparing all pairs takes no branches."""
    few = where((1 << min(count - start, _FEW)) - 1, minimum(load(values, start, _FEW), INFINITY), INFINITY)
    beaten, one = splat(np.int32(0), _FEW), splat(np.int32(1), _FEW)
    for i in range(count):
        beaten += where(~at_most(few, min(INFINITY, values[i])), one, 0)
    return few, beaten


@subroutine
def cutoff(values: Array, count: int, k: int, spare: int) -> tuple[np.float32, int]:
    """A limit that `k` to `k + spare` values meet (more only if tied), and how many do."""
    if count <= _FEW:
        few, ranks = _ranks(values, ZERO, count)
        chosen = at_most(ranks, k - 1) & at_most(few, LARGEST)
        met = count_bits(chosen)
        return greatest_lane(where(chosen, few, -LARGEST)) if met >= k else LARGEST, met
    store(values, count, splat(INFINITY, LANES))
    lows, highs, met = splat(LARGEST, LANES), splat(-LARGEST, LANES), 0
    for start in range(0, count, LANES):
        part = load(values, start, LANES)
        finite = at_most(part, LARGEST)
        lows, highs = minimum(part, lows), maximum(where(finite, part, -LARGEST), highs)
        met += count_bits(finite)
    if met < k:
        return LARGEST, met
    low, high = max(least_lane(lows), -LARGEST), greatest_lane(highs)
    while met > k + spare:
        middle = np.float32(0.5) * low + np.float32(0.5) * high
        adjacent = not low < middle < high
        middle = low if adjacent else middle
        below = 0
        for start in range(0, count, LANES):
            below += count_bits(at_most(load(values, start, LANES), middle))
        enough = below >= k
        low, high, met = (low, middle, below) if enough else (middle, high, met)
        if adjacent:
            break
    return high, met


@subroutine
def cut(values: Array, labels: Array, count: int, k: int) -> tuple[int, np.float32]:
    """Move the `k` smallest to the front, with their int64 labels. Ties favour the lower label.

    Returns how many there are, and a limit that they meet and that no other value is below.
    """
    limit, met = cutoff(values, count, k, ZERO)
    kept = ZERO
    for i in range(count):
        value = values[i]
        values[np.uint64(kept)], labels[np.uint64(kept)] = value, labels[i]
        kept += value <= limit
    if met > k:
        sort(values, labels, kept)
    return min(kept, k), limit


@inline
def label_room(count: int) -> int:
    return count + 2 * (count // SLACK + 2)


@subroutine
def smallest(values: Array, count: int, k: int, labels: Array, minima: Array) -> int:
    """Move the `k` smallest to the front of `values`, and put where they stood in `labels`.

    The k-th smallest of a few strided minima bounds the answer, so one comparison drops nearly all the
    rest. `count` is a multiple of `LANES`; `minima` has room for `3 * k + 2 * SLACK` values, and `labels`
    for `label_room(count)`.
    """
    for start in range(count, count + SLACK, LANES):
        store(values, start, splat(INFINITY, LANES))
    groups = (3 * k + _FEW - 1) // _FEW * _FEW
    for group in range(0, groups, _FEW):
        least = splat(INFINITY, _FEW)
        for start in range(group, count, groups):
            least = minimum(load(values, start, _FEW), least)
        store(minima, group, least)
    limit = cutoff(minima, groups, k, k // 8)[0]
    # Branch-free: note the words that have survivors at the end of `labels`, then take them bit by bit.
    found, word = ZERO, count
    for start in range(0, count, SLACK):
        bits = at_most(load(values, start, SLACK), limit)
        labels[np.uint64(word)], labels[np.uint64(word + 1)] = bits, start
        found, word = found + count_bits(bits), word + 2 * (bits != 0)
    word = count
    for i in range(found):
        bits = labels[np.uint64(word)]
        labels[i] = at = labels[np.uint64(word + 1)] + lowest_bit(bits)
        values[i], labels[np.uint64(word)] = values[np.uint64(at)], bits & bits - 1
        word += 2 * (bits & bits - 1 == 0)
    return cut(values, labels, found, k)[0]


@subroutine
def sort(values: Array, labels: Array, count: int) -> None:
    """Shell sort by value, then label."""
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            value, label, at = values[i], labels[i], i
            while at >= gap and (
                values[at - gap] > value or (values[at - gap] == value and labels[at - gap] > label)
            ):
                values[at], labels[at] = values[at - gap], labels[at - gap]
                at -= gap
            values[at], labels[at] = value, label
        gap //= 3


@inline
def report(values: Array, labels: Array, count: int, scores: Array, rows: Array) -> None:
    """Copy `count` results to one query's output, and pad it as FAISS does."""
    for i in range(len(rows)):
        scores[i], rows[i] = (values[i], labels[i]) if i < count else (LARGEST, -1)


@subroutine
def _report_by_rank(values: Array, labels: Array, count: int, scores: Array, rows: Array) -> bool:
    """Fails, with the output half written, unless the values are finite and distinct."""
    total, spare = 0, count + _FEW
    for start in range(0, count, _FEW):
        few, ranks = _ranks(values, start, count)
        finite = at_most(few, LARGEST)
        total += sum_lanes(where(finite, ranks + 1, 0))
        store(values, spare, reinterpret(ranks, np.float32))
        chosen = at_most(ranks, len(rows) - 1) & finite
        for _ in range(count_bits(chosen)):
            i, chosen = lowest_bit(chosen), chosen & chosen - 1
            rank = reinterpret(values[spare + i], np.int32)
            scores[rank], rows[rank] = values[start + i], labels[start + i]
    return 2 * total == count * (count + 1)


@subroutine
def report_best(values: Array, labels: Array, count: int, scores: Array, rows: Array) -> None:
    """As `report`, for the best of the values in ascending order."""
    k = len(rows)
    if count > max(2 * _FEW, k + _FEW):
        count = cut(values, labels, count, k)[0]
    if not (k <= count <= _MOST_RANKED and _report_by_rank(values, labels, count, scores, rows)):
        count = cut(values, labels, count, k)[0]
        sort(values, labels, count)
        report(values, labels, count, scores, rows)
