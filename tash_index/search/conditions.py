"""Filters on columns as a small tree, and their Mongo-style spelling.

Nothing changes a node. They are not frozen only because that would triple the time to make one.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

Operator = Literal["in", "gt", "gte", "lt", "lte", "has", "text", "text_any_case", "empty"]


@dataclass(unsafe_hash=True)
class Condition:
    """A test of one field. A row that lacks the field has None there.

    `in`: equals one of the values. `gt` to `lte`: is ordered against a value of its own kind. `has`: is a
    list with the value among its items. `text`: is a string that contains it. `empty`: is None, "" or [].
    A field that no column holds is an error, unless it is `optional`.
    """

    field: Hashable
    operator: Operator
    value: Any = None
    optional: bool = False


@dataclass(unsafe_hash=True)
class AllOf:
    parts: Sequence["Filter"]


@dataclass(unsafe_hash=True)
class AnyOf:
    parts: Sequence["Filter"]


@dataclass(unsafe_hash=True)
class Not:
    part: "Filter"


Filter = Condition | AllOf | AnyOf | Not

_ORDERINGS: dict[str, Operator] = {"$gt": "gt", "$gte": "gte", "$lt": "lt", "$lte": "lte"}
_SCALARS = frozenset({int, str, float, bool})
_MAPPINGS = (dict, Mapping)  # the first is quick to test
_MOST_DEPTH = 64  # far beyond any real filter, and well within Python's stack


def contains(field: Hashable, value: Any) -> Filter:
    """As Python's `value in field`: an item of a list, or part of a string."""
    item = Condition(field, "has", value)
    return AnyOf([item, Condition(field, "text", value)]) if isinstance(value, str) else item


def parse_filter(spec: Mapping[Any, Any], depth: int = 0) -> Filter:
    """From `{"year": {"$gte": 2020}, "lang": ["en", "de"], "$not": {...}}`. Every entry must hold."""
    if not isinstance(spec, _MAPPINGS):
        raise TypeError(f"a filter must be a dict, not {spec!r}")
    if depth > _MOST_DEPTH:
        raise ValueError(f"a filter may be nested at most {_MOST_DEPTH} deep")
    return _all_of([_entry(key, value, depth) for key, value in spec.items()])


def _all_of(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _entry(key: Any, value: Any, depth: int) -> Filter:
    if key in ("$and", "$or"):
        parts = [parse_filter(part, depth + 1) for part in _listed(key, value)]
        return AllOf(parts) if key == "$and" else AnyOf(parts)
    if key == "$not":
        return Not(parse_filter(value, depth + 1))
    if isinstance(key, str) and key.startswith("$"):
        raise ValueError(f"filters are combined with $and, $or and $not, not {key}")
    if isinstance(value, _MAPPINGS):
        return _all_of([_comparison(key, name, operand) for name, operand in value.items()])
    return Condition(key, "in", list(value) if _is_several(value) else [value])


def _comparison(field: Hashable, name: str, operand: Any) -> Filter:
    if name in _ORDERINGS:
        return Condition(field, _ORDERINGS[name], operand)
    if name == "$contains":
        return contains(field, operand)
    if name == "$exists":
        if operand not in (True, False):
            raise TypeError(f"$exists takes true or false, not {operand!r}")
        missing = Condition(field, "in", [None])
        return Not(missing) if operand else missing
    if name in ("$eq", "$ne", "$neq", "$in", "$nin"):
        among = Condition(field, "in", _listed(name, operand) if name.endswith("in") else [operand])
        return among if name in ("$eq", "$in") else Not(among)
    raise ValueError(
        f"the filter on {field!r} has the operator {name!r}; there are $eq, $ne, $gt, $gte, $lt, $lte, $in, "
        "$nin, $contains and $exists, and a nested field is named as in 'source.kind'"
    )


def _is_several(value: Any) -> bool:
    """Whether it is a list, set or array of any library. A tuple is one value."""
    if type(value) in _SCALARS:
        return False
    return isinstance(value, list | Set | range | pa.Array | pa.ChunkedArray) or (
        hasattr(value, "__array__") and np.ndim(value) > 0
    )


def _listed(name: str, operand: Any) -> list[Any]:
    if not _is_several(operand) and not isinstance(operand, tuple):
        raise TypeError(f"{name} takes a list, not {operand!r}")
    return list(operand)


def with_conditions(where: Filter, change: Callable[[Condition], Filter]) -> Filter:
    """The filter with each of its conditions changed."""
    if isinstance(where, Condition):
        return change(where)
    if isinstance(where, Not):
        return Not(with_conditions(where.part, change))
    return type(where)([with_conditions(part, change) for part in where.parts])


def foregone(where: Filter) -> bool | None:
    """The verdict on every row, where it follows from empty parts alone; otherwise None."""
    if isinstance(where, Condition):
        return False if where.operator == "in" and not len(where.value) else None
    if isinstance(where, Not):
        verdict = foregone(where.part)
        return None if verdict is None else not verdict
    verdicts = {foregone(part) for part in where.parts}
    deciding = isinstance(where, AnyOf)  # one part with this verdict decides for all
    if deciding in verdicts:
        return deciding
    return None if None in verdicts else not deciding
