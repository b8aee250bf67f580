"""Parquet and Arrow tables with a list of numbers in each row."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...base.arrays import Array
from .base import Columns, Rows, VectorFile, named, only
from .fields import id_type, plain_type

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_READ_BUFFER = 1 << 20  # without one, Arrow reads a row group's whole column at once


def _holds_vectors(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return isinstance(kind, _LISTS) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


class _Table(VectorFile):
    entries: list[int]

    def _choose(self, schema: Any, columns: Columns, sizes: list[int]) -> None:
        """`sizes` are the rows in each part of the file that can be read alone."""
        candidates = [field.name for field in schema if _holds_vectors(field.type)]
        self._names = [only(columns.vector, candidates, "list-of-numbers column")]
        if columns.id is not None:
            field = schema.field(named(columns.id, schema.names))
            self._names, self.id_type = [*self._names, field.name], id_type(field.type, field.name)
        kept = [schema.field(named(name, schema.names)) for name in columns.kept]
        self._kept = [field.name for field in kept]
        self.kept_types = [plain_type(field.type) for field in kept]
        self._read = list(dict.fromkeys([*self._names, *self._kept]))
        *self.entries, self.rows = accumulate(sizes, initial=0)
        self.d = 0
        for batch in islice(filter(len, self._batches(0, 1)), 1):
            self.d = len(self._lists(batch)[0].as_py() or ())
            if not self.d:
                raise ValueError("row 0 is null or empty")

    @abstractmethod
    def _batches(self, part: int, rows: int) -> Iterator[Any]:
        """Record batches from this part to the end, of about `rows` rows if there is a choice."""

    def _lists(self, batch: Any) -> Any:
        column = batch.column(self._names[0])
        return getattr(column, "storage", column)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        part = bisect_right(self.entries, start) - 1
        first = self.entries[part]
        for batch in self._batches(part, self.batch_rows):
            for low, high in self.spans(max(start, first), min(stop, first + len(batch))):
                rows = batch.slice(low - first, high - low)
                ids = rows.column(self._names[1]) if self.id_type else None
                yield Rows(self._matrix(self._lists(rows), low), ids, [rows[name] for name in self._kept])
            first += len(batch)
            if first >= stop:
                return

    def _matrix(self, lists: Any, first: int) -> Array:
        lengths = lists.value_lengths().fill_null(-1).to_numpy()
        for row in np.flatnonzero(lengths != self.d)[:1]:
            cause = (
                "is null" if lengths[row] < 0 else f"has {lengths[row]:,} values, but row 0 has {self.d:,}"
            )
            raise ValueError(f"row {first + row} {cause}")
        values = lists.flatten()
        if values.null_count:
            row, column = divmod(values.is_null().index(True).as_py(), self.d)
            raise ValueError(f"row {first + row} holds a null in column {column}")
        return values.to_numpy().reshape(-1, self.d)


class ParquetFile(_Table):
    def inspect(self, columns: Columns) -> None:
        with self._open() as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            self._choose(file.schema_arrow, columns, sizes)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.location.open() as file:
            yield pq.ParquetFile(
                file, buffer_size=_READ_BUFFER, pre_buffer=False, page_checksum_verification=True
            )

    def _batches(self, part: int, rows: int) -> Iterator[Any]:
        with self._open() as file:
            for group in range(part, file.num_row_groups):
                yield from file.iter_batches(rows, [group], self._read, use_threads=False)


class ArrowFile(_Table):
    """The IPC file format, which is also Feather, or the stream format."""

    def inspect(self, columns: Columns) -> None:
        with self._open() as reader:
            self._choose(reader.schema, columns, [len(batch) for batch in _from_part(reader, 0)])

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with pa.memory_map(self.location.path) if self.location.is_local else self.location.open() as file:
            is_stream = file.read(6) != b"ARROW1"
            file.seek(0)
            yield pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    def _batches(self, part: int, rows: int) -> Iterator[Any]:
        with self._open() as reader:
            for batch in _from_part(reader, part):
                chosen = batch.select(self._read)
                chosen.validate(full=True)  # Arrow trusts a file's offsets
                yield chosen


def _from_part(reader: Any, part: int) -> Iterator[Any]:
    if isinstance(reader, pa.ipc.RecordBatchStreamReader):
        return islice(reader, part, None)
    return map(reader.get_batch, range(part, reader.num_record_batches))
