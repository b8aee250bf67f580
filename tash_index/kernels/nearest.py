"""Keeping each query's best rows while exact scores stream by."""

import numpy as np

from ..base.arrays import Array
from .select import SLACK, cut
from .simd.compiler import kernel
from .simd.scratch import scratch


@kernel
def merge_nearest(products: Array, offsets: Array, first_row: int, scores: Array, rows: Array) -> None:
    """Merge `products + offsets`, whose columns are rows from `first_row` on, into unordered results."""
    depth = scores.shape[1]
    values = scratch(depth + products.shape[1] + SLACK, np.float32)
    labels = scratch(len(values), np.int64)
    for i in range(len(products)):
        worst, count = np.float32(-np.inf), depth
        for j in range(depth):
            values[j], labels[j], worst = scores[i, j], rows[i, j], max(worst, scores[i, j])
        for j in range(products.shape[1]):
            if products[i, j] + offsets[j] < worst:
                values[count], labels[count] = products[i, j] + offsets[j], first_row + j
                count += 1
        if count > depth:
            for j in range(cut(values, labels, count, depth)[0]):
                scores[i, j], rows[i, j] = values[j], labels[j]
