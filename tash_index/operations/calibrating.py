"""Measuring what effort reaches what recall on an index's inverted lists.

For each k, the rescoring margin and then the probing threshold are raised step by step, and the recall at
each step is noted. Nothing is timed, so the result is the same on every run.
"""

import math
from collections.abc import Callable

import numpy as np

from ..base import progress
from ..base.arrays import Array
from ..base.parallel import map_chunks
from ..collection.collection import Collection
from ..stores.calibration import Step, far_log_threshold, margin_for
from ..stores.lists.searching import ListSearcher
from .trial import Trial

USUAL_KS = [1, 10, 100]

_QUERIES_PER_TASK = 120
_LOG_THRESHOLDS = np.arange(1.0, 16)  # each step about halves the misses
_MARGINS = (1.0, 1.5, 2.0, 2.6, 3.3, 4.2, 5.4)
_LOG_THRESHOLD_FOR_MARGINS = 4.0  # a recall of about 0.9: most neighbours are there to be rescored
_RESCORING_SHARE = 0.4  # of the misses allowed, that rescoring may cause; the cost is flat around it
_FIRST_ROUND = 0.7  # of the rows that the step before scanned, which every query then scans at once
_QUERIES_FOR_MARGINS = 400
_ENOUGH = 0.005  # a miss rate beyond which effort is extrapolated: higher steps cost more than all the rest
_NEGLIGIBLE = 0.001  # of recall
_LUCK = 1.0  # standard errors added to a miss rate
_BLENDS_SLACK = 0.008  # how far below the target unusual queries may fall
_MOST_FOR_BLENDS = 0.025  # how far above the target usual queries may be carried for their sake

Measure = Callable[[Step], tuple[Array, Array]]  # each query's recall, and the mean totals of `Plan`


def calibrate(collection: Collection, trial: Trial, ks: list[int]) -> dict[int, Array]:
    """The ladders of a `Calibration`, for those of the `ks` that the trial can judge."""
    searcher = collection.searcher()
    assert isinstance(searcher, ListSearcher)
    judging = {k: trial.chosen_for(k) for k in sorted({min(k, trial.count) for k in ks})}
    judging = {k: chosen for k, chosen in judging.items() if not trial.is_blend[chosen].all()}
    if not judging:
        return {}
    margin_of: Callable[[float], float] = margin_for
    if collection.vectors is not None:
        k = min(judging, key=lambda k: abs(math.log(k / 10)))  # margins hardly depend on k
        margin_of = _margins(_measuring(searcher, trial, judging[k][:_QUERIES_FOR_MARGINS], k))
    ladders = {}
    with progress.bar("Calibrating", len(judging)) as advance:
        for k, chosen in judging.items():
            measure = _measuring(searcher, trial, chosen, k)
            ladders[k] = _ladder(measure, trial.is_blend[chosen], margin_of, trial.rounding_loss(chosen, k))
            advance(1)
    return ladders


def _measuring(searcher: ListSearcher, trial: Trial, chosen: Array, k: int) -> Measure:
    queries = trial.mapped[chosen]

    def measure(step: Step) -> tuple[Array, Array]:
        parts = map_chunks(
            lambda part: searcher.try_step(queries[part], k, step, trial.visible),
            len(queries),
            _QUERIES_PER_TASK,
        )
        found, totals = zip(*parts, strict=True)
        return trial.recalls(chosen, np.vstack(found)), np.sum(totals, axis=0) / len(queries)

    return measure


def _margins(measure: Measure) -> Callable[[float], float]:
    """From a miss rate to the margin at which rescoring causes only its share of that."""
    recalls: list[float] = []
    for margin in _MARGINS:
        recalls.append(float(measure(Step(_LOG_THRESHOLD_FOR_MARGINS, 0.0, margin))[0].mean()))
        if len(recalls) > 2 and recalls[-1] - recalls[-2] < 3 * _NEGLIGIBLE:
            break
    losses = (
        max(recalls) - np.maximum.accumulate(recalls) + _NEGLIGIBLE * 0.3 ** np.arange(1, len(recalls) + 1)
    )

    def margin_of(miss: float) -> float:
        needed = np.interp(-math.log(_RESCORING_SHARE * miss), -np.log(losses), _MARGINS[: len(losses)])
        return max(float(needed), margin_for(miss))

    return margin_of


def _ladder(measure: Measure, is_blend: Array, margin_of: Callable[[float], float], floor: float) -> Array:
    """`floor` is the miss rate that no effort can get below, as far as is known."""
    rungs: list[list[float]] = []
    misses: list[float] = []  # of the usual queries
    expected = 0.3
    lists = scanned = 0.0
    for log_threshold in _LOG_THRESHOLDS:
        step = Step(
            float(log_threshold),
            far_log_threshold(expected),
            margin_of(expected),
            _FIRST_ROUND * scanned,
            lists,
        )
        recalls, (lists, scanned, rescored) = measure(step)
        usual = recalls[~is_blend]
        misses.append(1 - usual.mean() + _LUCK * usual.std() / math.sqrt(len(usual)))
        miss = misses[-1]
        if is_blend.any():
            blends = 1 - recalls[is_blend].mean() - _BLENDS_SLACK
            miss = float(np.clip(blends, miss, min(2 * miss, miss + _MOST_FOR_BLENDS)))
        rungs.append([miss, *step._replace(lists=lists, rescored=rescored)])
        expected = min(expected / 1.3, max((misses[-1] - floor) / 2, _NEGLIGIBLE))
        is_flat = len(misses) > 4 and misses[-3] - misses[-1] < 2 * _NEGLIGIBLE
        if 1 - usual.mean() - floor < _ENOUGH or is_flat:
            break
    ladder = np.array(rungs)
    ladder[:, 0] = np.maximum.accumulate(ladder[::-1, 0])[::-1]  # luck must not make a low step look good
    return ladder
