"""Files on any `pyarrow.fs` filesystem, named by path or URI."""

import fnmatch
import glob
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self

from pyarrow import fs

from ..index import TASHIndex, read_index, write_index
from ..storage import BadFileError, replacing

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds nothing open, so it can be sent to another machine."""

    filesystem: Any
    path: str
    name: str = field(compare=False)  # as the user wrote it

    @classmethod
    def of(cls, given: "Place", filesystem: Any = None) -> "Location":
        if isinstance(given, Location):
            return given
        name = os.fspath(given)
        if filesystem is None and _URI.match(name):
            filesystem, path = fs.FileSystem.from_uri(name)
            return cls(filesystem, path, name)
        if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
            return cls(fs.LocalFileSystem(), str(Path(name).expanduser().absolute()), name)
        return cls(filesystem, name, name)

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Self:
        path, name = (f"{text.rstrip('/')}/{child}" for text in (self.path, self.name))
        return replace(self, path=path, name=name)

    def extended(self, ending: str) -> Self:
        return replace(self, path=self.path + ending, name=self.name + ending)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix.lower()

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def is_file(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).is_file)

    @property
    def is_folder(self) -> bool:
        return bool(self.filesystem.get_file_info(self.path).type == fs.FileType.Directory)

    @property
    def size(self) -> int:
        return int(self.filesystem.get_file_info(self.path).size)

    def stamp(self) -> list[Any]:
        """Changes whenever the file does. Locally, even if its modification time is put back."""
        info = self.filesystem.get_file_info(self.path)
        return [self.path, info.size, Path(self.path).stat().st_ctime_ns if self.is_local else info.mtime_ns]

    def is_same_file(self, other: "Location") -> bool:
        if self.is_local and other.is_local:
            return self.is_file and other.is_file and Path(self.path).samefile(other.path)
        return self == other

    def files(self) -> list[Self]:
        """Every file below this folder, in natural order: part-2 comes before part-10."""
        found = self.filesystem.get_file_info(
            fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        )
        names = [info.path.removeprefix(self.path.rstrip("/")).lstrip("/") for info in found if info.is_file]
        return [self / name for name in sorted(names, key=_natural)]

    def matches(self) -> list["Location"]:
        """What this glob pattern names, in natural order."""
        if self.is_local:
            pattern = self.path if _URI.match(self.name) else os.path.expanduser(self.name)  # noqa: PTH111
            return [Location.of(name) for name in sorted(glob.glob(pattern, recursive=True), key=_natural)]  # noqa: PTH207
        path, name = (re.split(r"[*?\[]", text)[0].rpartition("/")[0] for text in (self.path, self.name))
        parts = self.path.rstrip("/").split("/")
        below = replace(self, path=path, name=name).files()
        return [file for file in below if _lies_in(parts, file.path.split("/"))]

    def open(self) -> Any:
        if not self.is_file:
            raise FileNotFoundError(f"{self} is a folder" if self.is_folder else f"there is no file {self}")
        return self.filesystem.open_input_file(self.path)

    @contextmanager
    def replacing(self) -> Iterator[BinaryIO]:
        """A file to write, which appears here only once it is whole."""
        if self.is_local:
            with replacing(self.path) as file:
                yield file
            return
        partial = f"{self.path}.{secrets.token_hex(8)}.tmp"
        try:
            with self.filesystem.open_output_stream(partial, compression=None) as file:
                yield file
            self.filesystem.move(partial, self.path)
        finally:
            with suppress(OSError):
                self.filesystem.delete_file(partial)

    def read_index(self) -> TASHIndex:
        """Mapped where the file is local, so it may be larger than memory."""
        with self.open() as file:
            try:
                return read_index(self.path, mmap=True) if self.is_local else read_index(file)
            except BadFileError as error:
                raise BadFileError(f"cannot read {self}: {str(error).partition(': ')[2]}") from error

    def write_index(self, index: TASHIndex) -> None:
        with self.replacing() as file:
            write_index(index, file)


Place = str | os.PathLike[str] | Location


def _natural(name: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))], name


def _lies_in(pattern: list[str], path: list[str]) -> bool:
    """Whether the parts of a glob match the path, or a folder above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return any(_lies_in(pattern[1:], path[skipped:]) for skipped in range(len(path)))
    return fnmatch.fnmatchcase(path[0], pattern[0]) and _lies_in(pattern[1:], path[1:])
