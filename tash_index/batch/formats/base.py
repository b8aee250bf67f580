"""What the reader asks of a format."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa

from ...base.arrays import Array
from ..locations import Location

_BATCH_VALUES = 1 << 19  # decodes fastest, since it stays in cache


class InputError(ValueError):
    """A file cannot be read as vectors. The message names the file, and the row if there is one."""


@contextmanager
def naming(location: Location) -> Iterator[None]:
    """Put the file's name before whatever goes wrong in reading it."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        pa.ArrowException,
    ) as error:
        raise InputError(f"{location}: {error}") from error


class Rows(NamedTuple):
    values: Array  # numbers of shape (n, d)
    ids: pa.Array | None = None
    kept: Sequence[pa.Array] = ()  # one for each of `Columns.kept`

    def part(self, start: int, stop: int) -> "Rows":
        ids = None if self.ids is None else self.ids[start:stop]
        return Rows(self.values[start:stop], ids, [column[start:stop] for column in self.kept])


class Columns(NamedTuple):
    """Where the user says that the data is."""

    vector: str | None = None
    id: str | None = None
    queries: bool = False  # prefer the queries, in a file that holds both
    kept: tuple[str, ...] = ()  # further columns to read


class VectorFile(ABC):
    """Errors are `ValueError`s that name the row; the reader adds the file. Rows count from 0."""

    rows: int
    d: int
    id_type: type[int] | type[str] | None = None
    kept_types: Sequence[pa.DataType] = ()  # one for each of `Columns.kept`, if the format has columns
    is_untyped = False  # whether its ids and kept columns come as text, whatever they spell
    names: list[str] | None = None  # of the vector's columns, if each value has its own
    entries: Sequence[int] | None = None  # the rows where reading can start cheaply; None for any

    def __init__(self, location: Location, columns: Columns) -> None:
        self.location = location
        self.notes: list[str] = []  # choices that the user should hear of
        self.inspect(columns)

    @abstractmethod
    def inspect(self, columns: Columns) -> None:
        """Set the attributes above."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterator[Rows]:
        """These rows, about `batch_rows` at a time."""

    def read_ids(self) -> Iterator[pa.Array]:
        """The id column in parts, if the format has one, without decoding the vectors."""
        return iter(())

    @property
    def batch_rows(self) -> int:
        return min(_BATCH_VALUES // max(self.d, 1) + 1, 1 << 16)

    def spans(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        return ((at, min(at + self.batch_rows, stop)) for at in range(start, stop, self.batch_rows))


def named(wanted: str, names: Sequence[str], what: str = "column") -> int:
    """The position of a name, in any letter case if that leaves no doubt."""
    found = [at for at, name in enumerate(names) if name == wanted] or [
        at for at, name in enumerate(names) if name.strip().casefold() == wanted.strip().casefold()
    ]
    if len(found) != 1:
        raise ValueError(f"it has {len(found) or 'no'} {what}s named {wanted!r}; it has {listed(names)}")
    return found[0]


def only(wanted: str | None, candidates: Sequence[str], what: str) -> str:
    """The candidate that the user named, or else the only one."""
    if not candidates:
        raise ValueError(f"it has no {what}")
    if wanted is not None:
        return candidates[named(wanted, candidates, what)]
    if len(candidates) > 1:
        raise ValueError(f"it has more than one {what} ({listed(candidates)}): choose with --column")
    return candidates[0]


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if names[most:] else "")
