"""TASHIndex as a contestant: this checkout's, or another's in a process of its own."""

import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import faiss
import xxhash

import tash_index

from ..timing import threads
from . import runner
from .cache import Cache
from .screen import KEPT_SETTINGS
from .searcher import Answer, Searcher, Setting, Task
from .sweep import Goal, Sweep

THIS_CHECKOUT = Path(tash_index.__file__).parents[1]

Call = Callable[..., Any]  # the name of a `Runner`'s method, then its arguments

# A sweep moves a whole number. For a recall target t that number is the odds t / (1 - t), in tenths.
_EFFORT_AT_EVEN_ODDS = 10


def source_digest(checkout: Path) -> str:
    sources = sorted((checkout / "tash_index").rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sources))[:8]


class Checkout:
    """The default index of one data set. It and its best settings are cached until the source changes."""

    def __init__(self, folder: Path, cache: Cache, call: Call) -> None:
        self.cache = cache
        self.call = call
        self._name = f"tash {source_digest(folder)}"
        build = functools.partial(call, "build", cache.data.train, cache.data.metric)
        path, self.cost = cache.index(self._name, build)
        facts = call("load", path)
        self.label = " ".join(f"{name}={facts[name]}" for name in ("nbits", "nlist", "rerank"))
        self._searchers: list[Searcher] = [_ByCounts(call, facts["nlist"], facts["takes_target"])]
        if facts["takes_target"]:
            self._searchers.append(_ByTarget(call))
        self._sweep = functools.cache(lambda searcher, k: Sweep(searcher, cache.data, k))

    def best_settings(self, goal: Goal) -> list[tuple[Searcher, Setting]]:
        """The fastest settings that reach the goal, for each way of setting a search."""
        entries = []
        for searcher in self._searchers:
            name = f"{self._name} {goal.k} {goal.recall} {searcher.effort_name}"
            settings = self.cache.note(name, functools.partial(self._swept, searcher, goal))
            entries += [(searcher, Setting(*setting)) for setting in settings]
        return entries

    def _swept(self, searcher: Searcher, goal: Goal) -> list[Setting]:
        if isinstance(searcher, _ByTarget):
            start = Setting(round(_EFFORT_AT_EVEN_ODDS * goal.recall / (1 - goal.recall)), 1)
        else:
            start = Setting(16, 3)
        with threads(1):
            points = self._sweep(searcher, goal.k).fastest(goal.recall, start)
        return [point.setting for point in points[:KEPT_SETTINGS]]


def here(cache: Cache) -> Checkout:
    local = runner.Runner()
    return Checkout(THIS_CHECKOUT, cache, lambda method, *arguments: getattr(local, method)(*arguments))


@contextmanager
def elsewhere(folder: Path, cache: Cache) -> Iterator[Checkout]:
    """Another checkout. Its process times its own searches, so that passing the queries is not counted."""
    command = [sys.executable, "-P", runner.__file__]
    environment = os.environ | {"PYTHONPATH": str(folder.resolve())}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:

        def call(method: str, *arguments: Any) -> Any:
            assert process.stdin and process.stdout
            try:
                pickle.dump((method, arguments, faiss.omp_get_max_threads()), process.stdin, protocol=5)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (EOFError, BrokenPipeError):
                raise SystemExit(f"the checkout in {folder} failed with the error above") from None

        yield Checkout(folder, cache, call)


class _ByCounts(Searcher):
    def __init__(self, call: Call, nlist: int, takes_target: bool) -> None:
        self.call = call
        self.most_effort = nlist
        self.reset = {"target_recall": None} if takes_target else {}  # whatever _ByTarget left

    def search(self, task: Task, setting: Setting) -> Answer:
        counts = {"nprobe": setting.effort, "k_factor": setting.k_factor}
        return Answer(*self.call("search", *task, self.reset | counts))


class _ByTarget(Searcher):
    most_effort = 10_000 * _EFFORT_AT_EVEN_ODDS  # a target of 0.9999
    effort_name = "target_recall"
    has_k_factor = False

    def __init__(self, call: Call) -> None:
        self.call = call

    def search(self, task: Task, setting: Setting) -> Answer:
        # Counts that are set would win over the target.
        settings = {"nprobe": None, "k_factor": None, "target_recall": _target(setting)}
        return Answer(*self.call("search", *task, settings))

    def describe(self, setting: Setting) -> str:
        return f"target_recall={_target(setting):g}"


def _target(setting: Setting) -> float:
    return round(setting.effort / (setting.effort + _EFFORT_AT_EVEN_ODDS), 4)
