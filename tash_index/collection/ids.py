"""The one table that knows ids, duplicates, string keys and tombstones. Everything else knows only rows."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array, Growable, writable
from ..kernels import id_chains
from ..storage import Tree, array_field
from .keys import Keys

_ALL_LIVE = np.empty(0, bool)
_INT32, _INT64 = np.iinfo(np.int32), np.iinfo(np.int64)
_GREATEST_ID = _INT64.max


class _Chains(NamedTuple):
    heads: Array
    links: Array


class IdTable:
    """Costs nothing while every id equals its row, and 4 bytes a row while the ids fit int32."""

    def __init__(self) -> None:
        self.rows = 0  # removed ones included
        self.removed = 0
        self.next_id = 0
        self.keys = Keys()
        self._ids: Growable | None = None
        self._live: Growable | None = None
        self._chains: _Chains | None = None

    def fresh(self, count: int) -> Array:
        """Ids above any that the table has held."""
        if self.next_id + count > _GREATEST_ID:
            raise ValueError("no automatic id is left above the largest in use; call add_with_ids")
        return np.arange(self.next_id, self.next_id + count)

    def append(self, ids: Array, keys: Any = None) -> None:
        """Add rows for one or more int64 ids. `keys` is an Arrow array of strings."""
        least, greatest = (int(ids[0]),) * 2 if len(ids) == 1 else (int(ids.min()), int(ids.max()))
        follow_rows = least == self.rows and greatest - least == len(ids) - 1
        if self._ids is None and not (follow_rows and (len(ids) == 1 or (np.diff(ids) == 1).all())):
            self._ids = Growable(np.arange(self.rows, dtype=np.int32))
        if self._ids is not None:
            if self._ids.values.itemsize == 4 and not _INT32.min <= least <= greatest <= _INT32.max:
                self._ids = Growable(self._ids.values.astype(np.int64))
            self._ids.append(ids)
            if self._chains and len(self._ids) <= len(self._chains.links):
                id_chains.link(self._ids.values, self.rows, *self._chains)
            else:
                self._chains = None
        if self._live is not None:
            self._live.append(np.ones(len(ids), bool))
        if keys is not None:
            self.keys.append(self.rows, keys)
        self.rows, self.next_id = self.rows + len(ids), max(self.next_id, greatest + 1)

    def roll_back(self, rows: int, next_id: int) -> None:
        """Undo the latest `append`, finished or not."""
        self.rows, self.next_id, self._chains = rows, next_id, None
        for column in (self._ids, self._live, self.keys):
            if column is not None:
                column.truncate(rows)

    @property
    def live(self) -> Array:
        """A bool per row."""
        return np.ones(self.rows, bool) if self._live is None else self._live.values

    def prepare_removal(self) -> None:
        """Allocate now, so that `remove` cannot fail."""
        if self._live is None:
            self._live = Growable(self.live)

    def remove(self, rows: Array) -> None:
        self.live[rows] = False
        self.removed += len(rows)

    def live_rows(self) -> Array:
        return np.flatnonzero(self.live) if self.removed else np.arange(self.rows)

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
            return _distinct(self._find(_distinct(ids), every=True))
        if len(ids) == 1:
            return ids.copy() if self.newest_row(int(ids[0])) >= 0 else ids[:0]
        rows = self.newest_rows(ids)
        return _distinct(rows[rows >= 0])

    def _find(self, wanted: Array, every: bool) -> Array:
        assert self._ids is not None
        ids, live = self._ids.values, _ALL_LIVE if self._live is None else self._live.values
        chains = self._chains
        if chains is None:  # built on first use; readers that race each build their own
            size = 1 << len(ids).bit_length()
            chains = _Chains(np.full(size, -1, np.int32), np.empty(size, np.int32))
            id_chains.link(ids, 0, *chains)
            self._chains = chains
        size = len(wanted)
        while True:
            out = np.empty(size, np.int64)
            size = id_chains.find(ids, live, *chains, writable(wanted), every, out)
            if size <= len(out):
                return out[:size]

    def copy(self) -> Self:
        """Shares the ids and keys so far, which never change."""
        table = type(self)()
        table.rows, table.removed, table.next_id = self.rows, self.removed, self.next_id
        table.keys = self.keys.copy()
        table._ids = None if self._ids is None else Growable(self._ids.values)
        table._live = None if self._live is None else Growable(self._live.values.copy())
        return table

    def subset(self, rows: Array) -> Self:
        """A table of just these live rows, renumbered from 0."""
        table = type(self)()
        if len(rows):
            table.append(self.ids_of(rows), self.keys.take(rows) if self.keys else None)
        table.next_id = self.next_id
        return table

    def tree(self) -> Tree:
        tree = {
            "rows": self.rows,
            "next_id": self.next_id,
            "keys": self.keys.tree(self.live if self.removed else None),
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
        table.keys, greatest = Keys.restore(tree["keys"], table.rows), table.rows - 1
        if "ids" in tree:
            ids = array_field(
                tree, "ids", np.int32 if tree["ids"].dtype == np.int32 else np.int64, table.rows
            )
            table._ids, greatest = Growable(ids), int(ids.max(initial=-1))
        table.next_id = checks.integer(tree["next_id"], "the next id", greatest + 1, _INT64.max + 1)
        if "removed" in tree:
            removed = array_field(tree, "removed", np.int64, None)
            if not (np.append(-1, removed) < np.append(removed, table.rows)).all():
                raise ValueError("the removed rows are not distinct rows of the index")
            table.prepare_removal()
            table.remove(removed)
        return table


def _distinct(values: Array) -> Array:
    """As `np.unique`, which is many times slower on integers."""
    if len(values) < 2:
        return values
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]
