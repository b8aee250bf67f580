"""Measuring what effort reaches what recall on an index's inverted lists.

For each k, the probing threshold is raised step by step, and the recall at each step is noted. At each, the
rescoring margin is widened for as long as that finds a fair share of what is missed: far lists have coarser
estimates, so a deep search can need a wider one. Nothing is timed, so the result is the same on every run.
"""

import math
from collections.abc import Callable

import numpy as np

from ..base import progress
from ..base.arrays import Array
from ..base.parallel import map_chunks
from ..collection.collection import Collection
from ..stores.calibration import MOST_MARGIN, Step, far_log_threshold, margin_for
from ..stores.lists.searching import ListSearcher
from .trial import Trial

USUAL_KS = [1, 10, 100]

_QUERIES_PER_TASK = 120
_LOG_THRESHOLDS = np.arange(1.0, 16)  # each step about halves the misses
_WIDENING = 1.25  # of a margin, which about halves the misses that rescoring causes
_WORTH_WIDENING = 0.2  # of the misses, found by that; the cost is flat around it
_FIRST_ROUND = 0.7  # of the rows that the step before scanned, which every query then scans at once
_ENOUGH = 0.005  # a miss rate beyond which effort is extrapolated: higher steps cost more than all the rest
_NEGLIGIBLE = 0.001  # of recall
_LUCK = 1.0  # standard errors added to a miss rate
_BLENDS_SLACK = 0.008  # how far below the target unusual queries may fall
_MOST_FOR_BLENDS = 0.025  # how far above a high target usual queries may be carried for their sake

Outcome = tuple[Array, Array]  # each query's recall, and the mean totals of `Plan`
Measure = Callable[[Step], Outcome]


def calibrate(collection: Collection, trial: Trial, ks: list[int]) -> dict[int, Array]:
    """The ladders of a `Calibration`, for those of the `ks` that the trial can judge."""
    searcher = collection.searcher()
    assert isinstance(searcher, ListSearcher)
    judging = {k: trial.chosen_for(k) for k in sorted({min(k, trial.count) for k in ks})}
    judging = {k: chosen for k, chosen in judging.items() if not trial.is_blend[chosen].all()}
    ladders = {}
    with progress.bar("Calibrating", len(judging)) as advance:
        for k, chosen in judging.items():
            measure = _measuring(searcher, trial, chosen, k)
            floor = trial.rounding_loss(chosen[~trial.is_blend[chosen]], k)
            ladders[k] = _ladder(measure, trial.is_blend[chosen], collection.vectors is not None, floor)
            advance(1)
    return ladders


def _measuring(searcher: ListSearcher, trial: Trial, chosen: Array, k: int) -> Measure:
    queries = trial.mapped[chosen]

    def measure(step: Step) -> Outcome:
        parts = map_chunks(
            lambda part: searcher.try_step(queries[part], k, step, trial.visible),
            len(queries),
            _QUERIES_PER_TASK,
        )
        found, totals = zip(*parts, strict=True)
        return trial.recalls(chosen, np.vstack(found)), np.sum(totals, axis=0) / len(queries)

    return measure


def _widened(measure: Measure, step: Step, outcome: Outcome, floor: float) -> tuple[Step, Outcome]:
    """The step with a margin that is wide enough, and its outcome."""
    while step.margin < MOST_MARGIN:
        wider = step._replace(margin=min(_WIDENING * step.margin, MOST_MARGIN))
        better = measure(wider)
        recall = outcome[0].mean()
        if better[0].mean() - recall <= max(_WORTH_WIDENING * (1 - recall - floor), _NEGLIGIBLE):
            break
        step, outcome = wider, better
    return step, outcome


def _ladder(measure: Measure, is_blend: Array, reranks: bool, floor: float) -> Array:
    """`floor` is the miss rate that no effort can get below, as far as is known."""
    rungs: list[list[float]] = []
    misses: list[float] = []  # of new queries that are like the items
    expected = 0.3
    lists = scanned = margin = 0.0
    for log_threshold in _LOG_THRESHOLDS:
        step = Step(
            float(log_threshold),
            far_log_threshold(expected),
            max(margin, margin_for(expected)),
            _FIRST_ROUND * scanned,
            lists,
        )
        outcome = measure(step)
        if reranks:
            step, outcome = _widened(measure, step, outcome, floor)
        margin = step.margin
        recalls, (lists, scanned, rescored) = outcome
        usual = recalls[~is_blend]
        miss = 1 - usual.mean()
        blends_miss = 1 - recalls[is_blend].mean() - _BLENDS_SLACK if is_blend.any() else 0.0
        # Blends miss up to twice as much as items do, unless the items have relatives that a new query lacks.
        without_relatives = blends_miss - miss
        unlucky = miss + _LUCK * usual.std() / math.sqrt(len(usual))
        misses.append(max(unlucky, without_relatives))
        for_blends = min(blends_miss, 2 * unlucky, max(1.5 * unlucky, unlucky + _MOST_FOR_BLENDS))
        rungs.append([max(misses[-1], for_blends), *step._replace(lists=lists, rescored=rescored)])
        expected = min(expected / 1.3, max((misses[-1] - floor) / 2, _NEGLIGIBLE))
        is_flat = len(misses) > 4 and misses[-3] - misses[-1] < 2 * _NEGLIGIBLE
        if max(miss, without_relatives) - floor < _ENOUGH or is_flat:
            break
    ladder = np.array(rungs)
    ladder[:, 0] = np.maximum.accumulate(ladder[::-1, 0])[::-1]  # luck must not make a low step look good
    return ladder
