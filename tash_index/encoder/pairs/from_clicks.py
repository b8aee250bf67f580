"""A map for queries, learned from the items that were clicked. The items stay where they are.

The loss is the softmax cross-entropy of each clicked item among rivals: the query's own first results, those
passed over, and the items of the other queries in a batch. Without those last, a map escapes its known rivals
by running into unknown ones. Descent starts from the identity, and stopping early is the only restraint.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from ...base.arrays import Array, sample_rows, squared_lengths
from ...base.metrics import Metric
from ..space import QueryMap

RIVALS = 100  # results of each query
_RIVALS_PER_CLICK = 8  # drawn afresh for each step
_CLICKS_PER_STEP = 250
_STAGES = (10, 10, 20, 40, 80, 160, 320, 640)  # steps between offers, so that the total doubles
_ODDS_ACROSS_RIVALS = 5.0  # the log odds of a query's first result against its last: the temperature
_STEP = 0.015  # how far queries move, as a share of their distance from their results
_MOMENTUM = 0.8
_SHIFT_FEATURE = 0.25  # a constant beside each query, as a share of its length, which learns the shift


class Clicks(NamedTuple):
    queries: Array  # float32 (n, d), in the items' space
    clicked: Array  # int64 (m, 2): a row of `queries`, and an item's row
    passed: Array  # the same for results that were not clicked


def query_maps(
    clicks: Clicks,
    metric: Metric,
    points_of: Callable[[Array], Array],
    results_under: Callable[[QueryMap], tuple[Array, Array]],
    rng: np.random.Generator,
) -> Iterator[QueryMap]:
    """Maps that are fitted ever more closely.

    `points_of` takes items' rows to their place in the space. `results_under` gives the ascending scores and
    the rows, each (n, at most `RIVALS`), that the queries find under a map; a missing row is -1.
    """
    queries = clicks.queries
    d = queries.shape[1]
    identity = np.eye(d, dtype=np.float32)
    scores, rivals = results_under(QueryMap(identity, np.zeros(d, np.float32)))
    last = np.count_nonzero(rivals >= 0, axis=1) - 1
    score_range = float(np.median(scores[np.arange(len(last)), last].astype(np.float64) - scores[:, 0]))
    sharpness = _ODDS_ACROSS_RIVALS / (score_range or 1)
    features, centre, constant = _features(queries, metric)
    if metric == "l2":
        some = sample_rows(np.arange(len(queries)), _CLICKS_PER_STEP, rng)
        reach = _length(queries[some] - points_of(np.maximum(rivals[some, last[some]], 0)))
    else:
        reach = _length(features)

    change = np.zeros((d + 1, d), np.float32)
    velocity = np.zeros_like(change)
    for steps in _STAGES:
        for _ in range(steps):
            batch = sample_rows(clicks.clicked, _CLICKS_PER_STEP, rng)
            rows, wanted, excused = _contest(batch, clicks, rivals, rng)
            inputs = features[batch[:, 0]]
            moved = queries[batch[:, 0]] + inputs @ change
            velocity *= _MOMENTUM
            velocity -= inputs.T @ gradient(moved, points_of(rows), wanted, excused, sharpness, metric)
            if motion := _length(inputs @ velocity):
                change += _STEP * reach / motion * velocity
        query_map = QueryMap(identity + change[:d], constant * change[d] - centre @ change[:d])
        yield query_map
        rivals = results_under(query_map)[1]


def _length(rows: Array) -> float:
    """The root mean square."""
    return float(np.sqrt(squared_lengths(rows.astype(np.float64)).mean()))


def _features(queries: Array, metric: Metric) -> tuple[Array, Array, float]:
    """(n, d + 1): each query less a centre, then a constant. Also returns those two.

    Both are zero for inner products, whose ranking must not depend on a query's length.
    """
    centre = np.zeros(queries.shape[1], np.float32) if metric == "ip" else queries.mean(axis=0)
    constant = 0.0 if metric == "ip" else _SHIFT_FEATURE * _length(queries - centre)
    return np.c_[queries - centre, np.full(len(queries), constant, np.float32)], centre, constant


def _contest(
    batch: Array, clicks: Clicks, rivals: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The c distinct rows that compete for a batch of b clicks, and each click's place among them.

    Also bool (b, c): the rows that are no rivals, because the same query led to a click on them too.
    """
    owners = batch[:, 0]
    ranks = rng.random((len(batch), _RIVALS_PER_CLICK)) ** 2 * rivals.shape[1]  # mostly early ones
    drawn = rivals[owners[:, None], ranks.astype(np.int64)]
    passed = sample_rows(clicks.passed[np.isin(clicks.passed[:, 0], owners), 1], len(batch), rng)
    rows = np.unique(np.r_[batch[:, 1], drawn[drawn >= 0], passed])
    wanted = np.searchsorted(rows, batch[:, 1])

    others = clicks.clicked[np.isin(clicks.clicked[:, 0], owners) & np.isin(clicks.clicked[:, 1], rows)]
    click, other = np.nonzero(owners[:, None] == others[:, 0])
    excused = np.zeros((len(batch), len(rows)), bool)
    excused[click, np.searchsorted(rows, others[other, 1])] = True
    excused[np.arange(len(batch)), wanted] = False
    return rows, wanted, excused


def gradient(
    queries: Array, points: Array, wanted: Array, excused: Array, sharpness: float, metric: Metric
) -> Array:
    """(b, d): a positive multiple of the loss's gradient by the (b, d) queries, among (c, d) `points`."""
    if metric == "l2":
        centre = points.mean(axis=0)  # for precision
        points = points - centre
        nearness = 2 * (queries - centre) @ points.T - squared_lengths(points)
    elif metric == "cosine":
        lengths = np.maximum(np.linalg.norm(queries, axis=1, keepdims=True), 1e-6)
        queries = queries / lengths
        nearness = queries @ points.T
    else:
        nearness = queries @ points.T
    nearness[excused] = -np.inf
    errors = scipy.special.softmax(sharpness * nearness, axis=1)
    errors[np.arange(len(wanted)), wanted] -= 1
    slopes = errors @ points
    if metric == "cosine":
        slopes -= queries * np.einsum("ij,ij->i", slopes, queries)[:, None]
        slopes /= lengths
    return slopes
