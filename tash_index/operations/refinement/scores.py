"""Keeping scores on their scale, so that a threshold admits about as many results after a refinement."""

import numpy as np

from ...base.arrays import Array
from ...base.metrics import Metric
from ...encoder.space import ScoreScale
from ...search.pipeline import WORST_SCORE

SAMPLE_QUERIES = 400  # enough for a median
RANKS = np.array([1, 10, 100, 1000])  # the results whose typical scores are kept

# The scores of a copy and of an opposite, which mean the same in any space.
_ENDS: dict[Metric, list[float]] = {"l2": [0.0], "cosine": [-1.0, 1.0], "ip": []}


def matching_scale(before: Array, after: Array, metric: Metric) -> ScoreScale | None:
    """Takes scores like `after` to scores like `before`. Both are (n, k) results of the same queries."""
    knots = [(end, end) for end in _ENDS[metric]]
    for rank in RANKS[[1, 2, 0, 3]]:  # where two disagree in order, the one that users see more of wins
        found = (before[:, rank - 1] < WORST_SCORE) & (after[:, rank - 1] < WORST_SCORE)
        if found.any():
            measured = float(np.median(after[found, rank - 1]))
            reported = float(np.median(before[found, rank - 1]))
            if all((measured - x) * (reported - y) > 0 for x, y in knots):
                knots.append((measured, reported))
    return ScoreScale(*np.array(sorted(knots)).T.copy()) if knots else None
