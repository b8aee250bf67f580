"""What a name in a filter or a query means: a column, or a dotted path into a struct or JSON column.

A JSON column named `metadata`, as the document stores write, also lends its fields their plain names.
"""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from ..base.arrays import Array
from . import json_values
from .columns import Columns, without_extension

METADATA = "metadata"

_DOT = re.compile(r"\.")

# Python values where they come from JSON, and so may be of any type
Values: TypeAlias = pa.ChunkedArray | list[Any]


class Field:
    """A name, resolved against a schema."""

    def __init__(self, schema: pa.Schema, name: Hashable) -> None:
        self.name = name
        self._column: str | None = None
        self._members: list[str] = []  # the way through structs
        self._json_path: str | None = None  # the rest of the way, inside a JSON value
        self._type: pa.DataType | None = None
        if isinstance(name, str):
            self._resolve(schema, name)
        has_metadata = METADATA in schema.names and isinstance(schema.field(METADATA).type, pa.JsonType)
        is_private = self._column == METADATA or (self._column or "").startswith("_")
        self._in_metadata = has_metadata and not is_private

    def _resolve(self, schema: pa.Schema, path: str) -> None:
        """Names may hold dots themselves, so at each level the longest one that fits is taken."""
        steps, choices = [], list(schema)
        while fitting := [field for field in choices if f"{path}.".startswith(f"{field.name}.")]:
            field = max(fitting, key=lambda field: len(field.name))
            steps.append(field.name)
            path = path[len(field.name) + 1 :]
            if not path or isinstance(field.type, pa.JsonType):
                self._column, *self._members = steps
                self._json_path = path or None
                self._type = field.type
                return
            choices = list(field.type) if isinstance(field.type, pa.StructType) else []

    @property
    def columns(self) -> list[str]:
        """Those that its values come from. There are none if the name is unknown."""
        own = [] if self._column is None else [self._column]
        return [*own, METADATA] if self._in_metadata else own

    @cached_property
    def type(self) -> pa.DataType | None:
        """The type of all its values, if they must have one."""
        return None if self._in_metadata or isinstance(self._type, pa.JsonType) else self._type

    @cached_property
    def python_type(self) -> object:
        """`int` or `str`, if every value of that class compares with the field's own as it is."""
        if self.type is None:
            return None
        if pa.types.is_integer(self.type) or pa.types.is_floating(self.type):
            return int
        return str if pa.types.is_large_string(self.type) else None

    def check_known(self, columns: Columns) -> None:
        if not self.columns:
            known = f"it has {', '.join(map(repr, columns.names))}" if columns else "it has none"
            raise ValueError(f"the index has no column {self.name!r}: {known}")

    def values(self, table: pa.Table) -> Values:
        """Its value in each row of a table that has its `columns`."""
        values: Values = pa.chunked_array([pa.nulls(len(table))])
        if self._column is not None:
            values = table[self._column]
            values = pc.struct_field(values, self._members) if self._members else values
            if isinstance(self._type, pa.JsonType):
                values = _parsed(values, self._json_path)
        if not self._in_metadata or table[METADATA].null_count == len(table):
            return values
        loose = _parsed(table[METADATA], self.name)
        if self._column is None:
            return loose
        own = values if isinstance(values, list) else values.to_pylist()
        return [other if value is None else value for value, other in zip(own, loose, strict=True)]

    def take(self, columns: Columns, rows: Array) -> pa.ChunkedArray:
        """Its values in these int64 rows. Values of JSON that share no Arrow type stay JSON."""
        if not self.columns:
            return pa.chunked_array([pa.nulls(len(rows))])
        table = columns.take(rows, self.columns)
        if self.name == self._column and isinstance(self._type, pa.JsonType):
            return table[self.name]
        values = self.values(table)
        if not isinstance(values, list):
            return values
        try:
            return pa.chunked_array([pa.array(values)])
        except (pa.ArrowException, OverflowError, UnicodeError):
            return json_column([None if value is None else json_values.dumps(value) for value in values])


def field_of(columns: Columns, name: Hashable) -> Field:
    """Resolving takes longer than a narrow filter does, so known names are resolved once."""
    if (field := columns.fields.get(name)) is None:
        field = Field(columns.schema, name)
        if field.type is not None:
            columns.fields[name] = field
    return field


def json_column(texts: Sequence[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([pa.json_(pa.large_string()).wrap_array(pa.array(texts, pa.large_string()))])


def _parsed(column: pa.ChunkedArray, path: Hashable) -> list[Any]:
    """What each JSON text holds at the path, or as a whole if that is None."""
    values: list[Any] = []
    for part in without_extension(column).chunks:
        parsed = (None if text is None else json_values.loads(text) for text in part.to_pylist())
        values += parsed if path is None else (_member(value, path) for value in parsed)
    return values


def _member(value: Any, path: Hashable) -> Any:
    if not isinstance(value, dict):
        return None
    if path in value or not isinstance(path, str):
        return value.get(path)
    for dot in _DOT.finditer(path):
        if (found := _member(value.get(path[: dot.start()]), path[dot.end() :])) is not None:
            return found
    return None
