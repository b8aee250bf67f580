"""One streaming reader over files, folders and globs of vectors, in any supported format."""

import copy
import re
import zipfile
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base import checks, progress
from ..base.arrays import Array
from ..base.parallel import map_chunks
from ..storage.format import MAGIC, MARK, TRAILER
from .formats import FORMATS, Columns, VectorFile
from .formats.base import listed
from .locations import Location, Place

SHARDS_ENDING = ".shards"

Inputs = Place | Iterable[Place]

_TASK_VALUES = 1 << 23


class InputError(ValueError):
    """A file cannot be read as vectors. The message names the file, and the row if there is one."""


class Batch(NamedTuple):
    start: int  # the number of its first row, counted through all the files
    vectors: Array  # float32 (n, d), finite
    ids: Array  # int64 (n,): an integer id column, or else the row numbers
    keys: Any  # an Arrow array of the strings in the id column, or None


class VectorReader:
    """The rows of all the inputs, end to end. It holds nothing open, and can be pickled.

    `column` names the vector column, or the matrix of an HDF5 or `.npz` file, where there are several.
    `queries` picks `test` in place of `train` from an ann-benchmarks file. With a `pyarrow.fs`
    `filesystem`, the inputs are paths on it.
    """

    def __init__(
        self,
        inputs: Inputs,
        column: str | None = None,
        id_column: str | None = None,
        *,
        queries: bool = False,
        filesystem: Any = None,
    ) -> None:
        self.columns, self.locations = Columns(column, id_column, queries), find_files(inputs, filesystem)
        self.stamps = [location.stamp() for location in self.locations]
        opened = (self._inspect(self.locations[at]) for at in progress.rounds("Opening", len(self.locations)))
        self._files = [file for file in opened if file.rows]
        if not self._files:
            raise InputError(f"there are no vectors in {listed(list(map(str, self.locations)), 3)}")
        first = self._files[0]
        for file in self._files:
            if file.d != first.d:
                raise InputError(
                    f"{file.location} has dimension {file.d}, but {first.location} has {first.d}"
                )
            if file.names and first.names and file.names != first.names and {*file.names} == {*first.names}:
                raise InputError(f"{file.location} has the columns of {first.location} in another order")
        self.d, self.has_keys = first.d, any(file.id_type is str for file in self._files)
        self.notes = list(dict.fromkeys(note for file in self._files for note in file.notes))
        self._starts = list(accumulate((file.rows for file in self._files), initial=0))

    def _inspect(self, location: Location) -> VectorFile:
        with naming(location):
            if location.suffix not in FORMATS:
                raise ValueError(f"its name does not end in one of {' '.join(FORMATS)}")
            if is_index(location):
                raise ValueError("it is an index, not a file of vectors")
            file = FORMATS[location.suffix](location, self.columns)
            if file.rows:
                checks.integer(file.d, "its dimension", 1, checks.MAX_D)
                if self.columns.id is not None and file.id_type is None:
                    raise ValueError(f"this format has no columns, so no id column {self.columns.id!r}")
        return file

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def with_progress(self, label: str) -> Iterator[Batch]:
        with progress.bar(label, len(self)) as advance:
            for batch in self:
                yield batch
                advance(len(batch.ids))

    def batches(self, start: int = 0, stop: int | None = None, cuts: Sequence[int] = ()) -> Iterator[Batch]:
        """The rows from `start` to `stop`, a few megabytes at a time. A batch starts at each of `cuts`."""
        start, stop, _ = slice(start, stop).indices(len(self))
        while start < stop:
            number = bisect_right(self._starts, start) - 1
            file, first = self._files[number], self._starts[number]
            end = min(stop, first + file.rows)
            with naming(file.location):
                for values, ids in file.read(start - first, end - first):
                    inside = [cut - start for cut in cuts if start < cut < start + len(values)]
                    for low, high in pairwise([0, *inside, len(values)]):
                        some_ids = None if ids is None else ids[low:high]
                        yield self._checked(values[low:high], some_ids, start + low, start + low - first)
                    start += len(values)
                if start != end:
                    raise ValueError("it changed while it was being read")

    def _checked(self, values: Array, ids: Any, start: int, row: int) -> Batch:
        try:
            vectors = checks.vectors(values, self.d, "it")
        except ValueError as error:
            place, _, cause = str(error).partition(" of it ")
            if not cause:
                raise
            raise ValueError(f"row {row + int(place.removeprefix('row '))} {cause}") from None
        numbers = np.arange(start, start + len(vectors))
        if ids is None:
            return Batch(start, vectors, numbers, None)
        ids = ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids
        if self.has_keys:
            keys = ids.cast(pa.large_string())
            _refuse(np.asarray(pc.equal(keys.fill_null(""), "")), row, "has no id")
            return Batch(start, vectors, numbers, keys)
        _refuse(np.asarray(ids.is_null()), row, "has no id")
        numbers = ids.to_numpy()
        _refuse(numbers > np.iinfo(np.int64).max, row, "has an id beyond int64: store the ids as strings")
        _refuse(numbers == -1, row, "has the id -1, which in results means that nothing was found")
        return Batch(start, vectors, numbers.astype(np.int64), None)

    def covering(self, start: int, stop: int) -> Self:
        """A copy that is cheap to send, because it can read only these rows."""
        low, high = bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1)
        part = copy.copy(self)
        part._files, part._starts = self._files[low:high], self._starts[low : high + 1]
        part.locations, part.stamps = [], []
        return part

    def entry_before(self, row: int) -> int:
        """The last row, up to this one, where reading can start without decoding earlier rows."""
        if row >= len(self):
            return len(self)
        number = bisect_right(self._starts, row) - 1
        entries, first = self._files[number].entries, self._starts[number]
        return row if entries is None else first + entries[bisect_right(entries, row - first) - 1]

    def take(self, rows: Array | None = None) -> Array:
        """The vectors of these ascending rows, or of all. Every row is read and checked, on all cores."""
        wanted = np.arange(len(self)) if rows is None else checks.ids(rows, "rows")
        if len(wanted) and not (np.diff(wanted, prepend=0, append=len(self) - 1) >= 0).all():
            raise ValueError(f"rows must ascend, from 0 to {len(self) - 1} at most")
        result = np.empty((len(wanted), self.d), np.float32)
        cuts = {self.entry_before(row) for row in range(0, len(self), _TASK_VALUES // self.d)}
        spans = list(pairwise(sorted({*cuts, len(self)})))
        with progress.bar("Reading", len(self)) as advance:

            def fill(task: slice) -> None:
                for start, vectors, _, _ in self.batches(*spans[task.start]):
                    low, high = np.searchsorted(wanted, [start, start + len(vectors)])
                    result[low:high] = vectors[wanted[low:high] - start]
                    advance(len(vectors))

            map_chunks(fill, len(spans), 1)
        return result


def read_vectors(inputs: Inputs, column: str | None = None, *, queries: bool = False) -> Array:
    """All the vectors of the inputs, as one float32 (n, d) array."""
    return VectorReader(inputs, column, queries=queries).take()


def _refuse(bad: Array, first: int, cause: str) -> None:
    if bad.any():
        raise ValueError(f"row {first + bad.argmax()} {cause}")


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


def is_index(location: Location) -> bool:
    """Whether the file ends as ours do. Reading it tells whether it is whole."""
    with location.open() as file:
        file.seek(max(file.size() - TRAILER.size, 0))
        tail = file.read()
    return bool(tail.startswith(MARK) and tail.endswith(MAGIC))


def find_files(inputs: Inputs, filesystem: Any = None) -> list[Location]:
    """The inputs in the order given, each folder and glob in natural order, and each file once."""
    found: dict[tuple[str, str], Location] = {}
    for given in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
        location = Location.of(given, filesystem)
        for file in [location] if location.is_file else _vector_files(location):
            found.setdefault((file.filesystem.type_name, file.path), file)
    return list(found.values())


def _vector_files(pattern: Location) -> list[Location]:
    """Leaves out what tools put beside the data: markers, hidden files, and our own indexes."""
    matches = [pattern] if pattern.is_folder else pattern.matches()
    if not matches:
        raise FileNotFoundError(f"there is no file or folder {pattern}")
    files, fixed = [], re.split(r"[*?\[]", pattern.path)[0].rpartition("/")[0]
    for match in matches:
        is_folder = match.is_folder
        for file in match.files() if is_folder else [match]:
            parts = file.path.removeprefix(match.path.rstrip("/") if is_folder else fixed).split("/")
            is_aside = any(part.startswith((".", "_")) and "=" not in part for part in parts)
            is_note = file.suffix == ".txt" and not pattern.path.lower().endswith(".txt")
            if file.suffix in FORMATS and not (is_aside or is_note or is_index(file)):
                files.append(file)
    if not files:
        raise InputError(f"{pattern} holds no file whose name ends in one of {' '.join(FORMATS)}")
    return files
