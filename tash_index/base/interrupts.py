"""Holding back Ctrl-C for the few steps that must not be cut in two."""

import _signal  # the `signal` module's enum wrappers would add half to the cost of a one-row add
import threading
from typing import Any


class Uninterrupted:
    """A block that Ctrl-C waits for."""

    __slots__ = ("_handler", "_pending")

    def __enter__(self) -> None:
        self._pending: tuple[Any, ...] = ()
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._handler = _signal.getsignal(_signal.SIGINT) if on_main_thread else None
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._note)

    def _note(self, *details: Any) -> None:
        self._pending = details

    def __exit__(self, *error: object) -> None:
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handler)
            if self._pending:
                self._handler(*self._pending)
