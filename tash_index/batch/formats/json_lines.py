"""JSON Lines. Arrow parses the wanted fields; Python steps in to learn a new type or to name a bad line."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from ..delimited import HEAD_ROWS
from .base import Columns, Rows, listed
from .blocks import Block, BlockFile
from .cells import SPARK_VECTOR, Path, RowError, column_at, is_list, is_number, name_of
from .fields import common_type, id_type
from .tables import Reach, select

_ONE_VALUE_A_LINE = "JSON Lines has one object on each line, as from to_json(orient='records', lines=True)"


def _filled_lines(data: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(io.BytesIO(data), first) if not line.isspace())


def _records(data: bytes, first: int) -> Iterator[Any]:
    for number, line in _filled_lines(data, first):
        try:
            record = json.loads(line.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise ValueError(f"line {number} is not UTF-8 text") from None
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise ValueError(f"line {number} is not JSON ({cause}): {_ONE_VALUE_A_LINE}") from None
        if isinstance(record, list) and record and isinstance(record[0], dict | list):
            raise ValueError(f"line {number} is a list of rows: {_ONE_VALUE_A_LINE}")
        yield record


def _is_spark_vector(value: Any) -> bool:
    return isinstance(value, dict) and {"type", "values"} <= value.keys() <= {*SPARK_VECTOR.names}


def _paths(value: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, dict) and not _is_spark_vector(value):
        for name, inner in value.items():
            yield from _paths(inner, (*path, name))
    elif isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        yield from _paths(value[0], (*path, None))
    else:
        yield path


def _column(records: list[Any], path: Path) -> pa.Array:
    values = []
    for row, value in enumerate(records):
        for step in path:
            if step is not None:
                value = value.get(step) if isinstance(value, dict) else None
            elif isinstance(value, list) and len(value) > 1:
                raise RowError(row, f"has a list of {len(value):,} entries where one is expected")
            else:
                value = value[0] if isinstance(value, list) and value else None
        values.append(value)
    try:
        return pa.array(values, SPARK_VECTOR if any(map(_is_spark_vector, values)) else None)
    except (pa.ArrowException, OverflowError, TypeError):
        raise RowError(
            _first_misfit(values), f"has a {name_of(path)!r} of mixed types, or too large"
        ) from None


def _first_misfit(values: list[Any]) -> int:
    """The first value that cannot share a column with those before it."""
    kind = pa.null()
    for row, value in enumerate(values):
        try:
            kind = common_type([kind, pa.array([value]).type], "", is_text=False)
        except (ValueError, OverflowError, TypeError):
            return row
    return 0


def _head_column(records: list[Any], path: Path) -> pa.Array:
    """The first rows, as far as they are of one type."""
    try:
        return _column(records, path)
    except RowError as error:
        return _column(records[: error.row], path)


def _as_float32(kind: pa.DataType) -> pa.DataType:
    if is_list(kind):
        return pa.list_(_as_float32(kind.value_type))
    return pa.float32() if is_number(kind) else kind


def _schema(types: dict[Path, pa.DataType]) -> pa.Schema:
    """Just these fields, nested as in the file."""
    schemas = []
    for path, kind in types.items():
        for step in reversed(path[1:]):
            kind = pa.list_(kind) if step is None else pa.struct({step: kind})
        schemas.append(pa.schema({name_of(path[:1]): kind}))
    return pa.unify_schemas(schemas)


class JsonLinesFile(BlockFile):
    def inspect(self, columns: Columns) -> None:
        data = self.head()
        records = list(islice(_records(data, 1), HEAD_ROWS))
        self.rows = self.d = 0
        if not records:
            return
        paths = list(dict.fromkeys(path for record in records for path in _paths(record)))
        names = [name_of(path) for path in paths]
        folded = {name.casefold() for name in names}
        unseen = [tuple(name.split(".")) for name in columns.kept if name.casefold() not in folded]
        head = partial(_head_column, records)
        self._selection = selection = select(columns, [*paths, *unseen], head)
        self.d = selection.dimension(head)
        self._types = {path: head(path).type for path in selection.beside}
        self._vector_types = {path: _as_float32(head(path).type) for path in selection.vector}
        self.survey(data)

        for path, kind in self._types.items():
            if pa.types.is_struct(kind) or (path in unseen and pa.types.is_null(kind)):
                raise ValueError(f"it has no values named {name_of(path)!r}; it has {listed(names)}")
        if selection.id is not None:
            self.id_type = id_type(self._types[selection.id], name_of(selection.id))
        self.kept_types = [self._types[path] for path in selection.kept]
        if selection.note:
            self.notes.append(selection.note)

    def _columns(self, block: Block, data: bytes, types: dict[Path, pa.DataType]) -> Reach:
        """These fields of the block, with these types if they fit."""
        with suppress(pa.ArrowException):
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(_schema(types), unexpected_field_behavior="ignore"),
            )
            if len(table) == _count_rows(data):  # Arrow also takes several objects on a line
                return partial(column_at, table.combine_chunks().to_batches()[0])
        return partial(_column, list(_records(data, block.line)))

    def count(self, block: Block, data: bytes) -> int:
        rows = _count_rows(data)
        if rows and self._types:
            with self.naming_rows(block, data):
                reach = self._columns(block, data, self._types)
                for path, kind in self._types.items():
                    self._types[path] = common_type([kind, reach(path).type], name_of(path), is_text=False)
        return rows

    def parse(self, block: Block, data: bytes) -> Rows:
        reach = self._columns(block, data, self._types | self._vector_types)
        return self._selection.rows(partial(self._typed, reach), self.d)

    def parse_ids(self, block: Block, data: bytes) -> pa.Array:
        return self._columns(block, data, self._types)(self._selection.beside[0])

    def _typed(self, reach: Reach, path: Path) -> pa.Array:
        """What Python parsed has a type of its own, which a vector's must be able to take."""
        column = reach(path)
        kind = self._vector_types.get(path, column.type)
        if pa.types.is_null(column.type) or _as_float32(column.type) == _as_float32(kind):
            return column.cast(kind, safe=False)
        raise RowError(column.is_valid().index(True).as_py(), f"has {column.type} in {name_of(path)!r}")

    def line_of(self, block: Block, data: bytes, row: int) -> int:
        return next(islice(_filled_lines(data, block.line), row, None))[0]


def _count_rows(data: bytes) -> int:
    return sum(1 for _ in _filled_lines(data, 1))
