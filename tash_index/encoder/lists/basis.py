"""A basis for data with a steep spectrum, so that a query is multiplied by far smaller matrices."""

import numpy as np

from ...base.arrays import Array, sample_rows
from ...kernels.route import LIST_LANES
from ..tash.start import principal_axes, useful_axes
from .kmeans import Clustering

_WORTHWHILE = 0.7  # of the multiplications needed without a basis
_STAKE_LEFT_TO_RERANK = 0.05
_MOST_BITS_PER_AXIS = 3  # beyond this, the axes left out would waste the bits that were asked for
_MOST_LOST = 0.02  # of a squared residual, by the centroids


def choose_axes(
    x: Array, clustering: Clustering, scored: int, nbits: int, reranked: bool, rng: np.random.Generator
) -> Array | None:
    """Orthonormal float32 (d, rank) axes that hold the centroids and all that `nbits` can code, or None.

    Each query is multiplied by `scored` centroids.
    """
    centroids, rows, lists, squared_residual = clustering
    d = x.shape[1]
    outputs = scored + nbits
    most = _WORTHWHILE * d * outputs / (d + outputs)
    if most < 2 * LIST_LANES or len(rows) < 4 * d or centroids.int7 is None:
        return None
    chosen = sample_rows(np.arange(len(rows)), 6000 if d <= 2048 else 2048, rng)
    sample = x[rows[chosen]]
    axes = principal_axes(sample - centroids.centre, 1, rng)[0].astype(np.float32)
    # Judged on other rows, since a sample's own spectrum looks steeper than it is.
    chosen = sample_rows(np.arange(len(rows)), 1500, rng)
    variances = np.square(centroids.residuals(x[rows[chosen]], lists[chosen]) @ axes).mean(axis=0)
    # An error along an axis matters in proportion to the queries' own variance there.
    stakes = np.square(variances / max(variances.max(), 1e-35))
    ordered = np.sort(stakes)[::-1]
    coded = np.flatnonzero(stakes >= ordered[useful_axes(ordered, nbits) - 1])[-1] + 1
    if reranked:  # a shortlist only has to hold the neighbours, not order them
        coded = min(coded, 1 + np.count_nonzero(stakes.cumsum() < (1 - _STAKE_LEFT_TO_RERANK) * stakes.sum()))
    some = sample_rows(centroids.centred, 512, rng)
    lost = (np.square(some).sum() - np.square(some @ axes).sum(axis=0).cumsum()) / len(some)
    rank = max(
        coded,
        min(nbits // _MOST_BITS_PER_AXIS, d),
        1 + np.count_nonzero(lost > _MOST_LOST * squared_residual),
    )
    rank += -rank % LIST_LANES
    return np.ascontiguousarray(axes[:, :rank]) if rank <= min(most, axes.shape[1]) else None
