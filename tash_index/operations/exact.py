"""Exact neighbours of vectors that arrive in chunks: the ground truth for calibration and evaluation.

A float32 product with a bound on its rounding rules most rows out. The others are scored in float64, so the
truth holds for any offset and units.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, squared_lengths
from ..base.metrics import Metric
from ..base.parallel import map_chunks
from ..kernels.matmul import PANEL, FixedMatrix
from ..kernels.nearest import merge_nearest
from ..kernels.select import LANES

_BLOCK = 2048  # rows whose products with a task's queries stay in cache
_QUERIES_PER_TASK = 96
_EPSILON = 2.0**-23


class Truth(NamedTuple):
    """Each query's nearest rows, best first, padded with infinite scores and row -1."""

    scores: Array  # float64 (queries, depth), as `exact_scores` gives them
    rows: Array  # int64 (queries, depth)
    metric: Metric

    def limits(self, k: int) -> Array:
        """(queries, 1): the worst score that counts as one of the k best."""
        kth = self.scores[:, k - 1 : k]
        if self.metric == "cosine":  # unit vectors were rounded, so parallel ones may differ this much
            return np.square(np.sqrt(kth) + _EPSILON)
        return kth + 1e-14 * np.abs(kth)

    def recalls(self, found: Array, k: int) -> Array:
        """The share of each query's `k` nearest among its (queries, k) `found` rows. A tie is as good.

        Ties past the truth's depth are not known, and count as misses.
        """
        k = min(k, int((self.rows[0] >= 0).sum()))
        good = (self.scores <= self.limits(k)) & (self.rows >= 0)
        stride = max(self.rows.max(), found.max()) + 2
        shift = stride * np.arange(len(found))[:, None]
        hits = np.isin(found + shift, (self.rows + shift)[good], kind="sort").sum(axis=1)
        return np.minimum(hits / k, 1.0)


def exact_scores(queries: Array, rows: Array, metric: Metric) -> Array:
    """float64 (n, m), for (n, d) queries and their (n, m, d) rows.

    Minus the inner product for "ip", else the squared distance: between unit vectors, that ranks as cosine.
    """
    queries = queries[:, None].astype(np.float64)
    if metric == "ip":
        return -(rows * queries).sum(axis=2)
    if metric == "cosine":
        queries, rows = _off_the_centre(queries), _off_the_centre(rows, axis=1)
    return np.square(rows - queries).sum(axis=2)


def _off_the_centre(units: Array, axis: int = 0) -> Array:
    """With two more columns, in one of which a zero vector is 1: at right angles to everything else."""
    extra = np.zeros((*units.shape[:-1], 2), units.dtype)
    extra[..., axis] = ~units.any(axis=-1)
    return np.concatenate([units, extra], axis=-1)


def exact_neighbours(queries: Array, chunks: Iterable[Array], k: int | Array, metric: Metric) -> Truth:
    """Truth deep enough to judge `k` results, which may differ by query. Rows count through the `chunks`.

    Queries and chunks are float32 (any, d). For cosine they must already have unit length, or be zero.
    """
    depths = np.broadcast_to(k + k // 4 + 30, len(queries)).astype(np.int64)
    scores = np.full((len(queries), depths.max()), np.inf)
    rows = np.full(scores.shape, -1)
    queries = _off_the_centre(queries) if metric == "cosine" else np.array(queries, order="C")
    # Rounding errors follow the vectors' lengths, so distances are measured from among the queries.
    origin = np.float32(0) if metric == "ip" else np.median(queries, axis=0)
    first = 0
    for chunk in chunks:
        for start in range(0, len(chunk), _BLOCK):
            block = chunk[start : start + _BLOCK]
            block = _off_the_centre(block, axis=1) if metric == "cosine" else np.array(block, order="C")
            _merge_block(queries, block, origin, first + start, metric != "ip", depths, scores, rows)
        first += len(chunk)
    order = np.argsort(scores, axis=1, kind="stable")
    return Truth(np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1), metric)


def _merge_block(
    queries: Array,
    block: Array,
    origin: Array | np.float32,
    first: int,
    is_l2: bool,
    depths: Array,
    scores: Array,
    rows: Array,
) -> None:
    # A sum of d products errs by at most d roundings of the product of the lengths, and so do the squares.
    slack = np.float32((block.shape[1] + 8) * _EPSILON)
    centred = np.zeros((len(block) + -len(block) % max(PANEL, LANES), block.shape[1]), np.float32)
    np.subtract(block, origin, out=centred[: len(block)])
    matrix = FixedMatrix(centred.T)

    def terms(vectors: Array) -> Array:
        squares = squared_lengths(vectors)
        return np.stack(
            [squares * (1 - slack) if is_l2 else np.zeros_like(squares), np.sqrt(2 * slack * squares)]
        )

    row_terms = terms(centred)

    def merge(part: slice) -> None:
        some = queries[part] - origin
        products = matrix.apply(some * np.float32(-2 if is_l2 else -1))
        query_terms = terms(some).T.copy()
        merge_nearest(
            products,
            row_terms,
            query_terms,
            queries[part],
            block,
            first,
            is_l2,
            depths[part],
            scores[part],
            rows[part],
        )

    map_chunks(merge, len(queries), _QUERIES_PER_TASK)
