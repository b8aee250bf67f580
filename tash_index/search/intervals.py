"""A short cut for the commonest filters, whose rows lie together in a posting list.

Those are a dict with one value or one range of a typed column, or with one value and then a value or a range
of a second column. `matching.py` finds the same rows, but reading a filter there takes longer than searching
a few hundred rows does.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable
from datetime import date
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..collection.collection import Collection
from ..collection.fields import field_of
from ..collection.ids import IdTable
from ..collection.postings import Ordered, Span, hashable, kind_of, kind_of_type, spans_of
from ..stores.protocol import ROWS_SEARCHED_WHOLE
from .operands import converted
from .orders import LiveOrder, Orders
from .selection import Selection

_SCALARS = (int, float, str, date, np.number)
_CUTS = {  # how each operator finds its limit among the values, and whether that is a lower one
    "$gte": (bisect_left, True),
    "$gt": (bisect_right, True),
    "$lt": (bisect_left, False),
    "$lte": (bisect_right, False),
}
_MOST_LISTED_SHARE = 8  # with more than one row in so many, a mask is quicker to make and to use
_MOST_KNOWN = 1 << 16  # values of a column, at about 200 bytes each
_NO_MEMBERS = np.empty(0, np.int32)
_NO_VALUES = Ordered(1, ())


class _Column:
    """A field's postings in one span. Code i + 1 stands for `values[i]`."""

    __slots__ = ("field", "known", "ordered", "postings", "python_type", "rows", "starts", "values")

    def __init__(self, table: IdTable, span: Span, name: Hashable) -> None:
        """`values` is None if the field does not suit."""
        self.field = field = field_of(table.columns, name)
        self.python_type = field.python_type
        self.values: Any = None
        self.known: dict[Any, Array] = {}  # the members of single values that were asked for, such as tenants
        if field.type is not None and (kind := kind_of_type(field.type)):
            self.postings = span.postings(table.columns, name)
            self.ordered = self.postings.ordered.get(kind, _NO_VALUES)
            self.values = self.ordered.values
            self.starts = self.postings.starts.data  # a memoryview is indexed quicker
            self.rows = self.postings.rows

    def _operand(self, value: Any) -> Any:
        """None for one that has no place among the values."""
        if self.python_type is int and isinstance(value, np.integer):
            return int(value)
        if not isinstance(value, _SCALARS):
            return None
        value = converted(self.field, self.field.type, hashable(value))
        return self.ordered.comparable(value) if kind_of(value) else None

    def members(self, low: int, high: int) -> Array:
        return self.rows[self.starts[low] : self.starts[high]]

    def codes(self, test: Any) -> tuple[int, int] | None:
        """From the first code that passes up to, but without, the last."""
        values = self.values
        if values is None:
            return None
        if type(test) is not dict:
            if type(test) is not self.python_type and (test := self._operand(test)) is None:
                return None
            low = high = bisect_left(values, test)
            while high < len(values) and values[high] == test:  # 0.0 and -0.0 may have a code each
                high += 1
            return low + 1, high + 1
        low = 0
        high = len(values)
        for operator, limit in test.items():
            if (cut := _CUTS.get(operator)) is None:
                return None
            if type(limit) is not self.python_type and (limit := self._operand(limit)) is None:
                return None
            bisect, is_lower = cut
            if is_lower:
                low = bisect(values, limit, low, high)
            else:
                high = bisect(values, limit, low, high)
        return (low + 1, high + 1) if test else None


class _SpanIntervals(dict[Hashable, _Column]):
    def __init__(self, table: IdTable, span: Span) -> None:
        self._table = table
        self.span = span

    def __missing__(self, name: Hashable) -> _Column:
        column = _Column(self._table, self.span, name)
        if column.field.type is not None:  # unknown names must not pile up
            self[name] = column
        return column

    def members(self, filter: dict[Any, Any]) -> Array | None:
        """int32, numbered from the span's start."""
        if len(filter) == 1:
            ((name, test),) = filter.items()
            column = self[name]
            is_value = type(test) is column.python_type
            if is_value and (members := column.known.get(test)) is not None:
                return members
            if (codes := column.codes(test)) is None:
                return None
            members = column.members(*codes)
            if is_value and len(members) and len(column.known) < _MOST_KNOWN:
                column.known[test] = members
            return members
        if len(filter) != 2:
            return None
        (name, test), (inner_name, inner_test) = filter.items()
        if type(test) is dict:
            (inner_name, inner_test), (name, test) = filter.items()
        outer = self[name]
        inner = self[inner_name]
        if type(test) is dict or not (codes := outer.codes(test)) or not (inside := inner.codes(inner_test)):
            return None
        if codes[0] == codes[1]:
            return _NO_MEMBERS
        if codes[1] - codes[0] > 1 or (pair := self.span.pair(outer.postings, inner.postings)) is None:
            return None
        return pair.rows(codes[0], *inside)


class Intervals:
    """Valid until the collection changes."""

    def __init__(self, table: IdTable) -> None:
        self._table = table
        self._spans = [_SpanIntervals(table, span) for span in spans_of(table.columns, table.rows)]
        self._is_whole = len(self._spans) == 1 and not table.removed
        self._orders = Orders(table)

    def members(self, filter: dict[Any, Any], most: int) -> Array | None:
        """The live rows that pass, as int32 in no order. None for another filter, or over `most` rows."""
        if self._is_whole:
            members = self._spans[0].members(filter)
            return None if members is None or len(members) > most else members
        parts = []
        for intervals in self._spans:
            if (part := intervals.members(filter)) is None or (most := most - len(part)) < 0:
                return None
            parts.append(part + intervals.span.first if intervals.span.first else part)
        if not parts:
            return None
        members = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return members.compress(self._table.live.take(members)) if self._table.removed else members

    def selection(self, filter: dict[Any, Any]) -> Selection | None:
        most = max(self._table.rows // _MOST_LISTED_SHARE, ROWS_SEARCHED_WHOLE)
        if (members := self.members(filter, most)) is not None:
            return Selection(members=members, run=self._run(filter, members))
        if not self._is_whole or len(filter) != 1:
            return None
        ((name, test),) = filter.items()
        column = self._spans[0][name]
        if (codes := column.codes(test)) is None:
            return None
        return Selection(members=column.members(*codes), mask=column.postings.mask(*codes))

    def _run(self, filter: dict[Any, Any], members: Array) -> tuple[LiveOrder, Array] | None:
        """Single values come again, and are better prepared one by one."""
        is_range = dict in map(type, filter.values())
        if not is_range or len(members) <= ROWS_SEARCHED_WHOLE or len(self._spans) > 1:
            return None
        with_removed = members if self._is_whole else self._spans[0].members(filter)
        return None if with_removed is None else self._orders.run(with_removed)


def intervals_of(collection: Collection) -> Intervals:
    if (intervals := collection.filters.get(Intervals)) is None:
        intervals = collection.filters[Intervals] = Intervals(collection.ids)
    return intervals
