"""One file and several programs that change it: taking turns, and noticing each other's saves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

from ..base import platforms
from .format import TRAILER


class FileChangedError(RuntimeError):
    """Saving now would drop what another program has saved meanwhile."""

    def __init__(self, file: object) -> None:
        super().__init__(file)

    def __str__(self) -> str:
        return (
            f"another program changed {self.args[0]} after it was loaded, so nothing was saved: "
            "load it again and repeat the change"
        )


class SeenFiles:
    """The `content_mark` that each file had when this program last loaded or saved it."""

    def __init__(self) -> None:
        self._marks: dict[str, bytes | None] = {}

    def note(self, place: str, mark: bytes | None) -> None:
        self._marks[place] = mark

    def check(self, place: str, mark: bytes | None) -> None:
        """Before saving over a file that has this mark now. One that was never seen is simply replaced."""
        if mark is not None and self._marks.get(place, mark) != mark:
            raise FileChangedError(place)


@contextmanager
def locked(path: str | os.PathLike[str], timeout: float | None = None) -> Iterator[None]:
    """Wait until no other thread or process holds this path's lock. A holder that dies lets go of it."""
    from filelock import FileLock, Timeout  # slow to import, and readers never need it

    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    marker = target.with_name(f".tash-{xxhash.xxh3_64_hexdigest(os.fsencode(target.name))}.lock")
    try:
        held = FileLock(marker).acquire(-1 if timeout is None else timeout)
    except Timeout:
        raise TimeoutError(f"another program is still changing {path} after {timeout:g} seconds") from None
    with held:
        try:
            yield
        finally:
            # A waiter that then locks the deleted file sees that, and starts again. Windows refuses, and
            # there filelock deletes it.
            with suppress(OSError):
                marker.unlink()


def content_mark(file: BinaryIO) -> bytes:
    """Differs between any two saved trees, because the end of a file holds its checksum."""
    file.seek(max(file.seek(0, os.SEEK_END) - TRAILER.size, 0))
    return file.read()


def content_mark_at(path: str | os.PathLike[str]) -> bytes | None:
    """None if there is no such file."""
    if not Path(path).is_file():
        return None
    with platforms.open_movable(path) as file:
        return content_mark(file)
