"""The index's reader-writer lock. It survives Ctrl-C and `fork`."""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from ..base.interrupts import Uninterrupted
from ..base.platforms import at_fork
from ..kernels.simd.compiler import COMPILING

_locks: "weakref.WeakSet[IndexLock]" = weakref.WeakSet()
_registry = threading.RLock()
_forking = threading.local()


class IndexLock:
    """Each reading thread holds a lock of its own, and a commit takes them all.

    So reading is one `with` on a plain lock, which an interrupt cannot leave half-taken. A writer holds
    `writing` throughout, prepares its change while readers carry on, and then commits it. Never
    commit inside `reading`.
    """

    def __init__(self) -> None:
        self._reset()
        with _registry:
            _locks.add(self)

    def _reset(self) -> None:
        self.writing = threading.RLock()
        self._gate = threading.RLock()
        self._committing = False
        self._mine = threading.local()
        self._readers: list[weakref.ref[Any]] = []

    def reading(self) -> AbstractContextManager[Any]:
        try:
            lock = self._mine.lock
        except AttributeError:
            lock = threading.RLock()
            with self._gate:
                self._readers = [*(reader for reader in self._readers if reader()), weakref.ref(lock)]
            self._mine.lock = lock
        # Wait, or a busy reader could starve the writer; but not inside a read, which the writer waits for.
        if self._committing and not _is_held_by_this_thread(lock):
            with self._gate:
                pass
        return lock

    def commit(self, change: Callable[[], object]) -> None:
        """Run `change` with no reader active. Ctrl-C waits until it is done."""
        with Uninterrupted(), self._gate:
            self._committing = True
            held = [lock for reader in self._readers if (lock := reader()) and lock.acquire()]
            try:
                change()
            finally:
                self._committing = False
                for lock in held:
                    lock.release()


def _is_held_by_this_thread(lock: "threading.RLock") -> bool:
    try:
        threading.Condition(lock).notify()  # only a lock's holder may
    except RuntimeError:
        return False
    return True


def _hold_commits() -> None:
    """A child must inherit neither half a change nor the compiler's lock from a thread that it lacks."""
    _forking.held = held = ExitStack()
    held.enter_context(_registry)
    for lock in _locks:
        held.enter_context(lock._gate)
    held.enter_context(COMPILING)  # last, because a commit may compile


def _reset_in_child() -> None:
    _forking.held.close()
    for lock in _locks:
        lock._reset()


at_fork(before=_hold_commits, after_in_parent=lambda: _forking.held.close(), after_in_child=_reset_in_child)
