"""Working space that each thread has its own copy of."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class PerThread(threading.local, Generic[Value]):
    """`own` is made by `make` for each thread that uses it."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self.own = make()
