"""The documents, found by their id, by their label in the index, or by a filter. It takes no locks."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.arrays import Array, Growable
from ..storage import Tree, array_field
from .column import Column
from .filters import AllOf, Attribute, Condition, Filter, Not
from .metadata import Metadata, copied, from_json, to_json


class Record(NamedTuple):
    id: str
    text: str
    metadata: Metadata
    source: str | None = None  # the id of the document that this one was cut from
    kind: str = ""  # the host's name for its type
    extra: str = ""  # whatever else the host needs to rebuild its own object

    def checked_copy(self) -> "Record":
        """Shares nothing mutable with this record."""
        name, text, metadata, source, kind, extra = self
        if not isinstance(name, str) or not isinstance(text, str):
            raise TypeError(f"a document's id and text must be strings, not {name!r} and {text!r:.40}")
        try:
            return Record(name, text, copied(metadata), source, kind, extra)
        except TypeError as error:
            raise TypeError(f"document {name!r}: {error}") from None


_REMOVED = Record("", "", {})


class Table:
    """Labels ascend with the rows, and stay with their record when removed rows are squeezed out."""

    def __init__(self, records: Sequence[Record] = (), labels: Array | None = None) -> None:
        self._fill(list(records), np.empty(0, np.int64) if labels is None else labels)

    def _fill(self, records: list[Record], labels: Array) -> None:
        self._records, self._labels = records, Growable(labels)
        self._live = Growable(np.ones(len(records), bool))
        self._rows = {record.id: row for row, record in enumerate(records)}
        self._columns: dict[Any, Column] = {}  # made by the first filter on a field

    def __len__(self) -> int:
        return len(self._rows)

    def fresh_labels(self, count: int) -> Array:
        return np.arange(count) + (self._labels.values[-1] + 1 if len(self._labels) else 0)

    def labels_of(self, ids: Iterable[str]) -> Array:
        """In the order of `ids`, leaving out the unknown ones."""
        if isinstance(ids, str):
            raise TypeError(f"ids must be a list of strings, such as [{ids!r}]")
        return self._labels.values[[row for row in map(self._rows.get, ids) if row is not None]]

    def labels_where(self, where: Filter | None) -> Array:
        live = self._live.values
        return self._labels.values.compress(live if where is None else self._matches(where) & live)

    def records(self, labels: Array) -> list[Record]:
        return [self._records[row] for row in self._labels.values.searchsorted(labels).tolist()]

    def append(self, records: Sequence[Record], labels: Array) -> None:
        """The ids must be distinct and absent."""
        self._labels.append(labels)
        self._live.append(np.ones(len(records), bool))
        self._rows.update((record.id, row) for row, record in enumerate(records, len(self._records)))
        self._records.extend(records)

    def remove(self, labels: Array) -> None:
        """The labels must be distinct and present."""
        rows = self._labels.values.searchsorted(labels)
        self._live.values[rows] = False
        for row in rows.tolist():
            del self._rows[self._records[row].id]
            self._records[row] = _REMOVED
        if 2 * len(self) < len(self._records):
            kept = self.labels_where(None)
            self._fill(self.records(kept), kept)

    def _matches(self, where: Filter) -> Array:
        if isinstance(where, Condition):
            return self._column(where.field).matches(where)
        if isinstance(where, Not):
            return ~self._matches(where.part)
        every = isinstance(where, AllOf)
        result = np.full(len(self._records), every)
        for part in where.parts:
            (np.logical_and if every else np.logical_or)(result, self._matches(part), out=result)
        return result

    def _column(self, field: Any) -> Column:
        column = self._columns.setdefault(field, Column())
        unseen = self._records[len(column) :]
        if isinstance(field, Attribute):
            column.extend(getattr(record, field.value) for record in unseen)
        else:
            column.extend(record.metadata.get(field) for record in unseen)
        return column

    def tree(self) -> Tree:
        labels = self.labels_where(None)
        rows = [record._replace(metadata=to_json(record.metadata)) for record in self.records(labels)]
        # Text taken from PDFs often has lone surrogates, which json.loads accepts in this form.
        text = json.dumps(rows, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
        return {"labels": labels, "records": np.frombuffer(text, np.uint8)}

    @classmethod
    def restore(cls, tree: Tree) -> Self:
        rows = json.loads(array_field(tree, "records", np.uint8, None).tobytes())
        labels = array_field(tree, "labels", np.int64, len(rows))
        table = cls([Record(name, text, from_json(held), *rest) for name, text, held, *rest in rows], labels)
        if len(table) != len(rows) or (np.diff(labels) <= 0).any():
            raise ValueError("its documents do not have distinct ids and ascending labels")
        return table
