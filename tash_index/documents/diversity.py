"""Maximal marginal relevance (Carbonell and Goldstein, 1998), on cosine similarity."""

import numpy as np

from ..base.arrays import Array
from ..encoder.space import Space


def diverse_rows(query: Array, candidates: Array, k: int, relevance_weight: float) -> list[int]:
    """Up to `k` rows of float32 `candidates`: each is near the (1, d) `query`, and far from those before."""
    space = Space("cosine", query.shape[1])
    units = space.apply(candidates)
    gains = relevance = units @ space.apply(query)[0]
    redundancy = np.full(len(units), -np.inf)
    chosen: list[int] = []
    for _ in range(min(k, len(units))):
        chosen.append(int(gains.argmax()))
        redundancy = np.maximum(redundancy, units @ units[chosen[-1]])
        gains = relevance_weight * relevance - (1 - relevance_weight) * redundancy
        gains[chosen] = -np.inf
    return chosen
