"""Screen the peers: find each family's best configurations, and their settings for each goal.

A family begins at its best known configuration. While it is near the leader, it is varied one axis at a time.
Every result is cached as soon as it is known, so a screening can be resumed, or widened later.
"""

import logging
import math
import time
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ..datasets import short_name
from ..timing import threads
from .cache import Cache
from .faiss_peers import PQ, PQFastScan, RaBitQFastScan, SQFastScan
from .family import Config, Family
from .graph_peers import FaissHNSW, Hnswlib, SymphonyQG
from .leads import LEADS
from .other_peers import Lorann, Rabitqlib, Scann
from .searcher import Searcher, Setting, Task, in_turns
from .sweep import Goal, Sweep

# Likely leaders first, because a sweep that is far behind the leader is cut short.
FAMILIES = (
    SymphonyQG,
    PQFastScan,
    Lorann,
    Scann,
    Rabitqlib,
    FaissHNSW,
    Hnswlib,
    RaBitQFastScan,
    SQFastScan,
    PQ,
)

MAIN_GOAL = Goal(10, 0.95)
GOALS = (MAIN_GOAL, Goal(10, 0.9), Goal(10, 0.99), Goal(100, 0.95))
KEPT_SETTINGS = 2  # of one index for one goal, because the order of close ones is within the noise

# Times, as multiples of the leader's.
_CONTENDER = 1.5  # within this, a configuration enters the race
_PROMISING = 1.6  # within this, a family's axes are explored
_PLAUSIBLE = 2.5  # within this at the main goal, a family may lead at another
_HOPELESS = 3  # beyond this, a sweep is given up

log = logging.getLogger(__name__)


class Trial(NamedTuple):
    """A configuration and a setting that reach a goal, with CPU seconds per query."""

    family: Family
    config: Config
    setting: Setting
    batch: float
    single: float  # one query per call

    def seconds(self, singly: bool) -> float:
        return self.single if singly else self.batch


class Screening:
    """What is known about the peers on one data set, and the means to learn more."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        families = [kind(cache) for kind in FAMILIES]
        self.skipped = {family.name: reason for family in families if (reason := family.obstacle())}
        self.families = [family for family in families if family.name not in self.skipped]
        self._open: tuple[str, Searcher] | None = None  # one at a time, because a graph may take gigabytes

    def run(self, keys: Collection[str] | None = None, explore: Collection[str] = ()) -> None:
        """Screen the families with these keys, or all.

        Choices that need no new build are always explored; the others only on the axes named in `explore`.
        """
        families = [family for family in self.families if keys is None or family.key in keys]
        leads = LEADS.get(short_name(self.cache.data.name), {})
        for family in families:
            self._sweep(family, family.start() | leads.get(family.key, {}), MAIN_GOAL)
        for family in families:
            self._explore(family, explore)
        for family in families:
            for trial in self._promoted(family):
                for goal in GOALS:
                    self._sweep(family, trial.config, goal)
        self._open = None

    def tried(self, family: Family) -> list[Config]:
        return [note["config"] for note in self._notes(family, MAIN_GOAL)]

    def trials(self, goal: Goal) -> list[Trial]:
        return [
            Trial(family, note["config"], Setting(*setting), batch, single)
            for family in self.families
            for note in self._notes(family, goal)
            for setting, batch, single in note["points"]
        ]

    def finalists(self, goal: Goal, singly: bool) -> list[Trial]:
        """The trials near the leader, at most three a family, and the best graph and best inverted lists."""
        ranked = sorted(self.trials(goal), key=lambda trial: trial.seconds(singly))
        chosen = []
        for family in self.families:
            own = [trial for trial in ranked if trial.family is family][:3]
            chosen += [t for t in own if t.seconds(singly) < _CONTENDER * ranked[0].seconds(singly)]
        for is_graph in (True, False):
            best = [trial for trial in ranked if trial.family.is_graph == is_graph][:1]
            chosen += [trial for trial in best if trial not in chosen]
        return chosen

    def _notes(self, family: Family, goal: Goal) -> list[dict[str, Any]]:
        return self.cache.notes(_note_prefix(family, goal))

    def _ranked(self, family: Family) -> list[Trial]:
        """The family's configurations at the main goal, best first over both ways of calling."""
        trials = [trial for trial in self.trials(MAIN_GOAL) if trial.family is family]
        return _one_per_config(sorted(trials, key=lambda trial: trial.batch * trial.single))

    def _near_leader(self, trials: list[Trial], factor: float) -> list[Trial]:
        """The trials within `factor` of the best time at the main goal, in a batch or singly."""
        rivals = self.trials(MAIN_GOAL)
        batch = min((rival.batch for rival in rivals), default=math.inf)
        single = min((rival.single for rival in rivals), default=math.inf)
        return [trial for trial in trials if trial.batch < factor * batch or trial.single < factor * single]

    def _explore(self, family: Family, rebuilt_axes: Collection[str]) -> None:
        """Step along each axis, in either direction, for as long as that wins."""
        for axis, values in family.axes().items():
            if not self._near_leader(self._ranked(family), _PROMISING):
                return
            origin = self._ranked(family)[0].config
            may_build = axis in rebuilt_axes or "all" in rebuilt_axes
            place = values.index(origin[axis])
            for direction in (values[place + 1 :], values[:place][::-1]):
                if self._ranked(family)[0].config != origin:
                    break
                for config in (origin | {axis: value} for value in direction):
                    if not may_build and family.build_label(config) != family.build_label(origin):
                        break
                    self._sweep(family, config, MAIN_GOAL)
                    if self._ranked(family)[0].config != config:
                        break

    def _promoted(self, family: Family) -> list[Trial]:
        """The configurations that are worth a sweep at the other goals."""
        ranked = self._ranked(family)
        # A graph's time grows more slowly with recall than that of lists, so it may catch up from far behind.
        if not family.is_graph and not self._near_leader(ranked, _PLAUSIBLE):
            return []
        exact = [trial for trial in ranked if _keeps_exact_vectors(trial.config)]  # recall 0.99 may need them
        return _one_per_config(ranked[:1] + exact[:1])

    def _sweep(self, family: Family, config: Config, goal: Goal) -> None:
        label = family.label(config)

        def measure() -> dict[str, Any]:
            began = time.process_time()
            if self._open is None or self._open[0] != family.name + label:
                self._open = None
                self._open = family.name + label, family.open(config)
            with threads(1):
                points = self._timed_settings(self._open[1], goal, self._guess(family, goal))
            outcome = [f"{batch * 1e6:.1f} µs, singly {one * 1e6:.1f}" for _, batch, one in points]
            spent = time.process_time() - began
            best = outcome[0] if outcome else "given up"
            log.info("%s %s, k = %d, recall %g: %s (%.0f s)", family.name, label, *goal, best, spent)
            return {"config": config, "points": points}

        self.cache.note(_note_prefix(family, goal) + label, measure)

    def _timed_settings(
        self, searcher: Searcher, goal: Goal, start: Setting
    ) -> list[tuple[Setting, float, float]]:
        """The best settings for a goal, each with its seconds per query in a batch and singly."""
        data = self.cache.data
        limit = _HOPELESS * min((trial.single for trial in self.trials(goal)), default=math.inf)
        points = Sweep(searcher, data, goal.k).fastest(goal.recall, start, limit)[:KEPT_SETTINGS]
        entries = [(searcher, point.setting) for point in points]
        batch = in_turns(entries, Task(data.test, goal.k, False, time.thread_time), 1)
        single = in_turns(entries, Task(data.test, goal.k, True, time.thread_time), 2)
        return [
            (point.setting, min(point.seconds, again), singly)
            for point, again, singly in zip(points, batch, single, strict=True)
        ]

    def _guess(self, family: Family, goal: Goal) -> Setting:
        """Where to start a sweep: at the family's best setting so far."""
        known = [trial for trial in self.trials(goal) if trial.family is family] or self._ranked(family)
        if known:
            return min(known, key=lambda trial: trial.batch).setting
        return Setting(16, 4)


def _note_prefix(family: Family, goal: Goal) -> str:
    return f"trial {goal.k} {goal.recall} {family.release()} "


def _keeps_exact_vectors(config: Config) -> bool:
    exact = ("Flat", "SQ8_direct", "float32", "uint8", 32)
    return any(config.get(axis) in exact for axis in ("refine", "store", "bits"))


def _one_per_config(trials: Iterable[Trial]) -> list[Trial]:
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.family.label(trial.config), trial)
    return list(first.values())
