"""Replacing a file so that a crash at any moment leaves the old one or the new one, whole."""

import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which durably replaces `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))  # a symbolic link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    stem = f".tash-{xxhash.xxh3_64_hexdigest(os.fsencode(target.name))}-"
    _remove_abandoned(target.parent, stem)
    with _locked_temporary(target.parent, stem) as (temporary, file):
        with suppress(FileNotFoundError):
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        yield file
        file.flush()
        os.fsync(file.fileno())
        temporary.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def _locked_temporary(folder: Path, stem: str) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, locked for as long as its writer lives."""
    while True:
        temporary = folder / f"{stem}{secrets.token_hex(8)}.tmp"
        try:
            with temporary.open("xb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if temporary.exists():  # another writer may have swept it away before the lock
                    yield temporary, file
                    return
        finally:
            temporary.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, stem: str) -> None:
    for leftover in folder.glob(f"{stem}*.tmp"):
        with suppress(OSError), leftover.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            leftover.unlink()
