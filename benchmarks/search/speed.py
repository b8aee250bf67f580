"""The race: TASHIndex and the peers' finalists take turns at the same queries, timed by the clock."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..timing import threads
from .checkouts import Checkout
from .screen import MAIN_GOAL, Screening, Trial
from .searcher import Searcher, Setting, Task, in_turns
from .sweep import Goal, recall_of

# The sides of a race.
OURS = "TASHIndex"
BASELINE = "Baseline"
GRAPH = "Best graph"
LISTS = "Best inverted lists"

_QUALIFYING = 1.3  # an entry that is this much slower than its side's best in the first round runs no more
_TOP_UPS = 4


class Measure(NamedTuple):
    title: str
    goal: Goal
    singly: bool = False
    threads: int = 1


MEASURES = {
    "single90": Measure("Singly, 0.90", Goal(10, 0.9), singly=True),
    "single95": Measure("Singly, 0.95", MAIN_GOAL, singly=True),
    "single99": Measure("Singly, 0.99", Goal(10, 0.99), singly=True),
    "k100": Measure("Singly, k = 100, 0.95", Goal(100, 0.95), singly=True),
    "batch90": Measure("Batch, 0.90", Goal(10, 0.9)),
    "batch95": Measure("Batch, 0.95", MAIN_GOAL),
    "batch99": Measure("Batch, 0.99", Goal(10, 0.99)),
    "threads2": Measure("Batch on two threads, 0.95", MAIN_GOAL, threads=2),
}


class Entry(NamedTuple):
    side: str
    label: str
    searcher: Searcher
    setting: Setting
    recall: float = 0

    @property
    def group(self) -> tuple[str, str]:
        """The side, but TASHIndex searched by counts is kept apart from TASHIndex searched by a target."""
        return self.side, self.searcher.effort_name


class Race:
    """One data set's speed measures. `checkouts` maps OURS and BASELINE, if they race, to their indexes."""

    def __init__(self, screening: Screening, checkouts: dict[str, Checkout], rounds: int) -> None:
        self.screening = screening
        self.data = screening.cache.data
        self.checkouts = checkouts
        self.rounds = rounds
        self._opened: dict[str, Searcher] = {}

    def run(self, measure: Measure) -> list[dict[str, Any]]:
        """A JSON row for each entry that reaches the recall, fastest first."""
        task = Task(self.data.test, measure.goal.k, measure.singly, time.perf_counter)
        entries = list(self._entries(measure))
        with threads(measure.threads):
            checked = [self._topped_up(entry, task, measure.goal.recall) for entry in entries]
            seconds = self._time([entry for entry in checked if entry.recall >= measure.goal.recall], task)
        return [
            {
                "side": entry.side,
                "index": entry.label,
                "way": entry.searcher.effort_name,
                "settings": entry.searcher.describe(entry.setting),
                "recall": entry.recall,
                "qps": 1 / seconds[entry],
            }
            for entry in sorted(seconds, key=seconds.__getitem__)
        ]

    def _entries(self, measure: Measure) -> Iterator[Entry]:
        for side, checkout in self.checkouts.items():
            for searcher, setting in checkout.best_settings(measure.goal):
                yield Entry(side, checkout.label, searcher, setting)
        yield from map(self._peer_entry, self.screening.finalists(measure.goal, measure.singly))

    def _peer_entry(self, trial: Trial) -> Entry:
        label = f"{trial.family.name} {trial.family.label(trial.config)}"
        if label not in self._opened:
            self._opened[label] = trial.family.open(trial.config)
        return Entry(GRAPH if trial.family.is_graph else LISTS, label, self._opened[label], trial.setting)

    def _topped_up(self, entry: Entry, task: Task, target: float) -> Entry:
        """The entry with its recall, and a little more effort if it just misses. This warms it up, too.

        Settings come from one-thread batches, and other calls may round differently.
        """
        setting = entry.setting
        for attempt in range(_TOP_UPS + 1):
            recall = recall_of(entry.searcher.search(task, setting), self.data, task.k)
            if recall >= target or attempt == _TOP_UPS:
                break
            effort = math.ceil(setting.effort * (1 + 0.02 * 2**attempt))
            setting = setting._replace(effort=min(effort, entry.searcher.most_effort))
        return entry._replace(setting=setting, recall=recall)

    def _time(self, entries: list[Entry], task: Task) -> dict[Entry, float]:
        """Each entry's least seconds per query."""

        def timed(some: list[Entry], rounds: int) -> dict[Entry, float]:
            seconds = in_turns([(entry.searcher, entry.setting) for entry in some], task, rounds)
            return dict(zip(some, seconds, strict=True))

        first = timed(entries, 1)
        qualified = [
            entry
            for entry in entries
            if first[entry]
            < _QUALIFYING * min(first[rival] for rival in entries if rival.group == entry.group)
        ]
        later = timed(qualified, self.rounds - 1)
        return {entry: min(first[entry], later.get(entry, math.inf)) for entry in entries}


def costs(screening: Screening, ours: Checkout) -> dict[str, Any]:
    """Bytes in memory and build time: ours, and those of each graph that was screened."""
    graphs = []
    for family in (family for family in screening.families if family.is_graph):
        for config in {family.build_label(config): config for config in screening.tried(family)}.values():
            path, cost = family.saved(config)
            graphs.append(
                {"family": family.name, "config": config, "file_bytes": path.stat().st_size, **cost}
            )
    return {"ours": {"index": ours.label, "bytes": ours.call("nbytes"), **ours.cost}, "graphs": graphs}
