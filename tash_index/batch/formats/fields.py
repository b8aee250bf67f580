"""The columns beside the vectors: one plain type for each, whatever the file stored or spelled."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = r"\s*(|na|n/a|#n/a|nan|null|none|\\N)\s*"

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_UUIDS = (pa.uuid(), pa.binary(16))
_UUID_DASHES = (8, 12, 16, 20)  # before these hexadecimal digits

# Only as a number prints, so 007 is a string. So are more digits than float64 holds.
_INTEGER = r"0|-?[1-9]\d*"
_REAL = r"[-+]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)(e[-+]?\d+)?"
_DATE = r"\d{4}-\d\d-\d\d"
_SPELLINGS = (
    (_INTEGER, pa.int64()),
    (_REAL, pa.float64()),
    ("true|false", pa.bool_()),
    (_DATE, pa.date32()),
    (_DATE + r"([ T][\d:.]+)?", pa.timestamp("us")),
    (_DATE + r"[ T][\d:.]+(Z|[-+][\d:]+)", pa.timestamp("us", "UTC")),
)


def is_string(kind: pa.DataType) -> bool:
    return kind in _STRINGS


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values once categories are decoded and UUIDs are spelled out."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    return pa.string() if kind in _STRINGS or kind in _UUIDS else kind


def id_type(kind: pa.DataType, name: str) -> type[int] | type[str]:
    kind = plain_type(kind)
    if pa.types.is_integer(kind) or pa.types.is_null(kind):
        return int
    if is_string(kind):
        return str
    raise ValueError(f"the id column {name!r} holds {kind}, not integers, strings or UUIDs")


def matching(cells: pa.Array, pattern: str) -> pa.Array:
    """Which strings match as a whole, in any letter case."""
    return pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True)


def spelled_id_type(cells: pa.Array) -> type[int] | type[str]:
    return int if _all_spell(cells, _INTEGER, pa.int64()) else str


def spelled_type(cells: pa.Array, decimal_comma: bool) -> pa.DataType:
    """The narrowest type that all of these cells of a text file spell, leaving out the missing ones."""
    cells = pc.ascii_trim_whitespace(cells.filter(pc.invert(matching(cells, MISSING))))
    if not len(cells):
        return pa.null()
    if decimal_comma:  # a point could then mark thousands
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return next((kind for pattern, kind in _SPELLINGS if _all_spell(cells, pattern, kind)), pa.string())


def _all_spell(cells: pa.Array, pattern: str, kind: pa.DataType) -> bool:
    with suppress(pa.ArrowInvalid):
        if pc.all(matching(cells, pattern), min_count=0).as_py():
            cells.cast(kind)  # refuses what is out of range
            return True
    return False


def common_type(kinds: Iterable[pa.DataType], name: str, *, is_text: bool) -> pa.DataType:
    """A type that holds them all. Cells of text can always stay text."""
    kinds = list(dict.fromkeys(kinds))
    try:
        schemas = [pa.schema({name: kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        if is_text and not any(map(pa.types.is_nested, kinds)):
            return pa.string()
        raise ValueError(f"the column {name!r} holds both {' and '.join(map(str, kinds))}") from None


def converted(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """The column as `kind`, which is a common type of its `plain_type` or `spelled_type`."""
    if pa.types.is_dictionary(column.type):
        return converted(column.dictionary, kind).take(column.indices)
    if column.type in _UUIDS:
        column = _spelled_uuids(getattr(column, "storage", column))
    if is_string(column.type) and not is_string(kind):
        column = pc.if_else(matching(column, MISSING), None, pc.ascii_trim_whitespace(column))
        if pa.types.is_floating(kind):
            column = pc.replace_substring(column, ",", ".")
    return column.cast(kind)


def _spelled_uuids(column: pa.Array) -> pa.Array:
    data = column.buffers()[1].slice(16 * column.offset, 16 * len(column))
    digits = np.frombuffer(memoryview(data).hex().encode(), np.uint8).reshape(-1, 32)
    spelled = np.ascontiguousarray(np.insert(digits, _UUID_DASHES, ord("-"), axis=1))
    return pa.array(spelled.view("S36").ravel(), mask=np.asarray(column.is_null())).cast(pa.string())
