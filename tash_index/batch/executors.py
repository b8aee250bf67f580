"""Running the shard step: on this machine's threads, or on any executor."""

import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager

import faiss

from ..base import progress
from ..base.parallel import thread_count
from .reader import VectorReader
from .shards import Shard, ShardFolder, Stopwatch, encode_shards, grouped

_MOST_LOCAL_TASKS = 4  # each holds a shard in memory; further cores help inside the tasks
_CONNECT_SECONDS = 15


def run_shards(
    reader: VectorReader, folder: ShardFolder, shards: list[Shard], executor: Executor | None
) -> Stopwatch:
    """Returns the seconds of all tasks together. On an error, the shards that are finished stay."""
    tasks = grouped(reader, shards)
    total = Stopwatch()
    stopped = threading.Event()
    with (
        progress.bar("Encoding", sum(shard.stop - shard.start for shard in shards)) as advance,
        _or_local(executor, len(tasks)) as running,
    ):

        def on_rows(rows: int) -> None:
            if stopped.is_set():
                raise CancelledError
            advance(rows)

        futures = {}
        try:
            for task in tasks:
                start, stop = task[0].start, task[-1].stop
                arguments = reader.covering(start, stop), folder, task, None if executor else on_rows
                futures[running.submit(encode_shards, *arguments)] = stop - start
            for future in as_completed(futures):
                for activity, seconds in future.result().seconds.items():
                    total.add(activity, seconds)
                advance(futures[future] if executor else 0)
        finally:
            stopped.set()
            for future in futures:
                future.cancel()
    return total


@contextmanager
def _or_local(executor: Executor | None, tasks: int) -> Iterator[Executor]:
    if executor is not None:
        yield executor
        return
    workers = max(min(thread_count(), tasks, _MOST_LOCAL_TASKS), 1)
    threads = -(-thread_count() // workers)
    with ThreadPoolExecutor(workers, "tash-shard", faiss.omp_set_num_threads, (threads,)) as local:
        yield local


@contextmanager
def dask_executor(scheduler: str) -> Iterator[Executor]:
    """An executor on a running Dask cluster, whose workers have this package and reach the same paths."""
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("a Dask scheduler needs the extra: pip install 'tash-index[dask]'") from None
    with Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        if not client.nthreads():
            warnings.warn(f"waiting for workers: {scheduler} has none yet", stacklevel=3)
        yield client.get_executor(pure=False)
