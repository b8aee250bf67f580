"""From a filter on columns to its rows, in time that follows the rows that match.

Each part of the filter becomes a match, which knows a bound on its size before it does any work. A narrow
conjunction takes the rows of its smallest part from the posting lists and tests the other parts on those
alone. A wide filter compares every row's code, which is quicker than gathering and sorting so many rows.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from ..base.arrays import Array
from ..collection.collection import NO_ROWS
from ..collection.columns import Columns
from ..collection.ids import IdTable, distinct
from ..collection.postings import Postings, Span, kind_of, spans_of
from .conditions import AllOf, Condition, Filter, Not, with_conditions
from .operands import RANGES, bound
from .selection import Selection

_NARROW = 32  # gathering and sorting a row costs about as much as comparing and counting this many codes
_COMPARED_CODES = 12  # for more, one look-up in a table is quicker than a comparison with each


class _Match(Protocol):
    """Some rows of one span, numbered from its start."""

    most: int  # a bound on their number

    def rows(self) -> Array:
        """Each once, in any order. The array may be shared."""

    def test(self, rows: Array | slice) -> Array:
        """A new array with a bool for each of these rows."""


class _Interval:
    """The rows whose codes lie from `low` up to, but without, `high`."""

    def __init__(self, postings: Postings, low: int, high: int) -> None:
        self.postings = postings
        self.low, self.high = (low, high) if low < high else (0, 0)
        last = len(postings.starts) - 1
        self._start = postings.starts.item(min(self.low, last))
        self.most = postings.starts.item(min(self.high, last)) - self._start

    def rows(self) -> Array:
        return self.postings.rows[self._start : self._start + self.most]

    def test(self, rows: Array | slice) -> Array:
        if isinstance(rows, slice):
            return self.postings.mask(self.low, self.high)[rows]
        codes = self.postings.codes.take(rows)
        return (codes >= self.low) & (codes < self.high)


class _Among:
    """The rows that have one of many distinct codes."""

    def __init__(self, postings: Postings, codes: Array) -> None:
        self._postings = postings
        self._codes = codes
        self._sizes = postings.starts[codes + 1] - postings.starts[codes]
        self.most = int(self._sizes.sum())

    def rows(self) -> Array:
        shifts = self._postings.starts[self._codes + 1] - self._sizes.cumsum()
        return self._postings.rows[np.arange(self.most) + np.repeat(shifts, self._sizes)]

    def test(self, rows: Array | slice) -> Array:
        accepted = np.zeros(len(self._postings.starts), bool)
        accepted[self._codes] = True
        return accepted.take(_at(self._postings.codes, rows))


class _Listed:
    """Given rows, ascending."""

    def __init__(self, rows: Array, size: int) -> None:
        self._rows = rows
        self._size = size
        self.most = len(rows)

    def rows(self) -> Array:
        return self._rows

    def test(self, rows: Array | slice) -> Array:
        mask = np.zeros(self._size, bool)
        mask[self._rows] = True
        return _at(mask, rows)


class _Other:
    def __init__(self, part: _Match, size: int) -> None:
        self._part = part
        self.most = size - part.most if isinstance(part, _Interval | _Among | _Listed) else size

    def rows(self) -> Array:
        return np.flatnonzero(self.test(slice(None)))

    def test(self, rows: Array | slice) -> Array:
        return ~self._part.test(rows)


class _Every:
    """Two or more parts."""

    def __init__(self, parts: Sequence[_Match]) -> None:
        self.parts = sorted(parts, key=lambda part: part.most)
        self.most = self.parts[0].most

    def rows(self) -> Array:
        rows = self.parts[0].rows()
        for part in self.parts[1:]:
            rows = rows.compress(part.test(rows))
        return rows

    def test(self, rows: Array | slice) -> Array:
        return reduce(operator.iand, (part.test(rows) for part in self.parts))


class _Known:
    """A match whose rows were found in another way."""

    def __init__(self, match: _Match, rows: Array) -> None:
        self._match = match
        self._rows = rows
        self.most = len(rows)

    def rows(self) -> Array:
        return self._rows

    def test(self, rows: Array | slice) -> Array:
        return self._match.test(rows)


class _Some:
    """Two or more parts."""

    def __init__(self, parts: Sequence[_Match]) -> None:
        self._parts = parts
        self.most = sum(part.most for part in parts)

    def rows(self) -> Array:
        return distinct(np.concatenate([part.rows() for part in self._parts]))

    def test(self, rows: Array | slice) -> Array:
        return reduce(operator.ior, (part.test(rows) for part in self._parts))


def _at(values: Array, rows: Array | slice) -> Array:
    return values[rows] if isinstance(rows, slice) else values.take(rows)  # `take` is quicker on int32


class _Matcher:
    """Makes the matches of one span, from conditions that are `bound`."""

    def __init__(self, columns: Columns, span: Span) -> None:
        self._columns = columns
        self._span = span

    @property
    def _nothing(self) -> _Match:
        return _Listed(NO_ROWS, len(self._span))

    def match(self, where: Filter) -> _Match:
        if isinstance(where, Condition):
            return self._condition(where)
        if isinstance(where, Not):
            return _Other(self.match(where.part), len(self._span))
        parts = [self.match(part) for part in where.parts]
        return self._every(parts) if isinstance(where, AllOf) else self._some(parts)

    def _every(self, parts: list[_Match]) -> _Match:
        """Intervals of one field become one, since two wide bounds often leave a narrow range."""
        intervals: dict[Postings, _Interval] = {}
        others = []
        for part in (inner for p in parts for inner in (p.parts if isinstance(p, _Every) else [p])):
            if not isinstance(part, _Interval):
                others.append(part)
            elif (known := intervals.setdefault(part.postings, part)) is not part:
                low, high = max(known.low, part.low), min(known.high, part.high)
                intervals[part.postings] = _Interval(part.postings, low, high)
        joined = [*self._paired(list(intervals.values())), *others]
        if len(joined) > 1:
            return _Every(joined)
        return joined[0] if joined else _Other(self._nothing, len(self._span))

    def _paired(self, intervals: list[_Interval]) -> list[_Match]:
        """One value and a range of another field, such as a tenant's last week, become their rows."""
        matches: list[_Match] = list(intervals)
        if len(intervals) > 1:
            outer, inner, *rest = sorted(intervals, key=lambda part: (part.high - part.low != 1, part.most))
            is_one_value = outer.high - outer.low == 1 and outer.most > 0
            if is_one_value and (pair := self._span.pair(outer.postings, inner.postings)):
                rows = pair.rows(outer.low, inner.low, inner.high)
                matches = [_Known(_Every([outer, inner]), rows), *rest]
        return matches

    def _some(self, parts: Iterable[_Match]) -> _Match:
        filled = [part for part in parts if part.most]
        if len(filled) > 1:
            return _Some(filled)
        return filled[0] if filled else self._nothing

    def _condition(self, condition: Condition) -> _Match:
        name, value = condition.operator, condition.value
        if name == "has":
            items, owners = self._span.items(self._columns, condition.field)
            holders = owners.take(_Interval(items, *items.codes_of(value)).rows())
            return _Listed(distinct(holders), len(self._span))
        postings = self._span.postings(self._columns, condition.field)
        if name in ("in", "empty"):
            return self._equal(postings, value if name == "in" else (None, "", ()))
        if name in RANGES:
            return self._range(postings, name, value)
        return self._text(postings, value, any_case=name == "text_any_case")

    def _equal(self, postings: Postings, values: Sequence[Any]) -> _Match:
        if len(values) <= _COMPARED_CODES:
            return self._some(_Interval(postings, *postings.codes_of(value)) for value in values)
        codes = {code for value in values for code in range(*postings.codes_of(value))}
        return _Among(postings, np.fromiter(codes, np.int64))

    def _range(self, postings: Postings, name: str, limit: Any) -> _Match:
        if (ordered := postings.ordered.get(kind_of(limit) or "")) is None:
            return self._nothing
        cut = ordered.cut(limit, above=name in ("gt", "lte"))
        if name in ("gt", "gte"):
            return _Interval(postings, cut, ordered.stop)
        return _Interval(postings, ordered.first, cut)

    def _text(self, postings: Postings, part: str, any_case: bool) -> _Match:
        if (ordered := postings.ordered.get("text")) is None:
            return self._nothing
        texts: Iterable[str] = ordered.values
        if any_case:
            texts = map(str.casefold, texts)
            part = part.casefold()
        found = np.fromiter(map(operator.contains, texts, repeat(part)), bool)
        return _Among(postings, ordered.first + np.flatnonzero(found))


def matching(where: Filter, table: IdTable) -> Selection:
    """The live rows that pass the filter."""
    columns = table.columns
    if not table.rows and not columns:  # the columns are yet to come
        return Selection(NO_ROWS)
    spans = spans_of(columns, table.rows)
    where = with_conditions(where, lambda condition: bound(condition, columns, spans))
    matches = [_Matcher(columns, span).match(where) for span in spans]
    if _NARROW * sum([match.most for match in matches]) > table.rows:
        masks = [match.test(slice(None)) for match in matches]
        mask = masks[0] if len(masks) == 1 else np.concatenate(masks)
        if table.removed:
            mask &= table.live
        return Selection(mask=mask)
    parts = list(map(_ascending_rows, matches, spans))
    rows = parts[0] if len(parts) == 1 else np.concatenate([NO_ROWS, *parts])
    return Selection(rows.compress(table.live.take(rows)) if table.removed else rows)


def _ascending_rows(match: _Match, span: Span) -> Array:
    """int64, numbered as in the whole table."""
    rows = match.rows().copy()
    rows.sort()  # before widening, since narrow integers sort quicker
    rows = rows.astype(np.int64, copy=False)
    return rows + span.first if span.first else rows
