"""Find the fastest nprobe and k_factor that reach a recall, in a few dozen searches rather than a grid.

A sweep first climbs to any setting that reaches the recall. It then walks along the boundary in both
directions, a k_factor at a time with the least nprobe that still suffices, until searching gets slower.
"""

import bisect
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ..datasets import Dataset
from ..timing import recall
from .searcher import Searcher, Setting

_K_FACTORS = [1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 10, 12, 15, 20, 25, 32, 40, 50, 64, 80]
_K_FACTORS += [100, 128, 160, 200, 256, 320, 400]
_SLOWER = 1.12  # more than timing noise


class Point(NamedTuple):
    seconds: float  # per query
    recall: float
    setting: Setting


class Sweep:
    """The settings tried on one index for one k. A `rough` sweep takes longer strides."""

    def __init__(
        self,
        searcher: Searcher,
        data: Dataset,
        k: int,
        rough: bool = False,
        clock: Callable[[], float] = time.process_time,
    ) -> None:
        self.searcher, self.data, self.k, self.clock = searcher, data, k, clock
        self.factors: list[float] = _K_FACTORS[:: 2 if rough else 1] if searcher.has_k_factor else [1]
        self.resolution = 1.1 if rough else 1.03
        self.points: dict[Setting, Point] = {}

    def fastest(self, target: float, start: Setting, most_seconds: float = math.inf) -> list[Point]:
        """Boundary points, fastest first; none if the recall is out of reach in `most_seconds` a query."""
        step = min(bisect.bisect_left(self.factors, start.k_factor), len(self.factors) - 1)
        reached = self._climb(target, min(start.nprobe, self.searcher.nlist), step, most_seconds)
        if reached is None:
            return []
        first = self._least_nprobe(target, reached.setting, math.inf) or reached
        boundary, step = [first], self.factors.index(first.setting.k_factor)
        for factors in (self.factors[step + 1 :], self.factors[:step][::-1]):
            nprobe = first.setting.nprobe
            for factor in factors:
                limit = _SLOWER * min(boundary).seconds
                point = self._least_nprobe(target, Setting(nprobe, factor), limit)
                if point is None or point.seconds > limit:
                    break
                boundary.append(point)
                nprobe = point.setting.nprobe
        return sorted(boundary)

    def _try(self, setting: Setting) -> Point:
        if setting not in self.points:
            seconds = math.inf
            for _ in range(1 if self.points else 2):  # the first search of all warms the index up
                start = self.clock()
                found = self.searcher.batch(self.data.test, self.k, setting)
                seconds = min(seconds, (self.clock() - start) / len(found))
            self.points[setting] = Point(seconds, recall(self.data, found), setting)
        return self.points[setting]

    def _climb(self, target: float, nprobe: int, step: int, most_seconds: float) -> Point | None:
        """Raise whichever of the two gains more recall, or both if neither gains alone."""
        point, top = self._try(Setting(nprobe, self.factors[step])), len(self.factors) - 1
        while point.recall < target:
            more_probes, more_factor = min(2 * nprobe, self.searcher.nlist), min(step + 2, top)
            moves = [move for move in ((more_probes, step), (nprobe, more_factor)) if move != (nprobe, step)]
            if point.seconds > most_seconds or not moves:
                return None
            gains = {(n, s): self._try(Setting(n, self.factors[s])).recall - point.recall for n, s in moves}
            best = max(moves, key=gains.__getitem__)
            nprobe, step = best if gains[best] > 0 else (more_probes, more_factor)
            point = self._try(Setting(nprobe, self.factors[step]))
        return point

    def _least_nprobe(self, target: float, guess: Setting, most_seconds: float) -> Point | None:
        """Gallop away from the guess until the boundary is bracketed, then bisect."""
        too_few, enough, nprobe, stride = 0, None, guess.nprobe, self.resolution**2
        while True:
            point = self._try(guess._replace(nprobe=nprobe))
            if point.recall >= target:
                enough = point
            elif point.seconds > most_seconds or nprobe == self.searcher.nlist:
                return enough
            else:
                too_few = nprobe
            if enough is None:
                nprobe = min(math.ceil(nprobe * stride), self.searcher.nlist)
            elif enough.setting.nprobe <= max(too_few + 1, too_few * self.resolution):
                return enough
            elif too_few:
                nprobe = (too_few + enough.setting.nprobe) // 2
            else:
                nprobe = max(1, int(nprobe / stride))
            stride = min(stride**2, 2)
