"""Progress bars on standard error: silent unless a caller further up asked for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SHOWN = ContextVar("tash_progress_shown", default=False)
_QUIET_SECONDS = 0.3  # quick work draws nothing


@contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Let long work inside the block draw its bars."""
    token = _SHOWN.set(enabled or _SHOWN.get())
    try:
        yield
    finally:
        _SHOWN.reset(token)


@contextmanager
def hidden() -> Iterator[None]:
    """Draw no bars inside the block."""
    token = _SHOWN.set(False)
    try:
        yield
    finally:
        _SHOWN.reset(token)


@contextmanager
def bar(label: str | None, total: int | None) -> Iterator[Callable[[int], object]]:
    """Yields a function that advances the bar."""
    if label is None or not _SHOWN.get():
        yield lambda steps: None
        return
    from tqdm import tqdm

    large = (total or 0) > 999
    with tqdm(desc=label, total=total, unit_scale=large, delay=_QUIET_SECONDS, leave=None) as drawn:
        yield drawn.update


def rounds(label: str, count: int) -> Iterator[int]:
    """`range(count)` with a bar."""
    with bar(label, count) as advance:
        for number in range(count):
            yield number
            advance(1)
