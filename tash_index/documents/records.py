"""Documents as an index's keys and columns, and back. See docs/file-format.md."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..base.arrays import Array
from ..collection import json_values
from ..collection.fields import METADATA, json_column
from ..collection.ids import IdTable

SOURCE, KIND, EXTRA = "_source", "_kind", "_extra"

_ESCAPE = "\ufdd0"  # a noncharacter, which Unicode sets aside for such use

Metadata = dict[Any, Any]


class Record(NamedTuple):
    id: str
    text: str
    metadata: Metadata
    source: str | None = None  # the id of the document that this one was cut from
    kind: str = ""  # the host's name for its type
    extra: str = ""  # whatever else the host needs to rebuild its own object


def escaped(text: str) -> str:
    """Text taken from PDFs often has lone surrogates, which Arrow cannot hold."""
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return _ESCAPE + json.dumps(text)
    return _ESCAPE + json.dumps(text) if text[0] == _ESCAPE else text


def _unescaped(text: Any) -> Any:
    return json.loads(text[1:]) if isinstance(text, str) and text.startswith(_ESCAPE) else text


def keys_for(ids: Iterable[str]) -> pa.Array:
    """The keys of the documents with these ids. An id may be empty, which a key may not."""
    if isinstance(ids, str):
        raise TypeError(f"ids must be a list of strings, such as [{ids!r}]")
    return pa.array([escaped(id) or f'{_ESCAPE}""' for id in ids if isinstance(id, str)], pa.large_string())


def columns_for(records: Sequence[Record], text_column: str, held: pa.Schema) -> pa.Table:
    """Every other column in `held` is null, so that a record inherits nothing from one that it replaces."""
    metadata = list(map(_checked_metadata, records))
    columns = {field.name: pa.nulls(len(records), field.type) for field in held}
    columns[text_column] = pa.array([escaped(record.text) for record in records], pa.large_string())
    columns[METADATA] = json_column(metadata)
    for name, values in (
        (SOURCE, [record.source for record in records]),
        (KIND, [record.kind or None for record in records]),
        (EXTRA, [record.extra or None for record in records]),
    ):
        if values.count(None) < len(values):
            columns[name] = pa.array([value and escaped(value) for value in values], pa.large_string())
    return pa.table(columns)


def _checked_metadata(record: Record) -> str:
    """As JSON text."""
    if not isinstance(record.id, str) or not isinstance(record.text, str):
        raise TypeError(
            f"a document's id and text must be strings, not {record.id!r} and {record.text!r:.40}"
        )
    try:
        if not isinstance(record.metadata, dict):
            raise TypeError(f"metadata must be a dict, not a {type(record.metadata).__name__}")
        return json_values.dumps(record.metadata)
    except TypeError as error:
        raise TypeError(f"document {record.id!r}: {error}") from None


def ids_at(table: IdTable, rows: Array) -> list[str]:
    """An item without a key goes by its id."""
    keys = table.keys.take(rows, missing=None).to_pylist()
    return [
        str(id) if key is None else _unescaped(key)
        for key, id in zip(keys, table.ids_of(rows).tolist(), strict=True)
    ]


def records_at(table: IdTable, rows: Array, text_column: str) -> list[Record]:
    """New records for these live rows. Columns that no record has a place for become its metadata."""
    columns = table.columns.values(rows)
    nothing = [None] * len(rows)
    texts, sources, kinds, extras = (
        map(_unescaped, columns.pop(name, nothing)) for name in (text_column, SOURCE, KIND, EXTRA)
    )
    metadatas: list[Metadata] = [{} for _ in nothing]
    if METADATA in columns and isinstance(
        kind := table.columns.schema.field(METADATA).type, pa.JsonType | pa.StructType
    ):
        for metadata, held in zip(metadatas, columns.pop(METADATA), strict=True):
            held = json_values.loads(held) if held and isinstance(kind, pa.JsonType) else held
            metadata.update(held if isinstance(held, dict) else {} if held is None else {METADATA: held})
    for name, values in columns.items():
        for metadata, value in zip(metadatas, values, strict=True):
            if value is not None:
                metadata[name] = value
    parts = zip(ids_at(table, rows), texts, metadatas, sources, kinds, extras, strict=True)
    return [
        Record(id, "" if text is None else str(text), metadata, source, kind or "", extra or "")
        for id, text, metadata, source, kind, extra in parts
    ]
