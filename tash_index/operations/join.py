"""The neighbour graph of a matrix that is not in an index, for less than building one would cost.

The rows are clustered into lists. Each row visits its `nprobe` nearest lists, and one matrix product compares
a list's members with its visitors. A pair counts for both of its rows, so it is found if either visits the
other's list. `nprobe` is the least with which a sample of rows would find enough of their exact neighbours.
"""

import math
import threading

import numpy as np
import scipy

from ..base.arrays import Array, sample_rows, squared_lengths, writable
from ..base.parallel import map_chunks, map_rows, serial_blas
from ..collection.collection import CHUNK
from ..encoder.lists.centroids import Routing
from ..encoder.lists.kmeans import nested_kmeans
from ..kernels.join import hopeful_pairs, keep_pairs
from ..kernels.select import LANES
from .exact import exact_neighbours

_ROWS_PER_LIST = 64  # at least: with fewer, gathering a visitor costs more than its products
_LISTS_PER_ROOT = 8  # of the number of rows: balances routing against the products
_SAMPLE_PER_LIST = 20  # rows to cluster; better lists would not repay their cost
_MOST_NPROBE = 128  # rows that need more do not cluster
_JUDGED_ROWS = 250  # at least, and more for a small k, so as to have
_JUDGED_NEIGHBOURS = 1500  # this many
_LEAST_MISSES = 10  # that the sample must be allowed, to tell its recall from the target
_LUCK = 2.0  # standard errors taken off the sample's recall
_MOST_WORK = 6e6  # multiplications for a row, about 100 µs; past that, building an index pays
_VISITORS_AT_ONCE = 192  # their vectors and products stay in the cache
_NO_ROW = np.iinfo(np.int32).max  # which loses every tie
_EPSILON = float(np.finfo(np.float32).eps)


def self_join(x: Array, k: int, target_recall: float, seed: int) -> tuple[Array, Array] | None:
    """Ascending squared distances and rows, each (n, k), of the other rows nearest to each of float32 `x`.

    None where an index would do better: for a target too high to measure, or rows that do not cluster.
    """
    x = writable(x)
    rng = np.random.default_rng(seed)
    everything = np.arange(len(x))
    judged = sample_rows(everything, max(_JUDGED_ROWS, _JUDGED_NEIGHBOURS // k), rng)
    nlist = int(min(len(x) / max(_ROWS_PER_LIST, 2 * k), _LISTS_PER_ROOT * math.sqrt(len(x))))
    if nlist < 2 or (1 - target_recall) * len(judged) * k < _LEAST_MISSES:
        return None
    with serial_blas():
        sample = sample_rows(everything, _SAMPLE_PER_LIST * nlist, rng)
        centroids = nested_kmeans(x, sample, nlist, False, rng).centroids
        nprobe = _needed_nprobe(x, judged, k, target_recall, centroids.routing, centroids.count)
        if nprobe is None:
            return None
        probes = map_rows(lambda some: centroids.routing.nearest(some, nprobe)[0], x, CHUNK)
        sizes = np.bincount(probes[:, 0], minlength=centroids.count)
        if sizes @ np.bincount(probes.ravel(), minlength=centroids.count) > _MOST_WORK * len(x) / x.shape[1]:
            return None
        order = np.argsort(probes[:, 0], kind="stable")  # so that rows which meet lie together in memory
        scores, neighbours = _Join(x[order], k).run(probes[order], centroids.count)
    places = np.argsort(order)
    return scores[places], order[neighbours[places]]


def _exact_others(x: Array, rows: Array, k: int) -> tuple[Array, Array]:
    truth = exact_neighbours(x[rows], [x], k, "l2")
    others = np.argsort(truth.rows == rows[:, None], axis=1, kind="stable")[:, :k]
    return np.take_along_axis(truth.scores, others, 1), np.take_along_axis(truth.rows, others, 1)


def _needed_nprobe(
    x: Array, judged: Array, k: int, target: float, routing: Routing, nlist: int
) -> int | None:
    """The least with which the `judged` rows surely reach the recall, if any does."""
    depth = min(_MOST_NPROBE, nlist)
    neighbours = _exact_others(x, judged, k)[1]
    ours = routing.nearest(x[judged], depth)[0][:, None]  # (judged, 1, depth)
    theirs = routing.nearest(x[neighbours.ravel()], depth)[0].reshape(len(judged), k, depth)
    visits = (ours == theirs[..., :1]) | (theirs == ours[..., :1])
    recalls = np.logical_or.accumulate(visits, axis=2).mean(axis=1)  # (judged, depth)
    enough = recalls.mean(axis=0) - _LUCK * recalls.std(axis=0) / math.sqrt(len(judged)) >= target
    return int(enough.argmax()) + 1 if enough.any() else None


def _by_list(probes: Array, nlist: int) -> list[Array]:
    """For each list, the ascending int32 rows that have it among their (n, m) `probes`."""
    starts = np.arange(len(probes) + 1) * probes.shape[1]
    table = scipy.sparse.csr_array(
        (np.ones(probes.size, bool), probes.ravel(), starts), shape=(len(probes), nlist)
    ).tocsc()
    return np.split(table.indices.astype(np.int32), table.indptr[1:-1])


class _Join:
    """Products only rule pairs out. Those that remain are scored from their differences, which is exact."""

    def __init__(self, x: Array, k: int) -> None:
        self._x = x
        squares = squared_lengths(x)
        # A sum of d products errs by at most d roundings of the two squares.
        slack = squares * np.float32(2 * (x.shape[1] + 8) * _EPSILON)
        self._least_squares = squares - slack
        self._most_squares = squares + slack
        self._scores = np.full((len(x), k), np.inf, np.float32)
        self._neighbours = np.full((len(x), k), _NO_ROW, np.int32)
        self._keeping = threading.Lock()

    def run(self, probes: Array, nlist: int) -> tuple[Array, Array]:
        members = _by_list(probes[:, :1], nlist)
        visitors = _by_list(probes, nlist)
        map_chunks(lambda at: self._set_limits(members[at.start]), nlist, 1)
        map_chunks(lambda at: self._compare(visitors[at.start], members[at.start]), nlist, 1)
        unfilled = np.flatnonzero(self._neighbours[:, -1] == _NO_ROW)
        if len(unfilled):
            k = self._scores.shape[1]
            self._scores[unfilled], self._neighbours[unfilled] = _exact_others(self._x, unfilled, k)
        return self._scores, self._neighbours

    def _set_limits(self, members: Array) -> None:
        """Start each member at the score of its k-th nearest in its own list, which rules most pairs out."""
        k = self._scores.shape[1]
        for some in np.array_split(members, len(members) // max(_VISITORS_AT_ONCE, 4 * k) + 1):
            if len(some) > k:
                vectors = self._x[some]
                squares = self._most_squares[some]
                bounds = squares[:, None] + squares - 2 * (vectors @ vectors.T)
                self._scores[some] = np.partition(bounds, k, axis=1)[:, k, None]

    def _compare(self, visitors: Array, members: Array) -> None:
        factors = np.float32(-2) * self._x[members]
        room = np.empty(_VISITORS_AT_ONCE * len(members) + LANES, np.float32)
        pairs = np.empty((len(room), 3), np.int32)
        for start in range(0, len(visitors), _VISITORS_AT_ONCE):
            some = visitors[start : start + _VISITORS_AT_ONCE]
            products = room[: len(some) * len(members)].reshape(len(some), len(members))
            np.matmul(self._x[some], factors.T, out=products)
            count = hopeful_pairs(self._x, self._least_squares, some, members, products, self._scores, pairs)
            with self._keeping:
                keep_pairs(pairs[:count], self._scores, self._neighbours)
