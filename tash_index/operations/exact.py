"""Exact neighbours of vectors that arrive in chunks: the ground truth for tuning and evaluation."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, squared_lengths
from ..base.metrics import Metric
from ..base.parallel import map_chunks
from ..kernels.matmul import FixedMatrix
from ..kernels.nearest import merge_nearest

_BLOCK = 2048
_QUERIES_PER_TASK = 96
_TIE = 2e-7  # float32's rounding, relative to the terms of a score


class Truth(NamedTuple):
    """Each query's nearest rows, best first, padded with infinite scores and row -1."""

    scores: Array  # float32 (queries, depth): squared distance, or minus the inner product
    rows: Array  # int64 (queries, depth)
    tolerances: Array  # (queries,): scores this close are ties

    def recalls(self, found: Array, k: int) -> Array:
        """The share of each query's `k` nearest among its `found` rows. A tie with the k-th is as good."""
        k = min(k, int((self.rows[0] >= 0).sum()))
        good = self.scores <= self.scores[:, k - 1 : k] + self.tolerances[:, None]
        stride = max(self.rows.max(), found.max()) + 2
        shift = stride * np.arange(len(found))[:, None]
        hits = np.isin(found + shift, (self.rows + shift)[good]).sum(axis=1)
        # Where ties run past all that was kept, any of them would do, and a miss cannot be told.
        endless = good[:, -1] & (self.scores.shape[1] > k)
        return np.where(endless, 1.0, np.minimum(hits / k, 1.0))


def exact_neighbours(queries: Array, chunks: Iterable[Array], k: int, metric: Metric) -> Truth:
    """Truth deep enough to judge `k` results. Rows count through the float32 `chunks`.

    For cosine, the queries and the chunks must already have unit length.
    """
    is_l2, depth = metric == "l2", 2 * k + 22
    origin = np.median(queries, axis=0) if is_l2 else np.float32(0)
    queries = queries - origin
    scores, rows = np.full((len(queries), depth), np.inf, np.float32), np.full((len(queries), depth), -1)
    first = 0
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK):
            _merge_block(queries, chunk[start : start + _BLOCK] - origin, first + start, is_l2, scores, rows)
        first += len(chunk)
    order = np.argsort(scores, axis=1, kind="stable")
    scores, rows = np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1)
    tolerances = _TIE * np.abs(scores[:, 0])
    return Truth(scores + np.square(queries).sum(axis=1, keepdims=True) * is_l2, rows, tolerances)


def _merge_block(queries: Array, block: Array, first: int, is_l2: bool, scores: Array, rows: Array) -> None:
    matrix = FixedMatrix(block.T * np.float32(-2 if is_l2 else -1))
    offsets = squared_lengths(block) * is_l2

    def merge(part: slice) -> None:
        merge_nearest(matrix.apply(queries[part]), offsets, first, scores[part], rows[part])

    map_chunks(merge, len(queries), _QUERIES_PER_TASK)
