"""Files on any `pyarrow.fs` filesystem, named by path or URI."""

import fnmatch
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Self

import pyarrow as pa
from pyarrow import fs

from ..base.platforms import change_time
from ..index import TASHIndex, read_index, write_index
from ..storage import BadFileError, replacing

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_SKIPPED_BYTES = 1 << 22  # at a time, of a file that cannot seek


@dataclass(frozen=True)
class Location:
    """A file or folder. It holds nothing open, so it can be sent to another machine."""

    filesystem: fs.FileSystem = field(hash=False)
    path: str
    name: str = field(compare=False)  # as the user wrote it

    @classmethod
    def of(cls, given: "Place", filesystem: fs.FileSystem | None = None) -> "Location":
        if isinstance(given, Location):
            return given
        name = os.fspath(given)
        if filesystem is None and _URI.match(name):
            filesystem, path = fs.FileSystem.from_uri(name)
            return cls(filesystem, path, name)
        if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
            return cls(fs.LocalFileSystem(), Path(name).expanduser().absolute().as_posix(), name)
        return cls(filesystem, name, name)

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Self:
        path, name = (f"{text.rstrip('/')}/{child}" if text else child for text in (self.path, self.name))
        return replace(self, path=path, name=name)

    def extended(self, ending: str) -> Self:
        return replace(self, path=self.path + ending, name=self.name + ending)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix.lower()

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.suffix)

    @property
    def inner_suffix(self) -> str:
        """.csv for both a.csv and a.csv.gz."""
        return (
            PurePosixPath(PurePosixPath(self.path).stem).suffix.lower() if self.compression else self.suffix
        )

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
        return [self.path, info.size, change_time(self.path) if self.is_local else info.mtime_ns]

    def is_same_file(self, other: "Location") -> bool:
        if self.is_local and other.is_local:
            return self.is_file and other.is_file and Path(self.path).samefile(other.path)
        return self == other

    def _entries(self, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """What this folder holds, by relative name, in natural order: part-2 comes before part-10."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = self.filesystem.get_file_info(selector)
        entries = {info.path.removeprefix(self.path.rstrip("/")).lstrip("/"): info for info in found}
        return {name: entries[name] for name in sorted(entries, key=_natural)}

    def files(self) -> list[Self]:
        """Every file below this folder, in natural order."""
        return [self / name for name, info in self._entries(recursive=True).items() if info.is_file]

    @property
    def fixed_part(self) -> Self:
        """The folder where this glob's wildcards begin. A folder that exists counts as written."""
        parts = self.path.rstrip("/").split("/")
        fixed = 0
        for part in parts[:-1]:
            folder = replace(self, path="/".join(parts[: fixed + 1]))
            if "*" in part or "?" in part or ("[" in part and not folder.is_folder):
                break
            fixed += 1
        path = "/".join(parts[:fixed]) + "/" if fixed else ""
        name = self.name
        for _ in parts[fixed:]:
            name = os.path.dirname(name.rstrip("/"))  # noqa: PTH120  (a Path would spoil a URI)
        return replace(self, path=path, name=name)

    def matches(self) -> list[Self]:
        """What this glob names, in natural order. A name that exists, such as run[1], means itself."""
        if not _WILDCARD.search(self.path):
            return [self] if self.is_file or self.is_folder else []
        folder = self.fixed_part
        found = folder._expand(self.path.removeprefix(folder.path).rstrip("/").split("/"))
        return sorted(set(found), key=lambda match: _natural(match.path))

    def _expand(self, parts: list[str]) -> Iterator[Self]:
        if not parts or parts == ["**"]:
            yield self
            return
        entries = self._entries()
        part, *rest = parts
        if part == "**":
            yield from self._expand(rest)
            rest = parts
        for name in [part] if part in entries else fnmatch.filter(entries, part):
            is_hidden = name.startswith(".") and not part.startswith(".")
            if not is_hidden and (not rest or entries[name].type == fs.FileType.Directory):
                yield from (self / name)._expand(rest)

    def open(self) -> pa.NativeFile:
        if not self.is_file:
            raise FileNotFoundError(f"{self} is a folder" if self.is_folder else f"there is no file {self}")
        return self.filesystem.open_input_file(self.path)

    def open_unpacked(self, offset: int = 0) -> pa.NativeFile:
        """A stream of the content from this offset, unpacked if the name says that it is compressed."""
        file = self.open()
        if not self.compression:
            file.seek(offset)
            return file
        stream = pa.CompressedInputStream(file, self.compression)
        for at in range(0, offset, _SKIPPED_BYTES):
            stream.read_buffer(min(_SKIPPED_BYTES, offset - at))
        return stream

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
        try:
            if self.is_local and self.is_file:
                return read_index(self.path, mmap=True)
            with self.open() as file:
                return read_index(file)
        except BadFileError as error:
            raise BadFileError(f"cannot read {self}: {str(error).partition(': ')[2]}") from error

    def write_index(self, index: TASHIndex) -> None:
        with self.replacing() as file:
            write_index(index, file)


Place = str | os.PathLike[str] | Location


def _natural(name: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))], name
