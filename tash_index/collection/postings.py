"""An inverted index of each field that a filter has named: a posting list of rows for each distinct value.

Distinct values get codes in sorted order, so a range of values is a range of codes, whose rows lie together.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base.arrays import Array
from ..kernels.filtering import fill_mask, mask_between
from .columns import Columns
from .fields import Values, field_of

_LISTED_VALUES = 1 << 16  # up to this many distinct values are kept as Python objects, which bisect faster
_BANDS = 255  # so that a band's number, and the one after the last, fit a byte
_MOST_PAIRS = 16  # each takes up to 8 bytes a row
_SPAN_GROWTH = 8  # a filter pays for each span, and an append for indexing its span again

_EPOCHS = {"local time": datetime(1970, 1, 1), "time": datetime(1970, 1, 1, tzinfo=UTC)}
_MICROSECOND = timedelta(microseconds=1)


def hashable(value: Any) -> Any:
    """Lists and tuples become tuples, sets and dicts frozensets, and NumPy's values Python's."""
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    if isinstance(value, dict):
        return frozenset((key, hashable(item)) for key, item in value.items())
    if isinstance(value, np.datetime64) and isinstance(value.item(), int):  # finer than Python's datetime
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.generic | np.ndarray):
        return hashable(value.tolist())
    if isinstance(value, pa.Scalar):
        return hashable(value.as_py())
    return frozenset(value) if isinstance(value, set) else value


def kind_of(value: Any) -> str | None:
    """Values of one kind can be ordered among themselves. NaN has no kind."""
    if type(value) is int:  # the usual case, and the quickest test
        return "number"
    if isinstance(value, str):
        return "text"
    if isinstance(value, int | float | Decimal):
        return "number" if value == value else None
    if isinstance(value, datetime):
        return "local time" if value.utcoffset() is None else "time"
    return "date" if isinstance(value, date) else None


def kind_of_type(kind: pa.DataType) -> str | None:
    """`kind_of` the values of a stored Arrow type."""
    types = pa.types
    if types.is_large_string(kind):
        return "text"
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return "number"
    if types.is_timestamp(kind):
        return "local time" if kind.tz is None else "time"
    return "date" if types.is_date(kind) else None


class _PythonValues:
    """An Arrow array as a sequence of Python's values, made as they are needed."""

    def __init__(self, values: pa.Array) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, place: int) -> Any:
        return self._values[place].as_py()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values.to_pylist())


class Ordered(NamedTuple):
    """The distinct values of one kind, ascending, whose codes count up from `first`."""

    first: int
    values: Any  # a sequence
    epoch: datetime | None = None  # if given, `values` are microseconds since then

    @classmethod
    def of(cls, distinct: pa.Array, kind: str) -> Self:
        """In the form that bisects quickest for its memory."""
        if kind in _EPOCHS:
            return cls(1, distinct.cast(pa.int64()).to_numpy().data, _EPOCHS[kind])
        if len(distinct) <= _LISTED_VALUES:
            return cls(1, distinct.to_pylist())
        is_plain = pa.types.is_integer(distinct.type) or pa.types.is_floating(distinct.type)
        return cls(1, distinct.to_numpy().data if is_plain else _PythonValues(distinct))

    def comparable(self, value: Any) -> Any:
        """A value of this kind, in the form of `values`."""
        return value if self.epoch is None else (value - self.epoch) // _MICROSECOND

    def cut(self, value: Any, above: bool) -> int:
        """The first code whose value is `above` this one, or else the first that is not below it."""
        bisect = bisect_right if above else bisect_left
        return self.first + bisect(self.values, self.comparable(value))

    @property
    def stop(self) -> int:
        return self.first + len(self.values)


class Postings:
    """`codes` has the code of each row's value. `unordered` has those of the values without a kind."""

    def __init__(self, values: Values) -> None:
        self.ordered: dict[str, Ordered] = {}
        self.unordered: dict[Hashable, int] = {None: 0}
        if not isinstance(values, list) and (kind := kind_of_type(values.type)):
            codes = self._encode_arrow(values, kind)
        elif not isinstance(values, list) and values.null_count == len(values):
            codes = np.zeros(len(values), np.int32)
        else:
            codes = self._encode_python(values if isinstance(values, list) else values.to_pylist())
        counts = np.bincount(codes, minlength=1)
        self.starts = np.append(0, counts.cumsum())  # where each code's rows begin in `rows`
        self.codes = codes.astype(np.min_scalar_type(len(counts)))  # narrow codes compare many at a time

    def _encode_arrow(self, column: pa.ChunkedArray, kind: str) -> Array:
        if pa.types.is_timestamp(column.type):  # as fine as the datetimes in filters
            column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        distinct = pc.unique(column).drop_null().sort()
        codes = pc.index_in(column, distinct).fill_null(-1).to_numpy() + 1
        if pa.types.is_floating(column.type):  # NaN sorts last
            distinct = distinct.filter(pc.invert(pc.is_nan(distinct)))
        if len(distinct):
            self.ordered[kind] = Ordered.of(distinct, kind)
        return codes

    def _encode_python(self, values: Iterable[Any]) -> Array:
        keys = list(map(hashable, values))
        by_kind: dict[str, list[Any]] = defaultdict(list)
        for key in dict.fromkeys(keys):
            if kind := kind_of(key):
                by_kind[kind].append(key)
            else:
                self.unordered.setdefault(key, len(self.unordered))
        codes = dict(self.unordered)
        for kind, distinct in by_kind.items():
            distinct.sort()
            self.ordered[kind] = Ordered(len(codes), distinct)
            codes.update(zip(distinct, range(len(codes), len(codes) + len(distinct)), strict=True))
        return np.fromiter(map(codes.__getitem__, keys), np.int32, len(keys))

    @cached_property
    def rows(self) -> Array:
        """int32: all the posting lists end to end, in the order of their codes."""
        return np.argsort(self.codes, kind="stable").astype(np.int32)

    @cached_property
    def _bands(self) -> tuple[Array, list[int]]:
        """uint8 for each row: which of 255 runs of `rows` it lies in; and where those runs start and end."""
        bounds = np.arange(_BANDS + 1) * len(self.codes) // _BANDS
        bands = np.empty(len(self.codes), np.uint8)
        bands[self.rows] = np.repeat(np.arange(_BANDS, dtype=np.uint8), np.diff(bounds))
        return bands, bounds.tolist()

    def mask(self, low: int, high: int) -> Array:
        """A new bool for each row: whether its code lies from `low` up to, but without, `high`."""
        if high <= low + 1:
            return self.codes == low if high > low else np.zeros(len(self.codes), bool)
        mask = np.empty(len(self.codes), bool)
        last = len(self.starts) - 1
        if self.codes.itemsize == 1:
            mask_between.compiled()(self.codes, low, max(min(high, last), low), mask.view(np.uint8))
            return mask
        # Compare one byte of each row, and take the rows at the two ends from the posting lists.
        bands, bounds = self._bands
        start = self.starts.item(min(low, last))
        stop = self.starts.item(min(high, last))
        first = bisect_left(bounds, start)
        after = max(bisect_right(bounds, stop) - 1, first)
        mask_between.compiled()(bands, first, after, mask.view(np.uint8))
        for end in (self.rows[start : min(bounds[first], stop)], self.rows[bounds[after] : stop]):
            fill_mask.compiled()(end, mask.view(np.uint8))
        return mask

    def codes_of(self, value: Hashable) -> tuple[int, int]:
        """The range of the codes that equal the value; 0.0 and -0.0 may have one each."""
        if (ordered := self.ordered.get(kind_of(value) or "")) is not None:
            return ordered.cut(value, False), ordered.cut(value, True)
        code = self.unordered.get(value)
        return (0, 0) if code is None else (code, code + 1)


class ItemPostings(NamedTuple):
    """The items of the values that are lists."""

    items: Postings
    owners: Array  # the row of each item

    @classmethod
    def of(cls, values: Values) -> "ItemPostings":
        lists: list[Any] = []
        if isinstance(values, list):
            lists = [held if isinstance(held, list | tuple | set | frozenset) else () for held in values]
        elif pa.types.is_large_list(values.type):
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            return cls(Postings(pc.list_flatten(values)), np.repeat(np.arange(len(values)), lengths))
        owners = np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), np.int64))
        return cls(Postings(list(chain.from_iterable(lists))), owners)


class PairPostings:
    """The rows in the order of one field's codes and then another's, as in a database's composite index."""

    def __init__(self, outer: Postings, inner: Postings) -> None:
        self._starts = outer.starts.data
        self._rows = inner.rows[np.argsort(outer.codes[inner.rows], kind="stable")]
        self._inner_codes = inner.codes[self._rows].data  # a memoryview bisects quicker than NumPy searches

    def rows(self, code: int, low: int, high: int) -> Array:
        """int32: the rows with this outer code, and an inner one from `low` up to, but without, `high`."""
        stop = self._starts[code + 1]
        start = bisect_left(self._inner_codes, low, self._starts[code], stop)
        return self._rows[start : bisect_left(self._inner_codes, high, start, stop)]


class Span:
    """Consecutive rows, and the postings of them that filters have needed."""

    def __init__(self, first: int, stop: int) -> None:
        self.first = first
        self.stop = stop
        self._postings: dict[Hashable, Postings] = {}
        self._items: dict[Hashable, ItemPostings] = {}
        self._pairs: dict[tuple[Postings, Postings], PairPostings] = {}

    def __len__(self) -> int:
        return self.stop - self.first

    def _values(self, columns: Columns, name: Hashable) -> Values:
        field = field_of(columns, name)
        if not field.columns:
            return pa.chunked_array([pa.nulls(len(self))])
        return field.values(columns.table()[self.first : self.stop])

    def postings(self, columns: Columns, name: Hashable) -> Postings:
        if name not in self._postings:
            self._postings[name] = Postings(self._values(columns, name))
        return self._postings[name]

    def items(self, columns: Columns, name: Hashable) -> ItemPostings:
        if name not in self._items:
            self._items[name] = ItemPostings.of(self._values(columns, name))
        return self._items[name]

    def pair(self, outer: Postings, inner: Postings) -> PairPostings | None:
        """None if too many other fields have been paired."""
        fields = outer, inner
        if fields not in self._pairs and len(self._pairs) < _MOST_PAIRS:
            self._pairs[fields] = PairPostings(outer, inner)
        return self._pairs.get(fields)


def spans_of(columns: Columns, rows: int) -> tuple[Span, ...]:
    """Spans that cover the rows, each much shorter than the one before, so an append indexes few again."""
    if not columns:
        return (Span(0, rows),)
    spans = columns.spans
    first = spans[-1].stop if spans else 0
    if first < rows:
        while spans and len(spans[-1]) <= _SPAN_GROWTH * (rows - first):
            first = spans[-1].first
            spans = spans[:-1]
        spans = columns.spans = (*spans, Span(first, rows))
    return spans
