"""Parquet and Arrow tables."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, islice
from typing import TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from ..delimited import HEAD_ROWS
from .base import Columns, Rows, VectorFile
from .cells import Path, RowError, column_at, counting_from, holds_vectors, is_list, name_of
from .fields import id_type, plain_type
from .tables import select

_READ_BUFFER = 1 << 17  # for each column; without one, Arrow reads a row group's whole column at once
_ID_ROWS = 1 << 16

IpcReader: TypeAlias = pa.ipc.RecordBatchStreamReader | pa.ipc.RecordBatchFileReader


def _inner_paths(path: Path, kind: pa.DataType) -> Iterator[Path]:
    """The fields of a struct, or of a list of structs, at any depth."""
    if pa.types.is_struct(kind) and not holds_vectors(kind):
        for field in kind:
            yield (*path, field.name)
            yield from _inner_paths((*path, field.name), field.type)
    elif is_list(kind) and hasattr(kind, "value_type"):
        yield from _inner_paths((*path, None), kind.value_type)


class _Table(VectorFile):
    entries: list[int]

    def _choose(self, schema: pa.Schema, columns: Columns, sizes: list[int]) -> None:
        """`sizes` are the rows in each part of the file that can be read alone."""
        *self.entries, self.rows = accumulate(sizes, initial=0)
        self.d = 0
        if not self.rows:
            return
        # The columns as users count them come first, and then the fields inside them.
        paths: list[Path] = [(name,) for name in schema.names]
        paths += [path for field in schema for path in _inner_paths((field.name,), field.type)]
        if len({*schema.names}) < len(schema.names):
            raise ValueError("some of its columns have the same name")
        head = partial(self._head_column, schema, self._head(schema.names, columns))
        self._selection = selection = select(columns, paths, head)
        self._roots = list(dict.fromkeys(name_of(path[:1]) for path in selection.vector + selection.beside))
        self.d = selection.dimension(head)
        if selection.id is not None:
            self.id_type = id_type(head(selection.id).type, name_of(selection.id))
        self.kept_types = [plain_type(head(path).type) for path in selection.kept]
        if not selection.is_list:
            self.names = [name_of(path).casefold() for path in selection.vector]
        if selection.note:
            self.notes.append(selection.note)

    def _head(self, names: list[str], columns: Columns) -> pa.RecordBatch:
        """The first rows. Where the vector's column is named, the others, perhaps images, stay unread."""
        wanted = [columns.vector] if columns.vector in names else names
        return next(filter(len, self._batches(0, HEAD_ROWS, wanted)))[:HEAD_ROWS]

    @staticmethod
    def _head_column(schema: pa.Schema, head: pa.RecordBatch, path: Path) -> pa.Array:
        """Empty, but of the right type, if it was not read or its rows have several entries each."""
        if head.schema.get_field_index(path[0]) >= 0:
            try:
                return column_at(head, path)
            except RowError:
                return column_at(head[:0], path)
        field = schema.field(path[0])
        return column_at(pa.record_batch({field.name: pa.nulls(0, field.type)}), path)

    @abstractmethod
    def _batches(self, part: int, rows: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        """These columns from this part to the end, about `rows` rows at a time if there is a choice."""

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        part = bisect_right(self.entries, start) - 1
        first = self.entries[part]
        for batch in self._batches(part, self.batch_rows, self._roots):
            for low, high in self.spans(max(start, first), min(stop, first + len(batch))):
                with counting_from(low):
                    rows = self._selection.rows(partial(column_at, batch[low - first : high - first]), self.d)
                yield rows
            first += len(batch)
            if first >= stop:
                return

    def read_ids(self) -> Iterator[pa.Array]:
        if path := self._selection.id:
            for batch in self._batches(0, _ID_ROWS, [name_of(path[:1])]):
                yield column_at(batch, path)


class ParquetFile(_Table):
    def inspect(self, columns: Columns) -> None:
        with self._open() as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            self._choose(file.schema_arrow, columns, sizes)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self.location.open() as file:
            yield pq.ParquetFile(
                file, buffer_size=_READ_BUFFER, pre_buffer=False, page_checksum_verification=True
            )

    def _batches(self, part: int, rows: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            for group in range(part, file.num_row_groups):
                yield from file.iter_batches(rows, [group], names, use_threads=False)


class ArrowFile(_Table):
    """The IPC file format, which is also Feather, or the stream format."""

    def inspect(self, columns: Columns) -> None:
        with self._open() as reader:
            self._choose(reader.schema, columns, [len(batch) for batch in _from_part(reader, 0)])

    @contextmanager
    def _open(self) -> Iterator[IpcReader]:
        with pa.memory_map(self.location.path) if self.location.is_local else self.location.open() as file:
            is_stream = file.read(6) != b"ARROW1"
            file.seek(0)
            yield pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    def _batches(self, part: int, rows: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._open() as reader:
            for batch in _from_part(reader, part):
                chosen = batch.select(names)
                chosen.validate(full=True)  # Arrow trusts a file's offsets
                yield chosen


def _from_part(reader: IpcReader, part: int) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.ipc.RecordBatchStreamReader):
        return islice(reader, part, None)
    return map(reader.get_batch, range(part, reader.num_record_batches))
