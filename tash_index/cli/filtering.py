"""Which items a command means: `--where`, and ids as people type or list them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from ..base.arrays import Array
from ..batch.delimited import best_separator, lines
from ..batch.formats.base import listed, named
from ..batch.formats.fields import converted
from ..batch.locations import Location
from ..batch.reader import naming
from ..collection.fields import Field
from ..collection.ids import IdTable
from ..index import TASHIndex, access
from .shared import remembered
from .tables import TEXT_SEPARATORS, readings

_COMPARISON = re.compile(r"\s*([^=!<>]+?)\s*(==?|!=|<=|>=|<|>)\s*(.*?)\s*", re.DOTALL)
_OPERATORS = {"=": "$eq", "==": "$eq", "!=": "$ne", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
_SECOND_CONDITION = re.compile(r"(,|&|\s(and|or)\s)\s*[\w.]+\s*[=!<>]", re.IGNORECASE)


def given_filter(texts: Sequence[str] | None, schema: pa.Schema) -> dict[str, Any] | None:
    """The filter that all the `--where` options spell together."""
    return None if texts is None else {"$and": [_parsed(text, schema) for text in texts]}


def _parsed(text: str, schema: pa.Schema) -> Any:
    if text.lstrip().startswith(("{", "[")):
        try:
            return json.loads(text)
        except ValueError as error:
            advice = "names and text need double quotes, which the shell keeps inside single ones"
            raise ValueError(f"--where {text} is not JSON ({error}): {advice}") from None
    if not (found := _COMPARISON.fullmatch(text)) or not found[3]:
        raise ValueError(f"--where {text!r} is neither a condition such as tenant=7 or 'price<10', nor JSON")
    name, sign, value = found.groups()
    if _SECOND_CONDITION.search(value) and value[0] not in "\"'":
        raise ValueError(f"--where {text!r} holds several conditions: give --where for each, or use JSON")
    return {name: {_OPERATORS[sign]: _value(value, Field(schema, name).type)}}


def _value(text: str, kind: pa.DataType | None) -> Any:
    """In a column of text, 007 is text. Elsewhere a value is a number or a truth value if it spells one."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    if kind != pa.large_string():
        with suppress(ValueError):
            return json.loads(text.lower() if text.isalpha() else text)
    return text


def named_ids(
    index: TASHIndex, typed: Sequence[str], file: str | None, column: str | None
) -> tuple[Array, list[str]]:
    """The index's own ids for those typed and those in a file, and the names that it does not know."""
    forms = [[name] for name in typed]
    if file is not None:
        location = Location.of(file)
        with naming(location):
            forms += _listed_ids(location, column, remembered(index, "id_column"))
    with access.reading(index) as collection:
        return _resolved(collection.ids, forms)


def _resolved(table: IdTable, forms: list[list[str]]) -> tuple[Array, list[str]]:
    """Each name counts in the first of its forms that the index knows."""
    texts = list({text for texts in forms for text in texts if text})
    rows = dict(zip(texts, table.newest_rows_named(pa.array(texts, pa.large_string())).tolist(), strict=True))
    found = [next((rows[text] for text in texts if rows.get(text, -1) >= 0), -1) for texts in forms]
    known = np.array([row for row in found if row >= 0], np.int64)
    namesakes = table.rows_with_keys(table.keys.take(known))
    unknown = [texts[0] for texts, row in zip(forms, found, strict=True) if row < 0]
    return table.ids_of(np.concatenate([known, namesakes])), unknown


def _listed_ids(location: Location, column: str | None, usual: str | None) -> list[list[str]]:
    """The forms of each id in a table, or in a text file with one on each line."""
    if location.suffix in (".parquet", ".arrow", ".feather"):
        with location.open() as file:
            table = pq.read_table(file) if location.suffix == ".parquet" else feather.read_table(file)
        ids = table.column(_id_position(table.schema.names, column, usual) or 0)
        return [
            [name] for part in ids.chunks for name in converted(part, pa.string()).drop_null().to_pylist()
        ]
    separator = best_separator(location, len) if location.suffix in TEXT_SEPARATORS else "\t"
    rows = [line.cells for line in lines(location, "\t" if separator == " " else separator)]
    position = _id_position(rows[0], column, usual) if rows else None
    if position is not None:
        del rows[0]
    return [readings(cells[position or 0]) for cells in rows if len(cells) > (position or 0)]


def _id_position(names: list[str], column: str | None, usual: str | None) -> int | None:
    """None if there is one column, and its first cell is no name for ids."""
    if column is not None:
        return named(column, names)
    for likely in filter(None, (usual, "id")):
        with suppress(ValueError):
            return named(likely, names)
    if len(names) > 1:
        raise ValueError(f"it has the columns {listed(names)}: name that of the ids with --id-column")
    return None
