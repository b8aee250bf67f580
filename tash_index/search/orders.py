"""The orders of the posting lists that ranges have lately used. A range is one run of such an order."""

from functools import cached_property
from typing import Any

import numpy as np

from ..base.arrays import Array, address_of
from ..collection.ids import IdTable

_MOST_ORDERS = 4  # each may come to hold a copy of the codes
_MOST_ROWS = 1 << 22  # copying more would hold up one search for over half a second


class LiveOrder:
    """A `protocol.Order`."""

    def __init__(self, rows: Array, table: IdTable) -> None:
        """`rows` is int32, and has removed rows too."""
        self.unpaid = len(rows)
        self.prepared: Any = None
        self._rows = rows
        self._table = table

    @cached_property
    def _removed_places(self) -> Array:
        return np.flatnonzero(~self._table.live[self._rows])

    @property
    def members(self) -> Array:
        return np.delete(self._rows, self._removed_places) if self._table.removed else self._rows

    def start_of(self, run: Array) -> int:
        start = (address_of(run) - address_of(self._rows)) // run.itemsize
        return start - int(self._removed_places.searchsorted(start)) if self._table.removed else start


class Orders:
    """Valid until the collection changes. Threads that race repeat some work."""

    def __init__(self, table: IdTable) -> None:
        self._table = table
        self._recent: dict[int, LiveOrder] = {}  # the latest last

    def run(self, rows: Array) -> tuple[LiveOrder, Array] | None:
        """As `Rows.run`, for a slice of a posting list of all the rows."""
        whole: Any = rows.base
        if len(whole) > _MOST_ROWS:
            return None
        order = self._recent.pop(id(whole), None) or LiveOrder(whole, self._table)
        self._recent = dict([*self._recent.items(), (id(whole), order)][-_MOST_ORDERS:])
        return order, rows
