"""The user's columns: Arrow values for every row, in blocks that a file maps without a copy."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..base.arrays import Array
from ..storage import Stream, Tree, array_field

BLOCK_ROWS = 1 << 16  # saving copies one block at a time, and a look-up pays for each block that it touches

_ROWS_READ_SINGLY = 50  # up to about here, that is quicker than a `take` from each block
_NO_SCHEMA = pa.schema([])
_TEXTS = (pa.string(), pa.string_view())
_BINARIES = (pa.binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_UNSUPPORTED = (pa.UnionType, pa.RunEndEncodedType, pa.ListViewType, pa.LargeListViewType)


def checked_columns(columns: Any, count: int) -> pa.Table | None:
    """A dict of arrays, an Arrow table or a data frame, as a table of `count` rows in the stored types."""
    if columns is None:
        return None
    if isinstance(columns, Mapping):
        named = list(columns.items())
    elif isinstance(columns, pa.Table | pa.RecordBatch):
        named = list(zip(columns.schema.names, columns.columns, strict=True))
    elif hasattr(columns, "columns"):  # column by column, which leaves out a pandas frame's own index
        named = [(name, columns[name]) for name in columns.columns]
    else:
        kind = type(columns).__name__
        raise TypeError(f"columns must be a dict of arrays, an Arrow table or a data frame, not a {kind}")
    names = [name for name, _ in named]
    for name in names:
        if not isinstance(name, str) or not name or name.startswith("$"):
            raise ValueError(f"a column's name must be text that does not start with $, not {name!r}")
        if names.count(name) > 1:
            raise ValueError(f"there are two columns named {name!r}")
    return pa.table({name: _checked_column(name, values, count) for name, values in named}) if named else None


def _checked_column(name: str, values: Any, count: int) -> pa.ChunkedArray:
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise TypeError(f"the column {name!r} must be an array with a value for each vector: {values!r:.40}")
    if len(values) != count:
        raise ValueError(f"there are {count:,} vectors, but the column {name!r} has {len(values):,} values")
    try:
        if isinstance(values, np.ndarray) and values.ndim > 1:
            values = values.tolist()
        # pandas converts more faithfully through `pa.array`; for polars the stream is the quick way.
        is_stream = hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc")
        column = pa.chunked_array(values) if is_stream else pa.array(values)
        column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
        if pa.types.is_dictionary(column.type):  # Arrow cannot decode every type of value in one cast
            decoded = [
                part.dictionary.cast(stored_type(column.type)).take(part.indices) for part in column.chunks
            ]
            return pa.chunked_array(decoded, stored_type(column.type))
        return _cast(column, stored_type(column.type))
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise TypeError(f"the column {name!r} cannot be stored as one Arrow type: {error}") from None


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Without categories, and with 64-bit offsets, so that any rows can be joined."""
    if isinstance(kind, _UNSUPPORTED):
        raise TypeError(f"{kind} is not supported")
    if isinstance(kind, pa.DictionaryType):
        return stored_type(kind.value_type)
    if isinstance(kind, pa.JsonType):
        return pa.json_(pa.large_string())
    if isinstance(kind, pa.BaseExtensionType):
        return kind if kind == pa.uuid() else stored_type(kind.storage_type)
    if isinstance(kind, pa.MapType):
        return pa.map_(stored_type(kind.key_type), stored_type(kind.item_type))
    if isinstance(kind, _LISTS):
        return pa.large_list(stored_type(kind.value_type))
    if isinstance(kind, pa.StructType):
        return pa.struct([(field.name, stored_type(field.type)) for field in kind])
    if kind in _TEXTS:
        return pa.large_string()
    if kind in _BINARIES:
        return pa.large_binary()
    return pa.float32() if kind == pa.float16() else kind


def without_extension(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """JSON as its text and UUIDs as their bytes, which Arrow's functions can work on."""
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    return pa.chunked_array([part.storage for part in column.chunks], column.type.storage_type)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    return without_extension(column).cast(kind)


def joint_schema(held: pa.Schema, given: pa.Schema) -> pa.Schema:
    """The columns of both, each in a type that holds the values of both."""
    if held == given:
        return held
    fields = {field.name: field for field in held}
    for field in given:
        known = fields.get(field.name, field)
        try:
            both = pa.unify_schemas([pa.schema([known]), pa.schema([field])], promote_options="permissive")
        except pa.ArrowException:
            raise TypeError(f"the column {field.name!r} holds {known.type}, not {field.type}") from None
        fields[field.name] = both.field(0)
    return pa.schema(fields.values())


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a `joint_schema` of its own. Columns that it lacks are null."""
    if table.schema == schema:
        return table
    columns = []
    for field in schema:
        if field.name not in table.schema.names:
            columns.append(pa.nulls(len(table), field.type))
            continue
        try:
            columns.append(_cast(table[field.name], field.type))
        except pa.ArrowException as error:
            raise ValueError(f"the column {field.name!r} cannot become {field.type}: {error}") from None
    return pa.table(columns, schema=schema)


def _nulls(schema: pa.Schema, count: int) -> pa.Table:
    return pa.table([pa.nulls(count, kind) for kind in schema.types], schema=schema)


def _copied(table: pa.Table) -> pa.RecordBatch:
    """One batch that shares no memory with the table, whose owner may go on to change it."""
    return pa.record_batch([pa.concat_arrays(column.chunks) for column in table.columns], schema=table.schema)


class Columns:
    """Never changes. With any column at all, it covers every row.

    Each full block of `BLOCK_ROWS` is one batch. The last block is a few batches, which merge as it fills.
    """

    def __init__(self, schema: pa.Schema = _NO_SCHEMA, batches: Sequence[pa.RecordBatch] = ()) -> None:
        self.schema = schema
        self.names: list[str] = schema.names
        self._batches = batches
        *self._starts, self.rows = accumulate(map(len, batches), initial=0)
        self._arrays: dict[int, list[pa.Array]] = {}  # of each batch, which makes them anew on every call
        self.fields: dict[Any, Any] = {}  # the names resolved so far: see `fields.field_of`
        self.spans: tuple[Any, ...] = ()  # what filters have indexed so far: see `postings.spans_of`

    def __bool__(self) -> bool:
        return bool(self.names)

    def appended(self, first_row: int, count: int, table: pa.Table | None) -> "Columns":
        """With `count` rows from `first_row` on: those of a checked table, or else nulls."""
        if table is None and not self:
            return self
        schema = self.schema if table is None else joint_schema(self.schema, table.schema)
        same_schema = schema == self.schema
        batches = list(self._batches)
        if not same_schema:
            batches = [conformed(pa.table(old), schema).combine_chunks().to_batches()[0] for old in batches]
        if first_row > self.rows:
            _extend(batches, self.rows, _nulls(schema, first_row - self.rows))
        _extend(batches, first_row, _nulls(schema, count) if table is None else conformed(table, schema))
        grown = Columns(schema, batches)
        grown.spans = self.spans if same_schema else ()
        return grown

    def table(self) -> pa.Table:
        """Every row, removed or not, without a copy."""
        return pa.Table.from_batches(self._batches, self.schema)

    def _places(self, rows: Array) -> Iterator[tuple[int, int]]:
        """The number of each row's batch, and its place in that."""
        for row in rows.tolist():
            number = bisect_right(self._starts, row) - 1
            yield number, row - self._starts[number]

    def take(self, rows: Array, names: Sequence[str] | None = None) -> pa.Table:
        """These int64 rows of one or more columns; by default, of all. Row -1 gives nulls.

        Arrow's own `take` would first join all the batches.
        """
        names = self.names if names is None else list(names)
        if 0 < len(rows) <= _ROWS_READ_SINGLY and rows.min() >= 0:
            slices = [self._batches[number].slice(place, 1) for number, place in self._places(rows)]
            return pa.Table.from_batches([pa.concat_batches(slices).select(names)])
        schema = pa.schema([self.schema.field(name) for name in names])
        owners = np.searchsorted(self._starts, rows, "right") - 1
        order = np.argsort(owners, kind="stable")
        cuts = np.flatnonzero(np.diff(owners[order], prepend=-2, append=len(self._starts)))
        pieces = []
        for low, high in pairwise(cuts.tolist()):
            owner = owners[order[low]]
            if owner < 0:
                pieces += _nulls(schema, high - low).to_batches()
            else:
                pieces.append(
                    self._batches[owner].select(names).take(rows[order[low:high]] - self._starts[owner])
                )
        table = pa.Table.from_batches(pieces, schema)
        is_in_order = (np.diff(owners) >= 0).all()
        return table if is_in_order else table.take(np.argsort(order))

    def values(self, rows: Array) -> dict[str, list[Any]]:
        """Each column's Python values in these int64 rows."""
        if not self:
            return {}
        if len(rows) > _ROWS_READ_SINGLY:
            return self.take(rows).to_pydict()
        values: list[list[Any]] = [[] for _ in self.names]
        for number, place in self._places(rows):
            if (arrays := self._arrays.get(number)) is None:
                arrays = self._arrays[number] = self._batches[number].columns
            for listed, array in zip(values, arrays, strict=True):
                listed.append(array[place].as_py())
        return dict(zip(self.names, values, strict=True))

    def _blocks(self, live: Array | None) -> Iterator[pa.RecordBatch]:
        placed = zip(self._starts, self._batches, strict=True)
        for number, group in groupby(placed, lambda pair: pair[0] // BLOCK_ROWS):
            batches = [batch for _, batch in group]
            block = batches[0] if len(batches) == 1 else _copied(pa.Table.from_batches(batches))
            if live is not None and not (kept := live[number * BLOCK_ROWS :][: len(block)]).all():
                block = block.take(pa.array(np.arange(len(block)), mask=~kept))
            yield block

    def tree(self, live: Array | None) -> Tree:
        """An Arrow IPC stream with a batch for each block. Rows that are not `live` become nulls."""
        if not self:
            return {}
        head = self.schema.serialize()
        size = head.size + sum(map(pa.ipc.get_record_batch_size, self._blocks(live)))
        messages = chain([head], (block.serialize() for block in self._blocks(live)))
        return {"table": Stream(np.uint8, (size,), (np.frombuffer(data, np.uint8) for data in messages))}

    @classmethod
    def restore(cls, tree: Tree, rows: int) -> Self:
        if not tree:
            return cls()
        try:
            stream = pa.ipc.open_stream(pa.py_buffer(array_field(tree, "table", np.uint8, None)))
            batches = list(stream)
            sizes = [min(BLOCK_ROWS, rows - first) for first in range(0, rows, BLOCK_ROWS)]
            if list(map(len, batches)) != sizes or any(stored_type(t) != t for t in stream.schema.types):
                raise ValueError("the columns do not match the rows")
            for batch in batches:
                batch.validate(full=True)  # Arrow trusts a file's offsets
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"the columns are damaged: {error}") from None
        return cls(stream.schema, batches)


def _extend(batches: list[pa.RecordBatch], rows: int, table: pa.Table) -> None:
    """Put a copy of the table after `batches`, which hold `rows` rows."""
    while len(table):
        in_block = rows % BLOCK_ROWS
        parts = table[: BLOCK_ROWS - in_block].to_batches()
        size = sum(map(len, parts))
        table = table[size:]
        rows += size
        # Merging batches of like size copies each row only a logarithmic number of times.
        while in_block and (rows % BLOCK_ROWS == 0 or len(batches[-1]) <= 2 * size):
            parts.insert(0, batches.pop())
            size += len(parts[0])
            in_block -= len(parts[0])
        batches.append(_copied(pa.Table.from_batches(parts)))
