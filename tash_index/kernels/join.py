"""The two steps of `operations/join.py`: finding pairs of rows that are worth keeping, and keeping them.

Each row has its k nearest so far in ascending `scores` (squared distances) and `neighbours`, both (n, k).
Ties go to the lower neighbour, so the result does not depend on the order in which pairs come.
"""

import numpy as np

from ..base.arrays import Array
from .select import LANES
from .simd.compiler import inline, kernel
from .simd.spans import span
from .simd.vector import at_most, load, lowest_bit, multiply_add, splat, sum_lanes


@inline
def _squared_distance(a: Array, b: Array) -> np.float32:
    totals = splat(np.float32(0), LANES)
    whole = len(a) & -LANES
    for j in range(0, whole, LANES):
        differences = load(a, j, LANES) - load(b, j, LANES)
        totals = multiply_add(totals, differences, differences)
    total = sum_lanes(totals)
    for j in range(whole, len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total


@kernel
def hopeful_pairs(
    x: Array, squares: Array, visitors: Array, members: Array, products: Array, scores: Array, pairs: Array
) -> int:
    """Count the pairs of a visitor and a member that either might keep, and put them in `pairs`.

    `products` is float32 (visitors, members), followed in memory by `LANES` spare values. A pair's squared
    distance is at least the sum of its two `squares`, (n,), plus its product. `pairs` is int32 (any, 3):
    the two rows and the bits of their exact score. Other threads may lower `scores` meanwhile.
    """
    last = scores.shape[1] - 1
    own_squares = np.full(len(members) + LANES, np.inf, np.float32)
    own_room = np.full(len(members) + LANES, np.inf, np.float32)
    for j in range(len(members)):
        own_squares[j] = squares[members[j]]
        own_room[j] = squares[members[j]] - scores[members[j], last]
    count = 0
    for i in range(len(visitors)):
        visitor = visitors[i]
        worst = scores[visitor, last]
        for start in range(0, len(members), LANES):
            some = load(span(products)[i], start, LANES)
            hopeful = at_most(some + load(own_squares, start, LANES), worst - squares[visitor])
            hopeful |= at_most(some + load(own_room, start, LANES), -squares[visitor])
            while hopeful:
                j = start + lowest_bit(hopeful)
                hopeful &= hopeful - 1
                if j < len(members) and members[j] != visitor:
                    score = _squared_distance(span(x)[visitor], span(x)[members[j]])
                    pairs[count, 0] = visitor
                    pairs[count, 1] = members[j]
                    pairs[count, 2] = np.float32(score).view(np.int32)
                    count += 1
    return count


@inline
def _offer(scores: Array, neighbours: Array, score: float, row: int) -> None:
    """Insert a row into one ascending list, unless it is there already or too far."""
    place = len(scores)
    while place and (
        scores[place - 1] > score or (scores[place - 1] == score and neighbours[place - 1] > row)
    ):
        place -= 1
    if place == len(scores) or (place and neighbours[place - 1] == row):
        return
    at = len(scores) - 1
    while at > place:
        scores[at] = scores[at - 1]
        neighbours[at] = neighbours[at - 1]
        at -= 1
    scores[place] = score
    neighbours[place] = row


@kernel
def keep_pairs(pairs: Array, scores: Array, neighbours: Array) -> None:
    """Offer each row of a pair to the other."""
    for at in range(len(pairs)):
        a = pairs[at, 0]
        b = pairs[at, 1]
        score = np.int32(pairs[at, 2]).view(np.float32)
        _offer(span(scores)[a], span(neighbours)[a], score, b)
        _offer(span(scores)[b], span(neighbours)[b], score, a)
