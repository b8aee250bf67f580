"""The one table of what users know of each row: its id, key and columns, and whether it was removed.

Everything else knows only rows.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base import checks
from ..base.arrays import Array, Growable, writable
from ..kernels import id_chains
from ..storage import Tree, array_field
from .chains import Chains
from .columns import Columns
from .keys import Keys, may_be_ids

_ALL_LIVE = np.empty(0, bool)
_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)
_GREATEST_ID = _INT64.max
_PRINTED_ID = r"^(0|-?[1-9][0-9]{0,18})$"


class Entries(NamedTuple):
    """What the table holds for some rows."""

    ids: Array  # int64 (n,)
    keys: pa.Array | None = None
    columns: pa.Table | None = None

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        """One or more parts end to end. They all have keys or none has, and they have the same columns."""
        ids, keys, columns = zip(*parts, strict=True)
        return cls(
            np.concatenate(ids),
            None if keys[0] is None else pa.concat_arrays(keys),
            None if columns[0] is None else pa.concat_tables(columns),
        )


class IdTable:
    """Ids cost nothing while each equals its row, and 4 bytes a row while they fit int32."""

    def __init__(self) -> None:
        self.rows = 0  # removed ones included
        self.removed = 0
        self.next_id = 0
        self.keys = Keys()
        self.columns = Columns()
        self._ids: Growable | None = None
        self._live: Growable | None = None
        self._chains = Chains(id_chains)
        self._live_range: tuple[int, int] | None = None

    def fresh(self, count: int) -> Array:
        """Ids above any that the table has held."""
        if self.next_id + count > _GREATEST_ID:
            raise ValueError("no automatic id is left above the largest in use; call add_with_ids")
        return np.arange(self.next_id, self.next_id + count)

    def append(self, ids: Array, keys: pa.Array | None = None, columns: pa.Table | None = None) -> None:
        """Add rows for one or more int64 ids, with checked keys and columns."""
        self.columns = self.columns.appended(self.rows, len(ids), columns)
        self._live_range = None
        least, greatest = (int(ids[0]),) * 2 if len(ids) == 1 else (int(ids.min()), int(ids.max()))
        follow_rows = least == self.rows and greatest - least == len(ids) - 1
        if self._ids is None and not (follow_rows and (len(ids) == 1 or (np.diff(ids) == 1).all())):
            self._ids = Growable(np.arange(self.rows, dtype=np.int32))
        if self._ids is not None:
            if self._ids.values.itemsize == 4 and not _INT32.min <= least <= greatest <= _INT32.max:
                self._ids = Growable(self._ids.values.astype(np.int64))
            self._ids.append(ids)
            self._chains.extend((self._ids.values,), self.rows, len(self._ids))
        if self._live is not None:
            self._live.append(np.ones(len(ids), bool))
        if keys is not None:
            self.keys.append(self.rows, keys)
        self.rows += len(ids)
        self.next_id = max(self.next_id, greatest + 1)

    def roll_back(self, rows: int, next_id: int, columns: Columns) -> None:
        """Undo the latest `append`, finished or not, given these fields as they were before it."""
        self.rows = rows
        self.next_id = next_id
        self.columns = columns
        self._chains.forget()
        for grown in (self._ids, self._live, self.keys):
            if grown is not None:
                grown.truncate(rows)

    @property
    def live(self) -> Array:
        """A bool per row."""
        return np.ones(self.rows, bool) if self._live is None else self._live.values

    def are_live(self, rows: Array) -> Array:
        return self.live[rows] if self.removed else np.ones(len(rows), bool)

    def prepare_removal(self) -> None:
        """Allocate now, so that `remove` cannot fail."""
        if self._live is None:
            self._live = Growable(self.live)

    def remove(self, rows: Array) -> None:
        self.live[rows] = False
        self.removed += len(rows)
        self._live_range = None

    def live_rows(self) -> Array:
        return np.flatnonzero(self.live) if self.removed else np.arange(self.rows)

    @property
    def live_range(self) -> tuple[int, int]:
        """The least and the greatest live id, or 0 and -1 if there are none."""
        if self._live_range is None:
            ids = self.ids_of(self.live_rows())
            self._live_range = (int(ids.min()), int(ids.max())) if len(ids) else (0, -1)
        return self._live_range

    @property
    def explicit(self) -> Array | None:
        """The int32 or int64 id of each row, unless every id equals its row."""
        return None if self._ids is None else self._ids.values

    def ids_of(self, rows: Array) -> Array:
        """int64 ids, in the shape of `rows`. Row -1 gives -1."""
        if self._ids is None or not self.rows:
            return rows
        return np.where(rows < 0, rows, self._ids.values[rows])

    def newest_rows(self, ids: Array) -> Array:
        """For each of the int64 (n,) ids, the live row last added under it, or -1."""
        if self._ids is not None:
            return self._find(ids, every=False)
        known = (ids >= 0) & (ids < self.rows)
        if self.removed:
            known[known] = self.live[ids[known]]
        return np.where(known, ids, -1)

    def newest_row(self, id: int) -> int:
        """As `newest_rows`, for one id."""
        if self._ids is not None:
            return int(self._find(np.array([id]), every=False)[0])
        return id if 0 <= id < self.rows and (not self.removed or self.live[id]) else -1

    def all_rows(self, ids: Array) -> Array:
        """Every live row that has one of the int64 (n,) ids, ascending."""
        if self._ids is not None:
            return distinct(self._find(distinct(ids), every=True))
        if len(ids) == 1:
            return ids.copy() if self.newest_row(int(ids[0])) >= 0 else ids[:0]
        rows = self.newest_rows(ids)
        return distinct(rows[rows >= 0])

    def _find(self, wanted: Array, every: bool) -> Array:
        assert self._ids is not None
        held = (self._ids.values,)
        return self._chains.find(
            held, self.rows, self._live_for_kernel, (writable(wanted),), len(wanted), every
        )

    @property
    def _live_for_kernel(self) -> Array:
        return _ALL_LIVE if self._live is None else self._live.values

    def newest_rows_with_keys(self, keys: pa.Array) -> Array:
        """For each checked key, the live row last added under it, or -1."""
        return self.keys.find(keys, self._live_for_kernel, every=False)

    def rows_with_keys(self, keys: pa.Array) -> Array:
        """The live rows of the first checked key, oldest first, then those of the second, and so on."""
        return self.keys.find(keys[::-1], self._live_for_kernel, every=True)[::-1]

    def newest_rows_named(self, names: pa.Array) -> Array:
        """As `newest_rows_with_keys`, but an item without a key goes by its id, written in decimal."""
        rows = self.newest_rows_with_keys(names)
        unknown = np.flatnonzero((rows < 0) & may_be_ids(names))
        if not len(unknown):
            return rows
        unknown = unknown[np.asarray(pc.match_substring_regex(names.take(unknown), _PRINTED_ID))]
        numbers = names.take(unknown).cast(pa.decimal128(19))
        fits = np.asarray(pc.less_equal(pc.abs(numbers), _GREATEST_ID))
        found = self.newest_rows(np.array(numbers.filter(fits).cast(pa.int64())))
        rows[unknown[fits]] = np.where(np.asarray(self.keys.take(found, None).is_null()), found, -1)
        return rows

    def entries(self, rows: Array) -> Entries:
        """A copy of what is held for these live rows."""
        keys = self.keys.take(rows) if self.keys else None
        return Entries(self.ids_of(rows), keys, self.columns.take(rows) if self.columns else None)

    def copy(self) -> Self:
        """Shares the ids, keys and columns so far, which never change."""
        table = type(self)()
        table.rows = self.rows
        table.removed = self.removed
        table.next_id = self.next_id
        table.keys = self.keys.copy()
        table.columns = self.columns
        table._ids = None if self._ids is None else Growable(self._ids.values)
        table._live = None if self._live is None else Growable(self._live.values.copy())
        return table

    def subset(self, rows: Array) -> Self:
        """A table of just these ascending live rows, renumbered from 0."""
        if len(rows) == self.rows:
            return self.copy()
        table = type(self)()
        table.columns = Columns(self.columns.schema)
        if len(rows):
            table.append(*self.entries(rows))
        table.next_id = self.next_id
        return table

    def tree(self) -> Tree:
        live = self.live if self.removed else None
        tree = {
            "rows": self.rows,
            "next_id": self.next_id,
            "keys": self.keys.tree(live),
            "columns": self.columns.tree(live),
        }
        if self._ids is not None:
            tree["ids"] = self._ids.values
        if self.removed:
            tree["removed"] = np.flatnonzero(~self.live)
        return tree

    @classmethod
    def restore(cls, tree: Tree, most_rows: int) -> Self:
        table = cls()
        table.rows = checks.integer(tree["rows"], "the number of rows", 0, most_rows)
        table.keys = Keys.restore(tree["keys"], table.rows)
        table.columns = Columns.restore(tree.get("columns", {}), table.rows)  # version 1 has none
        greatest = table.rows - 1
        if "ids" in tree:
            ids = array_field(
                tree, "ids", np.int32 if tree["ids"].dtype == np.int32 else np.int64, table.rows
            )
            table._ids = Growable(ids)
            greatest = int(ids.max(initial=-1))
        table.next_id = checks.integer(tree["next_id"], "the next id", greatest + 1, _INT64.max + 1)
        if "removed" in tree:
            removed = array_field(tree, "removed", np.int64, None)
            if not (np.append(-1, removed) < np.append(removed, table.rows)).all():
                raise ValueError("the removed rows are not distinct rows of the index")
            table.prepare_removal()
            table.remove(removed)
        return table


def superseded(names: Array | pa.Array) -> Array:
    """A bool for each of these int64 ids or checked keys: whether it comes again later."""
    places = np.arange(len(names))
    if len(names) < 2:
        return np.zeros(len(names), bool)
    table = IdTable()
    if isinstance(names, np.ndarray):
        table.append(names)
        return table.newest_rows(names) != places
    table.append(places, names)
    return table.newest_rows_with_keys(names) != places


def distinct(values: Array) -> Array:
    """As `np.unique`, which is many times slower on integers."""
    if len(values) < 2:
        return values
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]
