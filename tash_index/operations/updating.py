"""Upserts: comparing given items with those of a collection, so that only what changed is encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base.arrays import Array
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, NO_ROWS, Collection, Encoded
from ..collection.columns import conformed, joint_schema, without_extension
from ..collection.ids import Entries, IdTable, distinct, superseded

_COMPARED_ROWS = 16 * CHUNK  # comparing a row is far quicker than encoding it


@dataclass(frozen=True)
class UpdateReport:
    """How many items were new, differed from the stored ones, were the same, or were removed."""

    added: int
    replaced: int
    unchanged: int
    removed: int = 0


class RepeatedIdError(ValueError):
    """One id or key is given for several vectors."""

    def __init__(self, name: int | str, advice: str = "give each item once") -> None:
        super().__init__(f"the id {name!r} comes more than once: {advice}")
        self.name = name


class _Fresh(NamedTuple):
    """Rows to append."""

    encoded: Encoded
    entries: Entries  # the ids of new keys are yet to be chosen
    old_rows: Array  # the row that each replaces, or -1
    originals: Array  # float32 (m, d): the vectors of the first m


class Difference(NamedTuple):
    """How some given items differ from a collection."""

    by_key: bool
    unchanged_rows: Array
    fresh: list[_Fresh]


class Update(NamedTuple):
    """What to append to the collection, and which of its rows that replaces or removes."""

    encoded: Encoded
    entries: Entries
    dropped_rows: Array
    report: UpdateReport
    originals: list[tuple[Array, Array]]  # places among the appended rows, and their vectors before rounding


def compare(
    collection: Collection,
    x: Array,
    rows: Array,
    ids: Array | None,
    keys: pa.Array | None,
    columns: pa.Table | None,
    most_originals: int | None = None,
) -> Difference:
    """Checked items against `rows`, the live rows that they stand for or -1. It changes nothing.

    Items are known by their ids if those are given, and else by their keys. They keep what is not given.
    The changed vectors, or `most_originals` of them, are kept for upkeep to judge the rerank store by.
    """
    table = collection.ids
    known = np.flatnonzero(rows >= 0)
    same_vector = np.zeros(len(x), bool)
    if len(known):
        same_vector[known] = _same_vectors(collection, x, known, rows)
    same = same_vector.copy()
    if columns is not None:
        columns = _widened(columns, table)
    if same.any() and keys is not None and ids is not None:
        same &= np.asarray(pc.equal(table.keys.take(rows), keys))
    if same.any() and columns is not None:
        same &= _same_columns(table, rows, columns)

    def fresh(places: Array, encoded: Encoded, originals: Array) -> _Fresh:
        old = rows[places]
        own_ids = table.ids_of(old) if ids is None else ids[places]
        own_keys = _at(keys, places) if keys is not None else table.keys.take(old) if table.keys else None
        return _Fresh(
            encoded, Entries(own_ids, own_keys, _completed(table, old, columns, places)), old, originals
        )

    pieces = []
    if len(places := np.flatnonzero(same_vector & ~same)):
        pieces.append(fresh(places, collection.encoded(rows[places]), x[:0].copy()))
    if len(places := np.flatnonzero(~same_vector)):
        changed = x if len(places) == len(x) else x[places]
        originals = changed if most_originals is None else changed[:most_originals].copy()
        pieces.append(fresh(places, collection.encode(changed), originals))
    return Difference(ids is None, rows[same], pieces)


def _at(values: pa.Array | pa.Table, places: Array) -> pa.Array | pa.Table:
    """The rows at these distinct, ascending places."""
    return values if len(places) == len(values) else values.take(places)


def _same_vectors(collection: Collection, x: Array, places: Array, rows: Array) -> Array:
    """Whether `x[places]` would be stored as `rows[places]` are: in the rerank store, or else as codes."""
    part = collection.trained_store("upsert") if collection.vectors is None else collection.vectors

    def same(some: Array) -> Array:
        chosen = x.take(some, axis=0)
        given = part.encode(chosen if collection.vectors is not None else collection.space.apply(chosen))
        held = part.codes(rows[some])
        whole_row = f"V{held.shape[1]}"  # NumPy compares these far quicker than it reduces along short rows
        return (given.view(whole_row) == held.view(whole_row)).ravel()

    return map_rows(same, places, _COMPARED_ROWS)


def _widened(columns: pa.Table, table: IdTable) -> pa.Table:
    """The given columns, in the types that they will be stored in."""
    if columns.schema == table.columns.schema:
        return columns
    joint = joint_schema(table.columns.schema, columns.schema)
    return conformed(columns, pa.schema([joint.field(name) for name in columns.schema.names]))


def _same_columns(table: IdTable, rows: Array, given: pa.Table) -> Array:
    same = np.ones(len(rows), bool)
    names = [name for name in given.schema.names if name in table.columns.names]
    held = table.columns.take(rows, names) if names else pa.table({"$": pa.nulls(len(rows))})
    for new, old in zip(given.columns, conformed(held, given.schema).columns, strict=True):
        if not new.equals(old):
            same &= _same_values(without_extension(new), without_extension(old))
    return same


def _same_values(new: pa.ChunkedArray, old: pa.ChunkedArray) -> Array:
    if pa.types.is_nested(new.type):  # Arrow cannot compare these row by row
        return np.array([a == b for a, b in zip(new.to_pylist(), old.to_pylist(), strict=True)], bool)
    same = pc.equal(new, old)
    if pa.types.is_floating(new.type):
        same = pc.or_(same, pc.and_(pc.is_nan(new), pc.is_nan(old)))
    return pc.coalesce(same, pc.and_(pc.is_null(new), pc.is_null(old))).to_numpy()


def _completed(table: IdTable, old_rows: Array, given: pa.Table | None, places: Array) -> pa.Table | None:
    """The given columns at these places, and the old rows' values for all other columns."""
    columns = {} if given is None else dict(zip(given.schema.names, _at(given, places).columns, strict=True))
    if others := [name for name in table.columns.names if name not in columns]:
        columns |= zip(others, table.columns.take(old_rows, others).columns, strict=True)
    return pa.table(columns) if columns else None


def combine(collection: Collection, differences: Sequence[Difference], sync: bool = False) -> Update:
    """The update that makes these differences. With `sync`, it also removes the items that were not given."""
    table = collection.ids
    pieces = [piece for difference in differences for piece in difference.fresh]
    unchanged = np.concatenate([NO_ROWS, *(difference.unchanged_rows for difference in differences)])
    old_rows = np.concatenate([NO_ROWS, *(piece.old_rows for piece in pieces)])
    encoded, entries = _joined(pieces)
    is_new = old_rows < 0
    by_key = any(difference.by_key for difference in differences)
    found = np.sort(np.concatenate([unchanged, old_rows[~is_new]]))
    _refuse_repeats(table, found, entries, is_new, by_key)
    if by_key:
        entries.ids[is_new] = table.fresh(int(is_new.sum()))
    dropped = table.live_rows() if sync else _namesakes(table, found, by_key)
    if len(unchanged):
        dropped = dropped[~np.isin(dropped, unchanged)]
    replaced = len(old_rows) - int(is_new.sum())
    report = UpdateReport(int(is_new.sum()), replaced, len(unchanged), len(dropped) - replaced)
    starts = accumulate((len(piece.old_rows) for piece in pieces), initial=0)
    originals = [
        (at + np.arange(len(p.originals)), p.originals) for at, p in zip(starts, pieces, strict=False)
    ]
    return Update(encoded, entries, dropped, report, originals)


def _joined(pieces: list[_Fresh]) -> tuple[Encoded, Entries]:
    if len(pieces) < 2:
        return pieces[0][:2] if pieces else (Encoded(None, None), Entries(np.empty(0, np.int64)))
    return Encoded.joined([piece.encoded for piece in pieces]), Entries.joined([p.entries for p in pieces])


def _refuse_repeats(table: IdTable, found: Array, entries: Entries, is_new: Array, by_key: bool) -> None:
    """`found` are the ascending rows that the known items stand for."""
    if len(repeated := found[1:][found[1:] == found[:-1]]):
        key = table.keys.take(repeated[:1])[0].as_py()
        raise RepeatedIdError(key if by_key and key else int(table.ids_of(repeated)[0]))
    if np.count_nonzero(is_new) > 1:
        names = entries.keys.filter(is_new) if by_key and entries.keys is not None else entries.ids[is_new]
        if (again := superseded(names)).any():
            raise RepeatedIdError(pa.array(names)[again.argmax()].as_py())


def _namesakes(table: IdTable, rows: Array, by_key: bool) -> Array:
    """These rows and the older ones with the same ids or keys, which `add` allows."""
    if not len(rows):
        return rows
    if by_key:
        return distinct(np.concatenate([rows, table.rows_with_keys(table.keys.take(rows))]))
    return table.all_rows(table.ids_of(rows))
