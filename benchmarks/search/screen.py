"""Screen the peers once: find each family's best configurations, and their settings for each goal.

A family is searched one axis at a time, on part of the queries, for as long as it stays near the leader.
Every result is cached as soon as it is known, so an interrupted screening resumes where it stopped.
"""

import functools
import logging
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tash_index.base.arrays import Array

from ..timing import best_times, threads
from .cache import Cache
from .faiss_peers import PQ, PQFastScan, RaBitQFastScan, SQFastScan
from .other_peers import Lorann, Rabitqlib, Scann
from .searcher import Config, Family, Searcher, Setting
from .sweep import Sweep

FAMILIES = (PQFastScan, Lorann, Rabitqlib, Scann, RaBitQFastScan, SQFastScan, PQ)  # likely leaders first

_ROUGH_QUERIES = 400
_CONTENDER = 1.3  # within this of the leader's time, a configuration is swept finely and re-timed
_PROMISING = 1.6  # within this, a family is explored further
_HOPELESS = 4  # beyond this, a sweep is given up

log = logging.getLogger(__name__)


class Goal(NamedTuple):
    k: int
    recall: float


MAIN_GOAL = Goal(10, 0.95)
SINGLE_GOALS = (MAIN_GOAL, Goal(10, 0.9))  # these are also timed with one query per call
GOALS = (*SINGLE_GOALS, Goal(10, 0.99), Goal(100, 0.95))


class Trial(NamedTuple):
    """A configuration and a setting that reach a goal, with CPU seconds per query."""

    family: Family
    config: Config
    setting: Setting
    batch: float
    single: float  # one query per call; infinite if not measured


class Screening:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        families = [kind(cache) for kind in FAMILIES]
        self.skipped = {family.name: reason for family in families if (reason := family.obstacle())}
        self.families = [family for family in families if family.name not in self.skipped]
        self.trials: dict[Goal, list[Trial]] = {goal: [] for goal in GOALS}  # from rough sweeps
        self.finalists: dict[Goal, list[Trial]] = {}
        self.tried = dict.fromkeys((family.name for family in self.families), 0)
        self._open: tuple[str, Searcher] | None = None
        with threads(1):
            for family in self.families:
                self._explore(family)
            self.trials[MAIN_GOAL] = self._semifinal()
            self.finalists = {goal: self._finalists(goal) for goal in GOALS}
        self._open = None

    def best(self, family: Family) -> list[Trial]:
        """The family's configurations at the main goal, best first."""
        trials = [trial for trial in self.trials[MAIN_GOAL] if trial.family is family]
        return _one_per_config(sorted(trials, key=lambda trial: trial.batch**2 * trial.single))

    def drop_losers(self) -> None:
        """Delete the saved indexes that no later run will open."""
        kept = [trial for family in self.families for trial in self.best(family)[:1]]
        kept += [trial for trials in self.finalists.values() for trial in trials]
        names = sorted({trial.family.file_name(trial.config) for trial in kept})
        if names in self.cache.notes("keep "):
            return
        self.cache.note(f"keep {names}", lambda: names)
        self.cache.keep_only("indexes", {name for names in self.cache.notes("keep ") for name in names})

    def _explore(self, family: Family) -> None:
        seen: list[Config] = []

        def wins(config: Config) -> bool:
            if config not in seen:
                seen.append(config)
                self.trials[MAIN_GOAL] += self._sweep(family, config, MAIN_GOAL, self._guess(family, config))
            return any(trial.config == config for trial in self.best(family)[:1])

        for config in family.starts():
            wins(config)
        for axis, values in family.axes().items():
            if not _near(self.best(family), self.trials[MAIN_GOAL], _PROMISING):
                break
            origin = self.best(family)[0].config
            place = values.index(origin[axis])
            for direction in (values[place + 1 :], values[:place][::-1]):
                if self.best(family)[0].config == origin:
                    for value in direction:
                        if not wins(origin | {axis: value}):
                            break
        self.tried[family.name] = len(seen)

    def _guess(self, family: Family, config: Config) -> Setting:
        """Where to start a sweep: at the family's best setting so far, else the leader's."""
        known = self.best(family) or sorted(self.trials[MAIN_GOAL], key=lambda trial: trial.batch)
        if not known:
            return Setting(max(1, config["nlist"] // 64), 4)
        growth = (config["nlist"] / known[0].config["nlist"]) ** 0.6
        return Setting(math.ceil(known[0].setting.nprobe * growth), known[0].setting.k_factor)

    def _semifinal(self) -> list[Trial]:
        """The best trials so far, timed again in turns, since the machine's pace drifts between sweeps."""
        trials = []
        for family in self.families:
            ranked = self.best(family)
            trials += ranked[:1] + _near(ranked[1:6], self.trials[MAIN_GOAL], _PROMISING) + _exact(ranked)
        trials = _one_per_config(trials)

        def measure() -> list[tuple[float, float]]:
            entries = [(trial.family.open(trial.config), trial.setting) for trial in trials]
            return _time_both_ways(entries, self.cache.data.test[:_ROUGH_QUERIES], MAIN_GOAL, 3)

        times = self.cache.note(
            f"semifinal {[(t.family.label(t.config), t.setting) for t in trials]}", measure
        )
        return [
            t._replace(batch=batch, single=single) for t, (batch, single) in zip(trials, times, strict=True)
        ]

    def _finalists(self, goal: Goal) -> list[Trial]:
        for family in self.families if goal != MAIN_GOAL else ():
            ranked, rivals = self.best(family), self.trials[MAIN_GOAL]
            if not _near(ranked[:1], rivals, 2):
                continue
            # Another goal may favour another code or rerank store, so runners-up get a chance too.
            for trial in ranked[:1] + _near(ranked[1:], rivals, _CONTENDER)[:2] + _exact(ranked):
                known = [t for t in self.trials[goal] if t.family is family] or self.trials[goal]
                guess = min(known, key=lambda t: t.batch) if known else trial
                self.trials[goal] += self._sweep(family, trial.config, goal, guess.setting)
        contenders = []
        for mode in ("batch", "single"):
            ranked = _one_per_config(sorted(self.trials[goal], key=lambda trial: getattr(trial, mode)))
            ranked = [t for t in ranked if getattr(t, mode) < _CONTENDER * getattr(ranked[0], mode)]
            for family in self.families:
                contenders += [trial for trial in ranked if trial.family is family][:2]
        contenders = _one_per_config(contenders)
        return [fine for t in contenders for fine in self._sweep(t.family, t.config, goal, t.setting, False)]

    def _sweep(
        self, family: Family, config: Config, goal: Goal, start: Setting, rough: bool = True
    ) -> list[Trial]:
        name = f"{family.name} {family.label(config)}"

        def measure() -> list[tuple[Setting, float, float]]:
            began = time.process_time()
            if self._open is None or self._open[0] != name:
                self._open = name, family.open(config)
            searcher, data = self._open[1], self.cache.data.subset(queries=_ROUGH_QUERIES if rough else None)
            limit = _HOPELESS * min((trial.batch for trial in self.trials[goal]), default=math.inf)
            points = Sweep(searcher, data, goal.k, rough).fastest(goal.recall, start, limit)[:2]
            entries = [(searcher, point.setting) for point in points]
            times = _time_both_ways(entries, data.test, goal, 2 if goal in SINGLE_GOALS else 1)
            found = [
                (p.setting, min(p.seconds, batch), one) for p, (batch, one) in zip(points, times, strict=True)
            ]
            outcome = [f"{s} {batch * 1e6:.1f} us, singly {one * 1e6:.1f}" for s, batch, one in found[:1]]
            log.info("%s, %s: %s (%.1f s)", name, goal, *outcome or ["given up"], time.process_time() - began)
            return found

        found = self.cache.note(f"{'rough' if rough else 'fine'} {tuple(goal)} {name}", measure)
        return [Trial(family, config, Setting(*setting), batch, single) for setting, batch, single in found]


def _time_both_ways(
    entries: list[tuple[Searcher, Setting]], queries: Array, goal: Goal, rounds: int
) -> list[tuple[float, float]]:
    """Each entry's CPU seconds per query in a batch and, if the goal needs it, with one query per call."""
    calls: dict[tuple[int, str], Callable[[], object]] = {}
    few = queries[:200]
    for place, (searcher, setting) in enumerate(entries):
        calls[place, "batch"] = functools.partial(searcher.batch, queries, goal.k, setting)
        if goal in SINGLE_GOALS:
            calls[place, "single"] = functools.partial(searcher.singly, few, goal.k, setting)
    seconds = best_times(calls, rounds, time.process_time)
    return [
        (seconds[place, "batch"] / len(queries), seconds.get((place, "single"), math.inf) / len(few))
        for place in range(len(entries))
    ]


def _near(trials: Iterable[Trial], rivals: list[Trial], factor: float) -> list[Trial]:
    """The trials within `factor` of the rivals' best time, in a batch or singly."""
    batch = min((rival.batch for rival in rivals), default=math.inf)
    single = min((rival.single for rival in rivals), default=math.inf)
    return [trial for trial in trials if trial.batch < factor * batch or trial.single < factor * single]


def _exact(ranked: list[Trial]) -> list[Trial]:
    """The best trial that reranks with the exact vectors, as recall 0.99 may demand."""
    stores = {"refine": ("Flat", "SQ8_direct"), "store": ("float32", "uint8"), "bits": (32,)}
    return [t for t in ranked if any(t.config.get(axis) in exact for axis, exact in stores.items())][:1]


def _one_per_config(trials: Iterable[Trial]) -> list[Trial]:
    first: dict[tuple[str, str], Trial] = {}
    for trial in trials:
        first.setdefault((trial.family.name, trial.family.label(trial.config)), trial)
    return list(first.values())
