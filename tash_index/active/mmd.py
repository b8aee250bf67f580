"""The order-free pair distance and kernel, and the MMD objective, of Wang, Zheng, Lu and Zhou's supplement.

Pairs are arrays (2, m, k): the first items' embeddings, then the second items'.
"""

import numpy as np

from ..base.arrays import Array


def pair_distance(x: Array, t: Array) -> Array:
    """(m, n): the summed distances between the items of two pairs, matched in the better of the two ways."""
    apart = np.linalg.norm(x[:, None, :, None] - t[None, :, None], axis=-1)
    return np.minimum(apart[0, 0] + apart[1, 1], apart[0, 1] + apart[1, 0])


def pair_kernel(x: Array, t: Array) -> Array:
    """(m, n): max(a·a' + b·b', a·b' + b·a'), in two matrix products instead of four.

    The supplement prints an infimum, but the nearer matching is the one with the larger product.
    """
    kernel = np.abs((x[0] - x[1]) @ (t[0] - t[1]).T)
    kernel += (x[0] + x[1]) @ (t[0] + t[1]).T
    kernel /= 2
    return kernel


class GreedyMMD:
    """The supplement's (4): ½αᵀK_UU·α + (u − q)/n·1ᵀK_LU·α − (l + q)/n·1ᵀK_UU·α, over α with q ones.

    The kernel is not positive semi-definite, so there is no convex relaxation; α gains a one at a time.
    `increments` holds what choosing each candidate next would add.
    """

    def __init__(self, among_candidates: Array, from_labelled: Array, count: int) -> None:
        labelled, candidates = from_labelled.shape
        total = labelled + candidates
        self._kernel = among_candidates
        self.increments = (
            among_candidates.diagonal() / 2
            + (candidates - count) / total * from_labelled.sum(axis=0, dtype=np.float64)
            - (labelled + count) / total * among_candidates.sum(axis=0, dtype=np.float64)
        )

    def choose(self, candidate: int) -> None:
        self.increments += self._kernel[candidate]
