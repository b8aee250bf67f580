"""What effort reaches what recall on one index, as measured by `operations/calibrating.py`."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..storage import Tree, array_field

DEFAULT_TARGET = 0.95
MOST_MARGIN = 6.0

# Halving the share of neighbours that are missed takes about this much more of the threshold's logarithm.
_PER_HALVING = 1.0
# These reach recall 0.95: for queries far from every list, and on the hardest sets that were tried.
_FAR_LOG_THRESHOLD, _USUAL_LOG_THRESHOLD = 4.9, 6.2
_FAR_PER_HALVING = 0.7
_FAR_FOR_CLUMPS = _USUAL_LOG_THRESHOLD - _FAR_LOG_THRESHOLD
_PER_LOG_K = 0.65  # beyond the largest k that was measured: what text embeddings need from 100 to 1,000
_MARGIN_PER_HALVING = 1.1  # a factor, past the last step that was measured
_KEPT_QUERIES = 500
_RESOLUTION = 0.005  # of a measured miss rate
_LOOSE = 0.1  # a miss rate below which no less effort is taken than was measured
_LEAST_OWN_SHARE = 0.25  # of the misses allowed, left to the search when the stored vectors lose the rest


class Step(NamedTuple):
    """An effort, as in `kernels/probing.py`, and what a query then does on average."""

    log_threshold: float
    far_log_threshold: float
    margin: float
    least_rows: float = 0.0
    lists: float = 0.0
    rescored: float = 0.0


def margin_for(miss: float) -> float:
    """The margin that misses little more than `miss` even where the codes cannot tell the best rows apart.

    Their errors are then normal, and those rescored so far are the ones below some edge. Their mean lies
    φ(edge) / Φ(edge) below zero, and the margin must carry it up to the edge.
    """
    normal = NormalDist()
    edge = -normal.inv_cdf(min(miss + 0.015, 3 * miss + 1e-9, 0.9))
    return edge + normal.pdf(edge) / normal.cdf(edge)


def far_log_threshold(miss: float) -> float:
    """For a query that lies far from its lists, or a filter that follows topic. It needs no measuring."""
    return _FAR_LOG_THRESHOLD + _FAR_PER_HALVING * math.log2(0.05 / miss)


def usual_step(target: float) -> Step:
    """For an index that has not been measured."""
    if target == 1:
        return Step(math.inf, math.inf, MOST_MARGIN)
    miss = 1 - target
    return Step(
        _USUAL_LOG_THRESHOLD + _PER_HALVING * math.log2(0.05 / miss),
        far_log_threshold(miss),
        margin_for(miss / 2),
    )


class Calibration(NamedTuple):
    """For each k, a ladder: float64 (steps, 7) rows of a falling miss rate and then a `Step`."""

    ladders: dict[int, Array]  # empty until measured
    queries: Array | None = None  # float32 (n, d): some of those that the user tuned with, to be used again

    @classmethod
    def of(cls, ladders: dict[int, Array], queries: Array | None) -> Self:
        return cls(ladders, None if queries is None else queries[:_KEPT_QUERIES].copy())

    def outdated(self) -> Self:
        return type(self)({}, self.queries)

    def step(self, target: float | None, k: int) -> Step:
        """The least effort that reaches the target or, if none does, comes near the best there is."""
        target = target or DEFAULT_TARGET
        ks = sorted(self.ladders)
        if target == 1 or not ks:
            step = usual_step(target)
        else:
            steps = np.array([_climb(self.ladders[each], 1 - target) for each in ks])
            step = Step(*(float(np.interp(math.log(k), np.log(ks), column)) for column in steps.T))
            step = step._replace(margin=max(step.margin, margin_for(1 - target)))
        beyond = _PER_LOG_K * max(math.log(k / max([100, *ks])), 0)
        return step._replace(
            log_threshold=step.log_threshold + beyond, far_log_threshold=step.far_log_threshold + beyond
        )

    def tree(self) -> Tree:
        return {"ladders": {str(k): ladder for k, ladder in self.ladders.items()}, "queries": self.queries}

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        ladders = {
            checks.integer(int(k), "k"): array_field(tree["ladders"], k, np.float64, None, 7)
            for k in tree["ladders"]
        }
        if not all(len(ladder) and ladder.min() >= 0 and ladder.max() < 1e12 for ladder in ladders.values()):
            raise ValueError("the calibration is impossible")
        if tree["queries"] is None:
            return cls(ladders)
        queries = checks.vectors(array_field(tree, "queries", np.float32, None, d), d, "the tuning queries")
        return cls(ladders, queries if len(queries) else None)


def _climb(ladder: Array, miss: float) -> Array:
    """The `Step` at which a ladder reaches this miss rate."""
    # What no effort finds, as where the stored vectors are rounded. A sample cannot tell a little from none.
    floor = max(ladder[-1, 0] - _RESOLUTION, 0)
    own = max(miss - floor, _LEAST_OWN_SHARE * miss)
    left = np.maximum(ladder[:, 0] - floor, _RESOLUTION / 3)
    left *= 1 - 1e-9 * np.arange(len(left))  # strictly falling
    step = np.array([np.interp(-math.log(own), -np.log(left), column) for column in ladder[:, 1:].T])
    halvings = max(math.log2(left[-1] / own), 0)
    step[:2] += _PER_HALVING * halvings
    step[2] = min(step[2] * _MARGIN_PER_HALVING**halvings, MOST_MARGIN)
    step[:2] -= _PER_HALVING * max(math.log2(own / max(left[0], _LOOSE)), 0)
    # Items that need no effort lie in clumps. One clump fills a far query's shortlist, and stops it early.
    is_clumped = ladder[0, 0] < _LOOSE
    step[1] = max(step[1], far_log_threshold(miss) + is_clumped * _FAR_FOR_CLUMPS)
    return step
