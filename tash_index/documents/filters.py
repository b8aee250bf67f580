"""Metadata filters as a small tree, and their Mongo-style spelling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

Operator = Literal["in", "gt", "gte", "lt", "lte", "has", "text", "text_any_case", "empty"]


class Attribute(Enum):
    """As a field: a part of the record itself, rather than a key of its metadata."""

    SOURCE = "source"
    KIND = "kind"


@dataclass(frozen=True)
class Condition:
    """A test of one field. A missing field counts as None.

    `in`: equals one of the values. `gt` to `lte`: is ordered against a value of its own kind. `has`: is a
    list with the value among its items. `text`: is a string that contains it. `empty`: is None, "" or [].
    """

    field: Any
    operator: Operator
    value: Any = None


@dataclass(frozen=True)
class AllOf:
    parts: Sequence["Filter"]


@dataclass(frozen=True)
class AnyOf:
    parts: Sequence["Filter"]


@dataclass(frozen=True)
class Not:
    part: "Filter"


Filter = Condition | AllOf | AnyOf | Not

_ORDERINGS: dict[str, Operator] = {"$gt": "gt", "$gte": "gte", "$lt": "lt", "$lte": "lte"}
_COLLECTIONS = (list, tuple, set, frozenset)


def contains(field: Any, value: Any) -> Filter:
    """As Python's `value in field`: an item of a list, or part of a string."""
    item = Condition(field, "has", value)
    return AnyOf([item, Condition(field, "text", value)]) if isinstance(value, str) else item


def parse_filter(spec: Mapping[Any, Any]) -> Filter:
    """From `{"year": {"$gte": 2020}, "lang": ["en", "de"], "$not": {...}}`. Every entry must hold."""
    if not isinstance(spec, Mapping):
        raise TypeError(f"a filter must be a dict, not {spec!r}")
    return AllOf([_entry(key, value) for key, value in spec.items()])


def _entry(key: Any, value: Any) -> Filter:
    if key in ("$and", "$or"):
        return (AllOf if key == "$and" else AnyOf)([parse_filter(part) for part in _listed(key, value)])
    if key == "$not":
        return Not(parse_filter(value))
    if isinstance(key, str) and key.startswith("$"):
        raise ValueError(f"filters are combined with $and, $or and $not, not {key}")
    if isinstance(value, Mapping):
        return AllOf([_comparison(key, name, operand) for name, operand in value.items()])
    return Condition(key, "in", value if isinstance(value, list | set | frozenset) else [value])


def _comparison(field: Any, name: str, operand: Any) -> Filter:
    if name in _ORDERINGS:
        return Condition(field, _ORDERINGS[name], operand)
    if name == "$contains":
        return contains(field, operand)
    if name in ("$eq", "$ne", "$neq", "$in", "$nin"):
        among = Condition(field, "in", _listed(name, operand) if name.endswith("in") else [operand])
        return among if name in ("$eq", "$in") else Not(among)
    raise ValueError(
        f"the filter on {field!r} has the operator {name!r}; there are $eq, $ne, $gt, $gte, $lt, $lte, $in, "
        "$nin and $contains"
    )


def _listed(name: str, operand: Any) -> list[Any]:
    if not isinstance(operand, _COLLECTIONS):
        raise TypeError(f"{name} takes a list, not {operand!r}")
    return list(operand)
