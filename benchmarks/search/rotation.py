"""Linear maps that prepare vectors for product quantisation."""

from typing import Any

import faiss
import numpy as np

from tash_index.arrays import Array, sample_rows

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


def opq_matrix(x: Array, start: Array, subspaces: int, bits: int, rounds: int) -> Array:
    """FAISS's OPQ, turning the rows of `start`, whose number is a multiple of `subspaces`.

    FAISS itself starts in a random subspace and spends many of its 50 rounds on finding the principal one.
    """
    width = len(start)
    opq, quantizer = faiss.OPQMatrix(width, subspaces), faiss.ProductQuantizer(width, subspaces, bits)
    quantizer.cp.min_points_per_centroid = 1
    opq.pq, opq.niter, opq.niter_pq_0, opq.niter_pq = quantizer, rounds, 4, 1
    faiss.copy_array_to_vector(np.eye(width, dtype=np.float32).ravel(), opq.A)
    opq.train(sample_rows(x, _TRAINING_ROWS, np.random.default_rng(0)) @ start.T)
    return faiss.vector_to_array(opq.A).reshape(width, width) @ start


def linear_map(matrix: Array) -> Any:
    transform = faiss.LinearTransform(matrix.shape[1], len(matrix), False)
    faiss.copy_array_to_vector(np.ascontiguousarray(matrix, np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform
