"""Find the fastest effort and k_factor that reach a recall, in a few dozen searches rather than a grid.

A sweep first climbs to any setting that reaches the recall. It then walks along the boundary in both
directions, a k_factor at a time with the least effort that still suffices, until searching gets slower.
"""

import bisect
import math
import time
from typing import NamedTuple

import numpy as np

from ..datasets import Dataset
from ..timing import recall
from .searcher import Answer, Clock, Searcher, Setting, Task

_K_FACTORS = [1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100, 128, 200, 400]
_RESOLUTION = 1.03  # of the effort; finer steps change the time by less than its noise
_SLOWER = 1.12  # more than timing noise


class Goal(NamedTuple):
    k: int
    recall: float


class Point(NamedTuple):
    seconds: float  # per query
    recall: float
    setting: Setting


def recall_of(answer: Answer, data: Dataset, k: int) -> float:
    """A short answer to a query is filled with repeats, which count as misses."""
    if isinstance(answer.ids, np.ndarray):
        return recall(data, answer.ids)
    return recall(data, np.array([np.resize(ids, k) for ids in answer.ids]))


class Sweep:
    """The settings tried on one index for one k. Each is one batch, timed by this thread's CPU time."""

    def __init__(self, searcher: Searcher, data: Dataset, k: int, clock: Clock = time.thread_time) -> None:
        self.searcher = searcher
        self.data = data
        self.task = Task(data.test, k, False, clock)
        self.factors: list[float] = _K_FACTORS if searcher.has_k_factor else [1]
        self.points: dict[Setting, Point] = {}

    def fastest(self, target: float, start: Setting, most_seconds: float = math.inf) -> list[Point]:
        """Boundary points, fastest first; none if the recall is out of reach in `most_seconds` a query."""
        step = min(bisect.bisect_left(self.factors, start.k_factor), len(self.factors) - 1)
        reached = self._climb(target, min(start.effort, self.searcher.most_effort), step, most_seconds)
        if reached is None:
            return []
        first = self._least_effort(target, reached.setting, math.inf) or reached
        if first.seconds > most_seconds:
            return [first]
        boundary = [first]
        step = self.factors.index(first.setting.k_factor)
        for factors in (self.factors[step + 1 :], self.factors[:step][::-1]):
            effort = first.setting.effort
            for factor in factors:
                limit = _SLOWER * min(boundary).seconds
                point = self._least_effort(target, Setting(effort, factor), limit)
                if point is None or point.seconds > limit:
                    break
                boundary.append(point)
                effort = point.setting.effort
        return sorted(boundary)

    def _try(self, setting: Setting) -> Point:
        if not self.points:
            self.searcher.search(self.task, setting)  # warms the index up
        if setting not in self.points:
            answer = self.searcher.search(self.task, setting)
            self.points[setting] = Point(answer.seconds, recall_of(answer, self.data, self.task.k), setting)
        return self.points[setting]

    def _climb(self, target: float, effort: int, step: int, most_seconds: float) -> Point | None:
        """Raise whichever of the two gains more recall, or both if neither gains alone."""
        point = self._try(Setting(effort, self.factors[step]))
        while point.recall < target:
            more_effort = min(2 * effort, self.searcher.most_effort)
            higher_step = min(step + 2, len(self.factors) - 1)
            moves = [move for move in ((more_effort, step), (effort, higher_step)) if move != (effort, step)]
            if point.seconds > most_seconds or not moves:
                return None
            gains = {(e, s): self._try(Setting(e, self.factors[s])).recall - point.recall for e, s in moves}
            best = max(moves, key=gains.__getitem__)
            effort, step = best if gains[best] > 0 else (more_effort, higher_step)
            point = self._try(Setting(effort, self.factors[step]))
        return point

    def _least_effort(self, target: float, guess: Setting, most_seconds: float) -> Point | None:
        """Gallop away from the guess until the boundary is bracketed, then bisect."""
        too_little = 0
        enough = None
        effort = guess.effort
        stride = _RESOLUTION**3
        while True:
            point = self._try(guess._replace(effort=effort))
            if point.recall >= target:
                enough = point
            elif point.seconds > most_seconds or effort == self.searcher.most_effort:
                return enough
            else:
                too_little = effort
            if enough is None:
                effort = min(math.ceil(effort * stride), self.searcher.most_effort)
            elif enough.setting.effort <= max(too_little + 1, too_little * _RESOLUTION):
                return enough
            elif too_little:
                effort = (too_little + enough.setting.effort) // 2
            else:
                effort = max(1, int(effort / stride))
            stride = min(stride**2, 2)
