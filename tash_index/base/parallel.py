"""One thread pool for all kernels. It follows FAISS's thread count and survives `fork`."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import faiss
import numpy as np
import threadpoolctl

from . import progress
from .arrays import Array, aligned_zeros
from .interrupts import Uninterrupted
from .platforms import at_fork

Result = TypeVar("Result")

_MOST_THREADS = 256
_local = threading.local()


class _Shared:
    """What the threads of one process share."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_MOST_THREADS, "tash")
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()


def _restart_in_child() -> None:
    global _shared
    _shared = _Shared()
    faiss.omp_set_num_threads(1)  # GNU OpenMP's threads are gone, and FAISS would wait for them


at_fork(after_in_child=_restart_in_child)


def thread_count() -> int:
    """FAISS's setting for the calling thread, or 1 inside a chunk of parallel work."""
    return 1 if getattr(_local, "busy", False) else faiss.omp_get_max_threads()


def map_chunks(
    work: Callable[[slice], Result], total: int, chunk: int, label: str | None = None
) -> list[Result]:
    """`work` on consecutive slices of `range(total)`, in order, whatever the number of threads.

    The caller works too, so Ctrl-C lands between two chunks. No thread is still working on return.
    """
    if total <= chunk:
        return [work(slice(0, total))]
    count = -(-total // chunk)
    results: list[Any] = [None] * count
    waiting = list(reversed(range(count)))
    errors: list[BaseException] = []

    def drain(advance: Callable[[int], object]) -> None:
        try:
            _local.busy = True
            while True:
                try:
                    number = waiting.pop()
                except IndexError:
                    return
                part = slice(number * chunk, min(total, (number + 1) * chunk))
                results[number] = work(part)
                advance(part.stop - part.start)
        except BaseException as error:
            waiting.clear()
            errors.append(error)

    def help_out(advance: Callable[[int], object], working: Any) -> None:
        with working:
            drain(advance)

    # A helper holds its lock while it works, so one that has yet to wake up is not waited for.
    helpers = [threading.Lock() for _ in range(min(thread_count(), count) - 1)]
    was_busy = getattr(_local, "busy", False)
    with progress.bar(label, total) as advance:
        try:
            # No thread can be had while the interpreter exits or past a process limit; the caller carries on.
            with Uninterrupted(), suppress(RuntimeError):
                for working in helpers:
                    _shared.pool.submit(help_out, advance, working)
            drain(advance)
        finally:
            _local.busy = was_busy
            waiting.clear()
            with Uninterrupted():
                for working in helpers:
                    with working:
                        pass
    if errors:
        raise errors.pop(0)
    return results


def map_rows(work: Callable[[Array], Array], x: Array, chunk: int, label: str | None = None) -> Array:
    """`work`, which gives one output row per input row, on chunks of `x` in parallel."""
    if len(x) <= chunk:
        return work(x)
    first = work(x[:1])
    out = aligned_zeros((len(x), *first.shape[1:]), first.dtype)

    def fill(part: slice) -> None:
        out[part] = work(x[part])

    map_chunks(fill, len(x), chunk, label)
    return out


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy ships a BLAS of its own, which must be loaded to be found)

    # A BLAS built on OpenMP, as FAISS's is, would take FAISS's thread count down with it.
    found = threadpoolctl.ThreadpoolController().select(user_api="blas")
    own_threads = [lib["filepath"] for lib in found.info() if lib.get("threading_layer") != "openmp"]
    return found.select(filepath=own_threads)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS and LAPACK on one thread, so that their rounding is the same for any thread count."""
    shared = _shared
    with shared.blas_lock:
        if not shared.blas_users:
            shared.blas_limit = _blas().limit(limits=1)
        shared.blas_users += 1
    try:
        yield
    finally:
        with shared.blas_lock:
            shared.blas_users -= 1
            if not shared.blas_users:
                shared.blas_limit.restore_original_limits()


def cross_product(a: Array, b: Array) -> Array:
    """`a.T @ b` in float64, summed over fixed chunks of rows. Call it under `serial_blas`."""
    chunk = max(2048, -(-len(a) // 8))
    parts = map_chunks(lambda rows: a[rows].T @ b[rows], len(a), chunk)
    return sum(parts[1:], parts[0].astype(np.float64))
