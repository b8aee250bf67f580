"""Jobs that only read a saved index: tasks run here or on Dask, and their results stream back in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from ..index import TASHIndex
from .executors import dask_executor
from .locations import Location
from .sharded import ShardedIndex, shard_files

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_UNDER_WAY = 64  # bounds the results that wait in memory for an earlier one

# A worker keeps the index of its latest job, because opening one verifies all of it.
_latest: "SavedIndex | None" = None
_opening = threading.Lock()


class SavedIndex:
    """An index file, or a build's folder of shards. `index` is mapped where it is local."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._stamps = _stamps_of(location)
        self.index: TASHIndex | ShardedIndex = (
            ShardedIndex(location) if location.is_folder else location.read_index()
        )

    def map(
        self, work: Callable[[Any, Task], Result], tasks: Iterable[Task], scheduler: str | None = None
    ) -> Iterator[Result]:
        """`work(index, task)` for each task, in order. Tasks are drawn only as they are needed.

        With the address of a Dask `scheduler`, each worker opens the index at the same path for itself.
        """
        if scheduler is None:
            yield from (work(self.index, task) for task in tasks)
            return
        with dask_executor(scheduler) as executor:
            waiting: deque[Future[Result]] = deque()
            for task in tasks:
                waiting.append(executor.submit(_work_on, self.location, self._stamps, work, task))
                if len(waiting) == _TASKS_UNDER_WAY:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()


def _stamps_of(location: Location) -> list[Any]:
    files = shard_files(location) if location.is_folder else [location]
    return [file.stamp() for file in files if file.is_file]


def _work_on(
    location: Location, stamps: list[Any], work: Callable[[Any, Task], Result], task: Task
) -> Result:
    global _latest
    with _opening:
        if _latest is None or _latest._stamps != stamps:
            _latest = SavedIndex(location)
            if _stamps_of(location) != stamps:
                raise RuntimeError(f"{location} changed during the job, or is another file on a worker")
        index = _latest.index
    return work(index, task)
