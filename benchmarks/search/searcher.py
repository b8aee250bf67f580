"""One interface to every built index that is raced, and the way that they are timed."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import faiss
import numpy as np

from tash_index.base.arrays import Array

Clock = Callable[[], float]

_SPIN_SECONDS = 0.03  # the last library's idle threads spin for about this long, and would steal a core
_SWEPT_BYTES = 128 << 20  # more than the processor's caches hold


class Setting(NamedTuple):
    """`effort` is the index's main search setting, such as nprobe or a graph's ef. More finds more."""

    effort: int
    k_factor: float


class Task(NamedTuple):
    queries: Array  # float32 (queries, d)
    k: int
    singly: bool  # one call for each query, rather than one for all
    clock: Clock


class Answer(NamedTuple):
    ids: Array | Sequence[Array]  # each query's, as the library returns them
    seconds: float  # per query


class Searcher(ABC):
    """A built index. It uses as many threads as FAISS is set to."""

    most_effort: int
    effort_name = "nprobe"
    has_k_factor = True

    @abstractmethod
    def search(self, task: Task, setting: Setting) -> Answer: ...

    def describe(self, setting: Setting) -> str:
        effort = f"{self.effort_name}={setting.effort}"
        return f"{effort} k_factor={setting.k_factor:g}" if self.has_k_factor else effort


class PeerSearcher(Searcher):
    """An index of another library, which has a way to search a batch and a way to search one query."""

    @abstractmethod
    def batch(self, queries: Array, k: int, setting: Setting) -> Array: ...

    @abstractmethod
    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]: ...

    def search(self, task: Task, setting: Setting) -> Answer:
        search = self.singly if task.singly else self.batch
        start = task.clock()
        ids = search(task.queries, task.k, setting)
        return Answer(ids, (task.clock() - start) / len(task.queries))


def in_turns(entries: Sequence[tuple[Searcher, Setting]], task: Task, rounds: int) -> list[float]:
    """Each entry's least seconds per query. They take turns, so that a slow spell hits them all."""
    best = [math.inf] * len(entries)
    sweep = np.zeros(_SWEPT_BYTES, np.uint8)
    for _ in range(rounds):
        for place, (searcher, setting) in enumerate(entries):
            if faiss.omp_get_max_threads() > 1:
                time.sleep(_SPIN_SECONDS)
            sweep += 1  # or an index's second entry would find what these very queries read still cached
            best[place] = min(best[place], searcher.search(task, setting).seconds)
    return best
