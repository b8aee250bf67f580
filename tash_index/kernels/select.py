"""Choosing the k smallest of many floats with vector comparisons and no heap.

Buffers of values need `SLACK` spare elements at the end. NaN and infinity are never chosen.
"""

from typing import Any, Self

import numpy as np

from ..base.arrays import Array
from .simd.compiler import compact, inline
from .simd.records import Record, array
from .simd.vector import (
    Vec,
    at_most,
    choose,
    count_bits,
    greater,
    greatest_lane,
    least_lane,
    lesser,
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
SLACK = 64  # also the values that one comparison takes
STRETCH = 4096  # the most values that `gather` takes at once
ZERO: Any = np.int64(0)  # a literal 0 would make numba compile a callee once more
INFINITY = np.float32(np.inf)
LARGEST = np.finfo(np.float32).max

_FEW = 32  # values whose ranks fit two registers
_MOST_RANKED = 320  # beyond this, sorting beats comparing all pairs
_LOW_WORD, _LARGEST_KEY = (1 << 32) - 1, (1 << 63) - 1


class Shortlist(Record):
    """The `size` smallest values seen so far, with their labels, in no order. More pile up between cuts."""

    values: Array = array(np.float32)
    labels: Array = array(np.int64)
    count: int
    size: int
    spare: int  # how many more may stay, since a rough cut is quicker
    limit: float  # the value to beat
    most: int  # the largest size that the arrays allow
    minima: Array = array(np.float32)  # working space for `offer`
    words: Array = array(np.int64, 2)  # and for `gather`

    @classmethod
    def of_at_most(cls, most: int) -> Self:
        capacity = 2 * (most + STRETCH) + 2 * SLACK
        return cls(
            values=np.empty(capacity, np.float32),
            labels=np.empty(capacity, np.int64),
            most=most,
            minima=np.empty(STRETCH + 2 * SLACK, np.float32),
            words=np.empty((STRETCH // SLACK + 2, 2), np.int64),
        )


@inline
def clear(best: Shortlist, size: int, spare: int) -> None:
    best.count = 0
    best.spare = spare
    best.size = size
    best.limit = np.float64(LARGEST)


@compact
def _ranks(values: Array, start: int, count: int) -> tuple[Vec, Vec]:
    """`_FEW` of the values, and how many of all lie below each. Comparing all pairs takes no branches."""
    present = (1 << lesser(count - start, _FEW)) - 1
    few = where(present, minimum(load(values, start, _FEW), INFINITY), INFINITY)
    ranks = splat(np.int32(0), _FEW)
    one = splat(np.int32(1), _FEW)
    for i in range(count):
        ranks += where(~at_most(few, lesser(INFINITY, values[i])), one, 0)
    return few, ranks


@compact
def cutoff(values: Array, count: int, k: int, spare: int) -> tuple[np.float32, int]:
    """A limit that `k` to `k + spare` of `count` values meet (more only if tied), and how many do."""
    if count <= _FEW:
        few, ranks = _ranks(values, ZERO, count)
        chosen = at_most(ranks, k - 1) & at_most(few, LARGEST)
        met = count_bits(chosen)
        return greatest_lane(where(chosen, few, -LARGEST)) if met >= k else LARGEST, met

    # Find the range of the finite values.
    store(values, count, splat(INFINITY, LANES))
    lows = splat(LARGEST, LANES)
    highs = splat(-LARGEST, LANES)
    met = 0
    for start in range(0, count, LANES):
        part = load(values, start, LANES)
        finite = at_most(part, LARGEST)
        lows = minimum(part, lows)
        highs = maximum(where(finite, part, -LARGEST), highs)
        met += count_bits(finite)
    if met < k:
        return LARGEST, met

    # Bisect it.
    low = greater(least_lane(lows), -LARGEST)
    high = greatest_lane(highs)
    while met > k + spare:
        middle = np.float32(0.5) * low + np.float32(0.5) * high
        adjacent = not low < middle < high
        middle = low if adjacent else middle
        below = 0
        for start in range(0, count, LANES):
            below += count_bits(at_most(load(values, start, LANES), middle))
        enough = below >= k
        low = choose(enough, low, middle)
        high = choose(enough, middle, high)
        met = choose(enough, below, met)
        if adjacent:
            break
    return high, met


@compact
def sort(values: Array, labels: Array, count: int) -> None:
    """Shell sort of the first `count` values, with their labels. Ties are ordered by label."""
    gap = 1
    while 9 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            value = values[i]
            label = labels[i]
            at = i
            while at >= gap and (
                values[at - gap] > value or (values[at - gap] == value and labels[at - gap] > label)
            ):
                values[at] = values[at - gap]
                labels[at] = labels[at - gap]
                at -= gap
            values[at] = value
            labels[at] = label
        gap //= 3


@compact
def cut(values: Array, labels: Array, count: int, k: int, spare: int) -> tuple[int, np.float32]:
    """Move the `k` to `k + spare` smallest to the front, with their labels. Ties favour the lower label.

    Returns how many there are, and a limit that they meet and that no other value is below.
    """
    limit, met = cutoff(values, count, k, spare)
    kept = ZERO
    for i in range(count):
        value = values[i]
        values[kept] = value
        labels[kept] = labels[i]
        kept += value <= limit
    if met > k + spare:
        sort(values, labels, kept)
        kept = k
    return kept, limit


@inline
def trim(best: Shortlist) -> None:
    count, limit = cut(best.values, best.labels, best.count, best.size, best.spare)
    best.count = count
    best.limit = limit


@inline
def pad(values: Array, count: int) -> None:
    """Fill the slack after `count` values with infinity."""
    store(values, count, splat(INFINITY, SLACK))


@compact
def gather(best: Shortlist, values: Array, start: int, stop: int, limit: np.float32) -> None:
    """Pile on the values in `start:stop` that meet `limit`, labelled by their places.

    `stop` is at most `STRETCH` past `start`, and either a multiple of `SLACK` past it or padded.
    """
    # Note the words of comparisons that have a bit set, then take them bit by bit. Neither step branches.
    words = best.words
    found = word = ZERO
    for at in range(start, stop, SLACK):
        bits = at_most(load(values, at, SLACK), limit)
        words[word, 0] = bits
        words[word, 1] = at
        found += count_bits(bits)
        word += bits != 0
    piled = best.values
    labels = best.labels
    word = ZERO
    bits = words[0, 0]
    for i in range(best.count, best.count + found):
        following = words[word + 1, 0]
        at = words[word, 1] + lowest_bit(bits)
        piled[i] = values[at]
        labels[i] = at
        bits &= bits - 1
        word += bits == 0
        bits = choose(bits == 0, following, bits)
    best.count += found


@compact
def _bound(values: Array, start: int, stop: int, k: int, minima: Array) -> np.float32:
    """A limit that at least `k` of the values meet, and not many more: the k-th of 3k strided minima."""
    groups = (3 * k + _FEW - 1) // _FEW * _FEW
    if groups > lesser(stop - start, STRETCH):
        return LARGEST
    for group in range(0, groups, _FEW):
        least = splat(INFINITY, _FEW)
        at = start + group
        while at < stop:
            least = minimum(load(values, at, _FEW), least)
            at += groups
        store(minima, group, least)
    limit, _ = cutoff(minima, groups, k, k >> 2)
    return limit


@compact
def offer(best: Shortlist, values: Array, start: int, stop: int) -> None:
    """Merge `values[start:stop]`, labelled by their places, into the shortlist. Pads them at `stop`."""
    pad(values, stop)
    if best.count < best.size:
        best.limit = _bound(values, start, stop, best.size, best.minima)
    held = best.count
    for at in range(start, stop, STRETCH):
        gather(best, values, at, lesser(at + STRETCH, stop), np.float32(best.limit))
        if best.count > best.size + STRETCH:
            trim(best)
            held = -1
    if best.count != held and (held < best.size or best.count > best.size + best.spare):
        trim(best)


@compact
def _order_by_rank(values: Array, labels: Array, count: int, scores: Array, rows: Array) -> bool:
    """Fails, with the output half written, unless the values are finite and distinct."""
    total = 0
    spare = count + _FEW
    for start in range(0, count, _FEW):
        few, ranks = _ranks(values, start, count)
        finite = at_most(few, LARGEST)
        total += sum_lanes(where(finite, ranks + 1, 0))
        store(values, spare, reinterpret(ranks, np.float32))
        chosen = at_most(ranks, len(rows) - 1) & finite
        while chosen:
            i = lowest_bit(chosen)
            chosen &= chosen - 1
            rank = reinterpret(values[spare + i], np.int32)
            scores[rank] = values[start + i]
            rows[rank] = labels[start + i]
    return 2 * total == count * (count + 1)


@inline
def _in_order(bits: int) -> int:
    """Turns a float32's bits into an int32 that orders as the float does, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@compact
def _merge_runs(keys: Array, count: int, run: int, merged: Array) -> None:
    """Merge each two sorted runs of this length, with no branch on the keys."""
    for start in range(0, count, 2 * run):
        left = start
        right = middle = lesser(start + run, count)
        stop = lesser(middle + run, count)
        for at in range(start, stop):
            a = keys[left] if left < middle else _LARGEST_KEY
            b = keys[right] if right < stop else _LARGEST_KEY
            merged[at] = lesser(a, b)
            left += a <= b
            right += a > b


@compact
def _order_by_merging(values: Array, labels: Array, count: int, scores: Array, rows: Array) -> None:
    """For no more values than there are `rows`. A value and its label are sorted as one key."""
    keys = labels
    spare = rows
    for i in range(count):
        value = values[i] + np.float32(0)  # which turns -0.0 into 0.0
        keys[i] |= _in_order(np.int64(reinterpret(value, np.int32))) << 32
    run = 1
    while run < count:
        _merge_runs(keys, count, run, spare)
        keys, spare = spare, keys
        run *= 2
    for i in range(len(rows)):
        scores[i] = reinterpret(np.int32(_in_order(keys[i] >> 32)), np.float32) if i < count else LARGEST
        rows[i] = keys[i] & _LOW_WORD if i < count else -1


@compact
def report_best(values: Array, labels: Array, count: int, scores: Array, rows: Array) -> None:
    """Fill float32 `scores` and int64 `rows`, each (k,), with the best values, ascending, and their labels.

    Pads them as FAISS does if there are too few. The labels must fit 32 bits, and are spoilt.
    """
    k = len(rows)
    if count > greater(2 * _FEW, k + _FEW):
        count, _ = cut(values, labels, count, k, ZERO)
    if k <= count <= _MOST_RANKED and _order_by_rank(values, labels, count, scores, rows):
        return
    count, _ = cut(values, labels, count, k, ZERO)
    _order_by_merging(values, labels, count, scores, rows)
