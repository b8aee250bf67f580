"""The values in a filter, brought to the type of their column or refused."""

from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..collection.columns import Columns
from ..collection.fields import Field, field_of
from ..collection.postings import hashable, kind_of, kind_of_type
from .conditions import AnyOf, Condition, Filter

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def bound(condition: Condition, columns: Columns) -> Filter:
    """The condition with hashable values that compare as the column's own do."""
    field = field_of(columns, condition.field)
    if not condition.optional:
        field.check_known(columns)
    operator = condition.operator
    value = hashable(condition.value)
    kind = field.type
    if operator in ("text", "text_any_case") and not isinstance(value, str):
        raise TypeError(f"the text to find in {field.name!r} must be a string, not {value!r}")
    if kind is None or operator == "empty" or pa.types.is_null(kind):
        return Condition(field.name, operator, value)
    if operator == "in":
        value = [_converted(field, kind, one) for one in value]
    elif operator == "has" and pa.types.is_large_list(kind):
        value = _converted(field, kind.value_type, value)
    elif operator in ("has", "text", "text_any_case"):
        if pa.types.is_large_list(kind):  # a list is no text, and to index whole lists would take long
            return AnyOf([])
        if not pa.types.is_large_string(kind) or not isinstance(value, str):
            raise TypeError(f"the column {field.name!r} holds {kind}, which cannot contain {value!r}")
    else:
        value = _converted(field, kind, value)
    return Condition(field.name, operator, value)


def _converted(field: Field, kind: pa.DataType, value: Any) -> Any:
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
