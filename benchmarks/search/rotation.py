"""Linear maps that prepare vectors for product quantisation."""

from typing import Any

import faiss
import numpy as np
import scipy.linalg

from tash_index.base.arrays import Array, sample_rows

_TRAINING_ROWS = 10_000


def padding(d: int, subspaces: int) -> Any:
    """Zero columns, spread evenly, that make the dimension a multiple of `subspaces`."""
    return faiss.RemapDimensionsTransform(d, d + -d % subspaces, True)


def principal_axes(x: Array) -> Array:
    """Rows of an orthogonal matrix, strongest first. Uncentred, so that they serve inner products too."""
    sample = sample_rows(x, 3 * _TRAINING_ROWS, np.random.default_rng(0))
    return np.linalg.eigh(sample.T @ sample)[1].T[::-1].copy()


def mixed(axes: Array) -> Array:
    """A random orthonormal basis of the same span."""
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((len(axes), len(axes))))[0]
    return turn.astype(np.float32) @ axes


def balanced_axes(x: Array, subspaces: int) -> Array:
    """Parametric OPQ: the principal axes, dealt so that the subspaces' products of variances are alike."""
    axes = principal_axes(x)
    variances = (x[:_TRAINING_ROWS] @ axes.T).var(0)
    weights = np.log(variances + 1e-9 * variances.max()).reshape(-1, subspaces)
    totals, hands = np.zeros(subspaces), np.empty(weights.shape, np.int64)
    for turn, dealt in enumerate(weights):
        poorest_first = np.argsort(totals, kind="stable")
        totals[poorest_first] += dealt
        hands[turn, poorest_first] = turn * subspaces + np.arange(subspaces)
    return axes[hands.T.ravel()]


def opq_matrix(x: Array, start: Array, subspaces: int, bits: int, rounds: int) -> Array:
    """OPQ: turn the rows of `start`, alternating k-means steps with the rotation that best fits the codes.

    This is `faiss.OPQMatrix`, with a start of our choice and a faster SVD.
    """
    sample = sample_rows(x, _TRAINING_ROWS, np.random.default_rng(0)) @ start.T
    quantizer, turn = (
        faiss.ProductQuantizer(len(start), subspaces, bits),
        np.eye(len(start), dtype=np.float32),
    )
    quantizer.cp.min_points_per_centroid, quantizer.cp.niter = 1, 4
    for _ in range(rounds):
        quantizer.train(turned := sample @ turn.T)
        quantizer.train_type, quantizer.cp.niter = faiss.ProductQuantizer.Train_hot_start, 1
        left, _, right = scipy.linalg.svd(quantizer.decode(quantizer.compute_codes(turned)).T @ sample)
        turn = left @ right
    return turn @ start


def linear_map(matrix: Array) -> Any:
    transform = faiss.LinearTransform(matrix.shape[1], len(matrix), False)
    faiss.copy_array_to_vector(np.ascontiguousarray(matrix, np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform
