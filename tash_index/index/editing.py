"""`edit_index`: load, change and save as one step, among any number of processes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..base import checks
from ..storage.sharing import FileChangedError, content_mark_at, locked
from .index import TASHIndex, read_index, write_index


@contextmanager
def edit_index(path: str | os.PathLike[str], *, timeout: float | None = None) -> Iterator[TASHIndex]:
    """The index at `path`, mapped, which is saved there if the block ends without an error.

    Other editors, and the `tash` command, wait their turn; `timeout` limits this one's wait in seconds.
    Readers never wait. If a `write_index` replaced the file meanwhile, saving raises `FileChangedError`.
    """
    with locked(path, None if timeout is None else checks.real(timeout, "timeout", 0)):
        loaded = content_mark_at(path)
        index = read_index(path, mmap=True)
        yield index
        if content_mark_at(path) != loaded:
            raise FileChangedError(os.fspath(path))
        write_index(index, path)
