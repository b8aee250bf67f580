"""Replacing a file so that a crash at any moment leaves the old one or the new one, whole."""

import errno
import os
import secrets
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

from ..base import platforms

_PREFIX = ".tash-"
_STALE_SECONDS = 24 * 3600


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which durably replaces `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))  # a symbolic link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    stem = f"{_PREFIX}{xxhash.xxh3_64_hexdigest(os.fsencode(target.name))}-"
    _remove_abandoned(target.parent, stem)
    with _locked_temporary(target.parent, stem) as (temporary, file):
        with suppress(FileNotFoundError):
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        yield file
        file.flush()
        os.fsync(file.fileno())
        platforms.replace(temporary, target)
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make a renaming durable, unless the folder cannot be opened, as on Windows, or cannot be synced."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


@contextmanager
def _locked_temporary(folder: Path, stem: str) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, locked for as long as its writer lives."""
    while True:
        temporary = folder / f"{stem}{secrets.token_hex(8)}.tmp"
        try:
            with platforms.open_movable(temporary, "xb") as file:
                platforms.hold(file)
                if temporary.exists():  # another writer may have swept it away before the lock
                    yield temporary, file
                    return
        finally:
            temporary.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, stem: str) -> None:
    """What dead writers left. Other targets' files must be old too: their lock may be on another host."""
    for leftover in folder.glob(f"{_PREFIX}*-*.tmp"):
        with suppress(OSError):
            if leftover.name.startswith(stem) or leftover.stat().st_mtime < time.time() - _STALE_SECONDS:
                platforms.remove_unheld(leftover)
