"""One streaming reader over files, folders and globs of vectors, in any supported format."""

import copy
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from ..base import checks, progress
from ..base.arrays import Array
from ..base.parallel import map_chunks
from .finding import SHARDS_ENDING, Inputs, find, find_files, is_index
from .formats import Columns, VectorFile, format_of
from .formats.base import InputError, Rows, listed, naming
from .formats.fields import common_type, converted, plain_type
from .locations import Location

__all__ = [
    "SHARDS_ENDING",
    "Batch",
    "InputError",
    "Inputs",
    "VectorReader",
    "find_files",
    "is_index",
    "naming",
    "read_vectors",
]

_TASK_VALUES = 1 << 23


@dataclass(frozen=True)
class Batch:
    start: int  # the number of its first row, counted through all the files
    vectors: Array  # float32 (n, d), finite
    ids: Array  # int64 (n,): an integer id column, or else the row numbers
    keys: pa.Array | None  # the strings in the id column
    columns: pa.Table | None = None  # those of `keep_columns`

    def __iter__(self) -> Iterator[Any]:
        """Unpacks as `start, vectors, ids, keys`."""
        return iter((self.start, self.vectors, self.ids, self.keys))


class VectorReader:
    """The rows of all the inputs, end to end. It holds nothing open, and can be pickled.

    `column` names the vector column, or the matrix of an HDF5, `.npz` or safetensors file, where there
    are several. `keep_columns` names further columns, which each batch then carries with the types in
    `schema`. `queries` picks `test` in place of `train` from an ann-benchmarks file. With a `pyarrow.fs`
    `filesystem`, the inputs are paths on it.
    """

    def __init__(
        self,
        inputs: Inputs,
        column: str | None = None,
        id_column: str | None = None,
        *,
        keep_columns: Iterable[str] | None = None,
        queries: bool = False,
        filesystem: fs.FileSystem | None = None,
    ) -> None:
        kept = [keep_columns] if isinstance(keep_columns, str) else keep_columns or ()
        self.columns = Columns(column, id_column, queries, tuple(dict.fromkeys(kept)))
        self.locations, self.left_out = find(inputs, filesystem)
        self.stamps = [location.stamp() for location in self.locations]
        opened = (self._inspect(self.locations[at]) for at in progress.rounds("Opening", len(self.locations)))
        self._files = [file for file in opened if file.rows]
        if not self._files:
            raise InputError(f"there are no vectors in {listed(list(map(str, self.locations)), 3)}")
        _check_alike(self._files)
        self.d = self._files[0].d
        self.has_keys = any(file.id_type is str for file in self._files)
        self.schema = _common_schema(self._files, self.columns.kept) if self.columns.kept else None
        self.notes = [*self.left_out, *dict.fromkeys(note for file in self._files for note in file.notes)]
        self._starts = list(accumulate((file.rows for file in self._files), initial=0))

    def _inspect(self, location: Location) -> VectorFile:
        with naming(location):
            kind = format_of(location)
            if is_index(location):
                raise ValueError("it is an index, not a file of vectors")
            file = kind(location, self.columns)
            if file.rows:
                checks.integer(file.d, "its dimension", 1, checks.MAX_D)
                if self.columns.id is not None and file.id_type is None:
                    raise ValueError(f"this format has no columns, so no id column {self.columns.id!r}")
                if self.columns.kept and not file.kept_types:
                    raise ValueError(f"this format has no columns, so no {listed(self.columns.kept)} to keep")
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
            file = self._files[number]
            first = self._starts[number]
            end = min(stop, first + file.rows)
            with naming(file.location):
                for rows in file.read(start - first, end - first):
                    count = len(rows.values)
                    inside = [cut - start for cut in cuts if start < cut < start + count]
                    for low, high in pairwise([0, *inside, count]):
                        yield self._batch(rows.part(low, high), start + low, start + low - first)
                    start += count
                if start != end:
                    raise ValueError("it changed while it was being read")

    def _batch(self, rows: Rows, start: int, row: int) -> Batch:
        """The rows, checked. They begin at `start` of all the files, which is `row` of their own."""
        vectors = _checked_vectors(rows.values, row)
        ids = np.arange(start, start + len(vectors))
        keys = columns = None
        if rows.ids is not None and self.has_keys:
            keys = _checked_keys(rows.ids, row)
        elif rows.ids is not None:
            ids = _checked_ids(rows.ids, row)
        if self.schema is not None:
            kinds = zip(rows.kept, self.schema.types, strict=True)
            columns = pa.table([converted(column, kind) for column, kind in kinds], schema=self.schema)
        return Batch(start, vectors, ids, keys, columns)

    def read_ids(self) -> pa.ChunkedArray:
        """The whole id column, as int64 or strings, without decoding the vectors."""
        if self.columns.id is None:
            return pa.chunked_array([np.arange(len(self))])
        checked = _checked_keys if self.has_keys else _checked_ids
        parts = []
        for file in self._files:
            row = 0
            with naming(file.location):
                for ids in file.read_ids():
                    parts.append(checked(ids, row))
                    row += len(ids)
        return pa.chunked_array(parts)

    def covering(self, start: int, stop: int) -> Self:
        """A copy that is cheap to send, because it can read only these rows."""
        low = bisect_right(self._starts, start) - 1
        high = bisect_right(self._starts, stop - 1)
        part = copy.copy(self)
        part._files = self._files[low:high]
        part._starts = self._starts[low : high + 1]
        part.locations = []
        part.stamps = []
        return part

    def entry_before(self, row: int) -> int:
        """The last row, up to this one, where reading can start without decoding earlier rows."""
        if row >= len(self):
            return len(self)
        number = bisect_right(self._starts, row) - 1
        entries = self._files[number].entries
        first = self._starts[number]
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
                for batch in self.batches(*spans[task.start]):
                    low, high = np.searchsorted(wanted, [batch.start, batch.start + len(batch.ids)])
                    result[low:high] = batch.vectors[wanted[low:high] - batch.start]
                    advance(len(batch.ids))

            map_chunks(fill, len(spans), 1)
        return result


def read_vectors(inputs: Inputs, column: str | None = None, *, queries: bool = False) -> Array:
    """All the vectors of the inputs, as one float32 (n, d) array. Warns of files that it leaves out."""
    reader = VectorReader(inputs, column, queries=queries)
    for note in reader.left_out:
        warnings.warn(note, stacklevel=2)
    return reader.take()


def _check_alike(files: list[VectorFile]) -> None:
    first = files[0]
    for file in files:
        if file.d != first.d:
            raise InputError(f"{file.location} has dimension {file.d}, but {first.location} has {first.d}")
        if file.names and first.names and file.names != first.names and {*file.names} == {*first.names}:
            raise InputError(f"{file.location} has the columns of {first.location} in another order")


def _common_schema(files: list[VectorFile], names: Sequence[str]) -> pa.Schema:
    is_text = any(file.is_untyped for file in files)
    fields = {}
    for at, name in enumerate(names):
        kind = files[0].kept_types[at]
        for file in files[1:]:
            with naming(file.location):
                kind = common_type([kind, file.kept_types[at]], name, is_text=is_text)
        fields[name] = pa.string() if pa.types.is_null(kind) else kind
    return pa.schema(fields)


def _checked_vectors(values: Array, first: int) -> Array:
    try:
        return checks.vectors(values, values.shape[1], "it")
    except ValueError as error:
        place, _, cause = str(error).partition(" of it ")
        if not cause:
            raise
        raise ValueError(f"row {first + int(place.removeprefix('row '))} {cause}") from None


def _checked_keys(ids: pa.Array, first: int) -> pa.Array:
    keys = converted(ids, pa.large_string())
    _refuse(np.asarray(pc.equal(keys.fill_null(""), "")), first, "has no id")
    return keys


def _checked_ids(ids: pa.Array, first: int) -> Array:
    ids = converted(ids, pa.uint64() if plain_type(ids.type) == pa.uint64() else pa.int64())
    _refuse(np.asarray(ids.is_null()), first, "has no id")
    numbers = ids.to_numpy()
    _refuse(numbers > np.iinfo(np.int64).max, first, "has an id beyond int64: store the ids as strings")
    _refuse(numbers == -1, first, "has the id -1, which in results means that nothing was found")
    return numbers.astype(np.int64)


def _refuse(bad: Array, first: int, cause: str) -> None:
    if bad.any():
        raise ValueError(f"row {first + bad.argmax()} {cause}")
