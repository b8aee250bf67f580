"""A filter on documents, as a filter on the columns that hold them."""

from enum import Enum

import pyarrow as pa

from ..collection.fields import METADATA
from ..search.conditions import Condition, Filter, with_conditions
from .records import EXTRA, KIND, SOURCE, escaped


class Attribute(Enum):
    """As a field: a part of the record itself, rather than a key of its metadata."""

    SOURCE = SOURCE
    KIND = KIND


def on_columns(where: Filter, text_column: str, schema: pa.Schema) -> Filter:
    """Documents have no schema, so a field that none of them has is not an error."""
    names = schema.names
    in_struct = METADATA in names and pa.types.is_struct(schema.field(METADATA).type)

    def translated(condition: Condition) -> Filter:
        field, value = condition.field, condition.value
        if isinstance(field, Attribute):
            field = field.value
            if condition.operator == "in":
                value = [escaped(one) if isinstance(one, str) else one for one in value]
        elif isinstance(field, str):
            head = field.partition(".")[0]
            if head in (text_column, METADATA, SOURCE, KIND, EXTRA) or (in_struct and head not in names):
                field = f"{METADATA}.{field}"
        return Condition(field, condition.operator, value, optional=True)

    return with_conditions(where, translated)
