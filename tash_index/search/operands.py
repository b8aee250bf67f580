"""The values in a filter, brought to the type of their column or refused."""

from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..collection.columns import Columns
from ..collection.fields import Field, field_of
from ..collection.postings import Span, hashable, kind_of, kind_of_type
from .conditions import AnyOf, Condition, Filter

RANGES = ("gt", "gte", "lt", "lte")

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def bound(condition: Condition, columns: Columns, spans: Sequence[Span]) -> Filter:
    """The condition with hashable values that compare as the column's own do."""
    field = field_of(columns, condition.field)
    operator = condition.operator
    if operator in RANGES and type(condition.value) is field.python_type:  # the usual cases, quickly
        return condition
    if operator == "in" and len(condition.value) == 1 and type(*condition.value) is field.python_type:
        return condition
    if not condition.optional:
        field.check_known(columns)
    value = hashable(condition.value)
    if operator in ("text", "text_any_case") and not isinstance(value, str):
        raise TypeError(f"the text to find in {field.name!r} must be a string, not {value!r}")
    kind = field.type
    if kind is not None and not pa.types.is_null(kind):
        is_list = pa.types.is_large_list(kind)
        if operator == "in":
            value = [converted(field, kind, one) for one in value]
        elif operator in RANGES:
            value = converted(field, kind, value)
        elif operator == "has" and is_list:
            value = converted(field, kind.value_type, value)
        elif operator != "empty" and is_list:  # a list is no text, and to index whole lists would take long
            return AnyOf([])
        elif operator != "empty" and not (field.python_type is str and isinstance(value, str)):
            raise TypeError(f"the column {field.name!r} holds {kind}, which cannot contain {value!r}")
    if operator in RANGES:
        _check_order(field, value, columns, spans)
    return Condition(field.name, operator, value)


def _check_order(field: Field, limit: Any, columns: Columns, spans: Sequence[Span]) -> None:
    """A range of a kind that no row holds, on a field that holds another, is a mistake."""
    if (kind := kind_of(limit)) is None:
        raise TypeError(f"{field.name!r} can be ordered against a number, text or a date, not {limit!r}")
    held = [other for span in spans for other in span.postings(columns, field.name).ordered]
    if held and kind not in held:
        raise TypeError(f"{field.name!r} holds {held[0]} values, which cannot be ordered against {limit!r}")


def converted(field: Field, kind: pa.DataType, value: Any) -> Any:
    if value is None:
        return None
    wanted = kind_of_type(kind)
    try:
        if wanted == "number":
            value = _as_number(value, kind)
        elif wanted in ("date", "time", "local time"):
            value = _as_moment(value, kind)
        elif isinstance(value, str) and kind == pa.uuid():
            value = UUID(value)
        elif isinstance(value, UUID) and wanted == "text":
            value = str(value)
    except ValueError as error:
        raise ValueError(f"the column {field.name!r} holds {kind}, but {value!r} is none: {error}") from None
    if pa.types.is_large_list(kind) and not isinstance(value, tuple):
        raise TypeError(f"the column {field.name!r} holds lists: use $contains to find {value!r} in them")
    if wanted is not None and kind_of(value) != wanted:
        raise TypeError(
            f"the column {field.name!r} holds {wanted} values, so none can be compared to {value!r}"
        )
    return value


def _as_number(value: Any, kind: pa.DataType) -> Any:
    """9.99 means the column's own 9.99, which as a float32 or a decimal is another number."""
    if pa.types.is_decimal(kind):
        return Decimal(repr(value)) if isinstance(value, float) else value
    if pa.types.is_floating(kind) and isinstance(value, float | Decimal):
        is_single = kind.bit_width == 32 and abs(float(value)) <= _FLOAT32_MAX
        return float(np.float32(value)) if is_single else float(value)
    return value


def _as_moment(value: Any, kind: pa.DataType) -> Any:
    """JSON has no dates, so ISO 8601 text stands for them. A time without a zone is in the column's."""
    if pa.types.is_date(kind):
        value = date.fromisoformat(value) if isinstance(value, str) else value
        return value.date() if isinstance(value, datetime) and value.time() == time() else value
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    elif kind_of(value) == "date":
        value = datetime.combine(value, time())
    if kind.tz is not None and kind_of(value) == "local time":
        return pc.assume_timezone(pa.scalar(value), kind.tz).as_py()
    return value
