"""Ways to choose questions from a pool of candidate pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..base import checks
from ..base.arrays import Array
from .mmd import GreedyMMD, pair_kernel


class Candidates(NamedTuple):
    """u pairs that have never been asked, as a model of all answers so far sees them."""

    pairs: Array  # int64 (u, 2) ids
    probability: Array  # (u,), of being similar
    embeddings: Array  # (2, u, k) unit vectors
    labelled: Array  # (2, l, k): the same for pairs that are already labelled
    rng: np.random.Generator


Strategy = Callable[[Candidates, int], Array]  # gives that many distinct positions in the pool


def at_random(candidates: Candidates, count: int) -> Array:
    return candidates.rng.choice(len(candidates.pairs), count, replace=False)


@dataclass(frozen=True)
class Criteria:
    """Greedily maximises a weighted sum of three standardised terms."""

    uncertainty: float = 1.0  # p(1 − p)
    representativeness: float = 0.5  # the fall in MMD between the labelled pairs and the pool
    diversity: float = 0.5  # minus the largest kernel value to a labelled or chosen pair

    def __post_init__(self) -> None:
        for name, weight in vars(self).items():
            checks.real(weight, name, 0, 1e9)

    def __call__(self, candidates: Candidates, count: int) -> Array:
        pool = candidates.embeddings
        among = pair_kernel(pool, pool)
        from_labelled = pair_kernel(candidates.labelled, pool)
        mmd = GreedyMMD(among, from_labelled, count)
        likeness = from_labelled.max(axis=0, initial=-2)
        p = candidates.probability
        merit = self.uncertainty * _standardised(p * (1 - p))
        chosen = np.empty(count, np.int64)
        for turn in range(count):
            cost = self.representativeness * _standardised(mmd.increments)
            best = chosen[turn] = np.argmax(merit - cost - self.diversity * _standardised(likeness))
            merit[best] = -np.inf
            mmd.choose(int(best))
            np.maximum(likeness, among[best], out=likeness)
        return chosen


def _standardised(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1)
