"""Queries per second: ours, swept afresh, timed in turns with the peers' finalists."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import tash_index

from ..datasets import Dataset
from ..timing import best_times, recall, threads
from .screen import MAIN_GOAL, Goal, Screening, Trial
from .searcher import FaissStyle, Searcher, Setting
from .sweep import Sweep

OURS = "TASHIndex"

_CURVE_SCALES = (0.25, 0.5, 1, 2)  # of the nprobe that reaches the main goal
_OUR_SETTINGS = 2  # as many as each peer configuration enters


class Measure(NamedTuple):
    title: str
    goal: Goal
    singly: bool = False
    threads: int = 1


MEASURES = {
    "batch90": Measure("Recall 0.90", Goal(10, 0.9)),
    "batch95": Measure("Recall 0.95", MAIN_GOAL),
    "single90": Measure("Singly, 0.90", Goal(10, 0.9), singly=True),
    "single95": Measure("Singly, 0.95", MAIN_GOAL, singly=True),
    "batch99": Measure("Recall 0.99", Goal(10, 0.99)),
    "k100": Measure("k = 100, 0.95", Goal(100, 0.95)),
    "threads2": Measure("Two threads, 0.95", MAIN_GOAL, threads=2),
}


class Entry(NamedTuple):
    family: str
    label: str
    searcher: Searcher
    setting: Setting


class Race:
    """One data set's speed measures. Results are JSON rows, one per family."""

    def __init__(self, screening: Screening, rounds: int, with_ours: bool = True) -> None:
        self.screening, self.data, self.rounds = screening, screening.cache.data, rounds
        self._opened: dict[tuple[str, str], Searcher] = {}
        self._sweeps: dict[int, Sweep] = {}
        self._our_settings: dict[Goal, list[Setting]] = {}
        self._ours = _build_ours(self.data) if with_ours else None

    def run(self, measure: Measure) -> list[dict[str, Any]]:
        """Each family's fastest entry. A family that falls short of the recall has no row."""
        goal = measure.goal
        entries = [*self._our_entries(goal), *map(self._entry, self._contenders(measure))]
        with threads(measure.threads):
            rows = self._time([self._topped_up(entry, measure) for entry in entries], measure, self.rounds)
        reached = sorted((row for row in rows if row["recall"] >= goal.recall), key=lambda row: row["qps"])
        return list({row["family"]: row for row in reached}.values())[::-1]

    def curves(self) -> list[dict[str, Any]]:
        """Points around the main goal, for ours and for each family's best configuration."""
        bests = [trial for family in self.screening.families for trial in self.screening.best(family)[:1]]
        entries = []
        for entry in [*self._our_entries(MAIN_GOAL)[:1], *map(self._entry, bests)]:
            nprobe, k_factor = entry.setting
            for scale in _CURVE_SCALES:
                probes = min(math.ceil(nprobe * scale), entry.searcher.nlist)
                entries.append(entry._replace(setting=Setting(probes, max(1, k_factor * math.sqrt(scale)))))
        with threads(1):
            return self._time(entries, MEASURES["batch95"], 1)

    def _contenders(self, measure: Measure) -> Iterator[Trial]:
        """The finalists, less those that only shine in the other way of calling."""
        finalists = self.screening.finalists[measure.goal]
        seconds = [trial.single if measure.singly else trial.batch for trial in finalists]
        return (trial for trial, own in zip(finalists, seconds, strict=True) if own < 1.5 * min(seconds))

    def _entry(self, trial: Trial) -> Entry:
        key = trial.family.name, trial.family.label(trial.config)
        if key not in self._opened:
            self._opened[key] = trial.family.open(trial.config)
        return Entry(*key, self._opened[key], trial.setting)

    def _our_entries(self, goal: Goal) -> list[Entry]:
        if self._ours is None:
            return []
        if goal not in self._our_settings:
            sweep = self._sweeps.setdefault(goal.k, Sweep(self._ours, self.data, goal.k))
            with threads(1):
                points = sweep.fastest(goal.recall, Setting(max(1, self._ours.nlist // 64), 2))
            self._our_settings[goal] = [point.setting for point in points[:_OUR_SETTINGS]]
        label = f"nbits={self._ours.index.nbits} nlist={self._ours.nlist}"
        return [Entry(OURS, label, self._ours, setting) for setting in self._our_settings[goal]]

    def _topped_up(self, entry: Entry, measure: Measure) -> Entry:
        """Settings come from one-thread batches, and other calls may round differently and just miss."""
        for _ in range(4 if measure.singly or measure.threads > 1 else 0):
            if self._recall(entry, measure) >= measure.goal.recall:
                break
            nprobe = min(math.ceil(entry.setting.nprobe * 1.02), entry.searcher.nlist)
            entry = entry._replace(setting=entry.setting._replace(nprobe=nprobe))
        return entry

    def _call(self, entry: Entry, measure: Measure) -> Callable[[], Any]:
        search = entry.searcher.singly if measure.singly else entry.searcher.batch
        return functools.partial(search, self.data.test, measure.goal.k, entry.setting)

    def _recall(self, entry: Entry, measure: Measure) -> float:
        # A short answer is filled with repeats, which count as misses.
        found = [np.resize(ids, measure.goal.k) for ids in self._call(entry, measure)()]
        return recall(self.data, np.array(found))

    def _time(self, entries: list[Entry], measure: Measure, rounds: int) -> list[dict[str, Any]]:
        recalls = {entry: self._recall(entry, measure) for entry in entries}  # warms them up too
        calls: dict[Any, Callable[[], object]] = {}
        for entry in recalls:
            if (
                measure.threads > 1
            ):  # the last library's idle threads spin for a while, and would steal a core
                calls[entry, "pause"] = functools.partial(time.sleep, 0.03)
            calls[entry] = self._call(entry, measure)
        seconds = best_times(calls, rounds)
        return [
            {
                "family": entry.family,
                "settings": _describe(entry),
                "recall": recalls[entry],
                "qps": len(self.data.test) / seconds[entry],
            }
            for entry in recalls
        ]


def _build_ours(data: Dataset) -> FaissStyle:
    index = tash_index.TASHIndex(data.d, nlist="auto", rerank="sq8", metric=data.metric)
    index.train(data.train)
    index.add(data.train)
    return FaissStyle(index, index)


def _describe(entry: Entry) -> str:
    k_factor = f" k_factor={entry.setting.k_factor:.3g}" if entry.searcher.has_k_factor else ""
    return f"{entry.label} nprobe={entry.setting.nprobe}{k_factor}"
