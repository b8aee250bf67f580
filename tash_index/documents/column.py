"""One metadata field, dictionary-encoded, so that a condition is decided per distinct value."""

import operator
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable
from datetime import date, datetime
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np

from ..base.arrays import Array, Growable
from .filters import Condition


def _hashable(value: Any) -> Hashable:
    """Lists and tuples become tuples, and sets frozensets."""
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, np.generic):
        return value.item()
    return frozenset(value) if isinstance(value, set) else value


def _ordered_kind(value: Any) -> str | None:
    """Values of one kind can be ordered among themselves. NaN has no kind."""
    if isinstance(value, str):
        return "text"
    if isinstance(value, int | float | Decimal):
        return "number" if value == value else None
    if isinstance(value, datetime):
        return "local time" if value.utcoffset() is None else "time"
    return "date" if isinstance(value, date) else None


class _Ordered:
    """The distinct values of one kind with their codes, sorted when a range first needs it."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.codes = np.empty(0, np.int64)
        self.waiting: dict[Any, int] = {}

    def settle(self) -> "_Ordered":
        if self.waiting:
            fresh = sorted(self.waiting)
            places = [bisect_left(self.values, value) for value in fresh]
            codes = np.insert(self.codes, places, [self.waiting[value] for value in fresh])
            self.values, self.codes, self.waiting = sorted(self.values + fresh), codes, {}
        return self


class Column:
    def __init__(self) -> None:
        self._rows = Growable(np.empty(0, np.int32))  # each row's code
        self._codes: dict[Hashable, int] = {}
        self._ordered: dict[str, _Ordered] = defaultdict(_Ordered)
        self._holders: dict[Hashable, list[int]] = defaultdict(list)  # from an item to the lists with it

    def __len__(self) -> int:
        return len(self._rows)

    def extend(self, values: Iterable[Any]) -> None:
        self._rows.append(np.fromiter(map(self._code, values), np.int32))

    def _code(self, value: Any) -> int:
        key = _hashable(value)
        if (code := self._codes.get(key)) is None:
            code = len(self._codes)
            if kind := _ordered_kind(key):
                self._ordered[kind].waiting[key] = code
            elif isinstance(key, tuple | frozenset):
                for item in key:
                    self._holders[item].append(code)
            self._codes[key] = code
        return code

    def matches(self, condition: Condition) -> Array:
        """A bool per row."""
        accepted = np.zeros(len(self._codes), bool)
        accepted[self._accepted_codes(condition)] = True
        return accepted.take(self._rows.values)

    def _accepted_codes(self, condition: Condition) -> Array | list[int]:
        name, value = condition.operator, _hashable(condition.value)
        if name in ("in", "empty"):
            wanted: Any = value if name == "in" else (None, "", ())
            return [self._codes[key] for key in wanted if key in self._codes]
        if name == "has":
            return self._holders.get(value, [])
        if name in ("text", "text_any_case"):
            if not isinstance(value, str):
                raise TypeError(f"the text to find in {condition.field!r} must be a string, not {value!r}")
            ordered = self._ordered["text"].settle()
            texts: Iterable[str] = ordered.values
            if name == "text_any_case":
                texts, value = map(str.casefold, texts), value.casefold()
            return ordered.codes[np.fromiter(map(operator.contains, texts, repeat(value)), bool)]
        return self._range(condition.field, name, value)

    def _range(self, field: Any, name: str, bound: Any) -> Array:
        kind = _ordered_kind(bound)
        if kind is None:
            raise TypeError(f"{field!r} can be ordered against a number, text or a date, not {bound!r}")
        ordered = self._ordered[kind].settle()
        others = [other for other, held in self._ordered.items() if held.values or held.waiting]
        if others and kind not in others:
            raise TypeError(f"{field!r} holds {others[0]} values, which cannot be ordered against {bound!r}")
        cut = (bisect_right if name in ("gt", "lte") else bisect_left)(ordered.values, bound)
        return ordered.codes[cut:] if name in ("gt", "gte") else ordered.codes[:cut]
