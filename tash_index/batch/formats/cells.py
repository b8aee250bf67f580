"""Vectors out of a table's cells: lists of numbers, lists written as text, and Spark ML's vectors."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...base import checks
from ...base.arrays import Array
from .fields import converted, is_string, matching, plain_type

NUMBER = re.compile(r"\s*[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)\s*", re.IGNORECASE)
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)

# The way into a nested column: the names of fields, and None for the only entry of a list.
Path = tuple[str | None, ...]

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_BRACKETS = "[]{}() \t\r\n"
_CALL = re.compile(r"\b(np\.[a-z]+\d+|tensor|array)\(")  # as Python prints NumPy's and PyTorch's values
_CALL_PARTS = rf"{_CALL.pattern}|,\s*(dtype|device|grad_fn|shape|requires_grad)=[^\]]*$|\)"
_ITEM_SEPARATORS = ";|,"  # or else white space
_SPARSE = 0  # Spark's `type`


class RowError(ValueError):
    """A fault in one row of a batch. The caller knows where the batch lies in its file."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"row {row} {cause}")
        self.row = row
        self.cause = cause


@contextmanager
def counting_from(first: int) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise RowError(first + error.row, error.cause) from None


def name_of(path: Path) -> str:
    return ".".join(step for step in path if step is not None)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(getattr(kind, "storage_type", kind), _LISTS)


def holds_vectors(kind: pa.DataType) -> bool:
    """Whether the type alone says so. Text may hold them too."""
    kind = getattr(kind, "storage_type", kind)
    if is_list(kind):
        return is_number(kind.value_type) or (is_list(kind.value_type) and holds_vectors(kind.value_type))
    return pa.types.is_struct(kind) and set(kind.names) == set(SPARK_VECTOR.names)


def column_at(table: pa.RecordBatch, path: Path) -> pa.Array:
    column = table.column(path[0])
    for step in path[1:]:
        column = _only_entries(column) if step is None else pc.struct_field(column, [step])
    return column


def _only_entries(lists: pa.Array) -> pa.Array:
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    for row in np.flatnonzero(lengths != 1)[:1]:
        raise RowError(row, f"has a list of {lengths[row]:,} entries where one is expected")
    return lists.flatten()


def spelled_numbers(cell: str) -> list[str]:
    """The number that a cell of text holds, or those of its list, or none."""
    if NUMBER.fullmatch(cell):
        return [cell]
    bare = re.sub(_CALL_PARTS, "", cell) if "(" in cell and _CALL.search(cell) else cell
    items = bare.strip(_BRACKETS).split(_item_separator(bare))
    looks_like_list = bare.lstrip().startswith(("[", "{", "(")) or len(items) > 2
    return items if looks_like_list and all(map(NUMBER.fullmatch, items)) else []


def _item_separator(cell: str) -> str | None:
    return next((mark for mark in _ITEM_SEPARATORS if mark in cell), None)


def parsed_numbers(cells: pa.Array, decimal_comma: bool = False) -> Array:
    """float32 (n,), all finite. A `RowError` counts these cells."""
    spelled = pc.ascii_trim_whitespace(cells)
    if decimal_comma:  # a point could then mark thousands
        spelled = pc.replace_substring(pc.replace_substring(spelled, ".", "?"), ",", ".")
    try:
        values = spelled.cast(pa.float32()).to_numpy()
        is_good = np.isfinite(values)
    except pa.ArrowInvalid:
        is_good = np.asarray(matching(spelled, r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"))
        if is_good.all():
            raise
    for at in np.flatnonzero(~is_good)[:1]:
        cell = cells[at].as_py().strip()
        hint = ", since other rows have decimal commas" if decimal_comma and "." in cell else ""
        raise RowError(at, f"holds {cell[:40]!r}, which is not a finite number{hint}")
    return values


def _parsed_lists(cells: pa.Array) -> pa.Array:
    """The first cell shows how all are written."""
    example = next(filter(None, (cell.as_py() for cell in cells)), "")
    if _CALL.search(example):
        cells = pc.replace_substring_regex(cells, _CALL_PARTS, "")
    cells = pc.ascii_trim(cells, _BRACKETS)
    separator = _item_separator(re.sub(_CALL_PARTS, "", example))
    items = pc.split_pattern(cells, separator) if separator else pc.ascii_split_whitespace(cells)
    try:
        values = parsed_numbers(items.flatten())
    except RowError as error:
        raise RowError(items.value_parent_indices()[error.row].as_py(), error.cause) from None
    return pa.ListArray.from_arrays(items.offsets, values, mask=items.is_null())


def _spark_lists(vectors: pa.Array) -> pa.Array:
    """Dense vectors as they are, and sparse ones filled in with zeros."""
    kinds, sizes, indices, values = (pc.struct_field(vectors, name) for name in SPARK_VECTOR.names)
    is_sparse = np.asarray(kinds.fill_null(-1)) == _SPARSE
    if not is_sparse.any():
        return values
    counts = np.asarray(values.value_lengths().fill_null(0))
    lengths = np.where(is_sparse, np.asarray(sizes.fill_null(0)), counts)
    is_unpaired = is_sparse & (np.asarray(indices.value_lengths().fill_null(0)) != counts)
    for row in np.flatnonzero(is_unpaired | (lengths < 0) | (lengths > checks.MAX_D))[:1]:
        raise RowError(row, f"is a sparse vector that is damaged, or longer than {checks.MAX_D:,}")

    # The row and the place in it of each stored value.
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    places[is_sparse[rows]] = np.asarray(indices.filter(is_sparse).flatten().fill_null(-1))
    for row in rows[(places < 0) | (places >= lengths[rows])][:1]:
        raise RowError(row, "is a sparse vector with an index beyond its size")

    offsets = np.concatenate([[0], np.cumsum(lengths)])
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + places] = np.asarray(values.flatten())
    return pa.LargeListArray.from_arrays(offsets, dense, mask=vectors.is_null())


def as_lists(column: pa.Array) -> pa.Array:
    """A list of numbers, or a null, for each cell."""
    column = getattr(column, "storage", column)
    if is_string(plain_type(column.type)):
        return _parsed_lists(converted(column, pa.string()))
    if pa.types.is_struct(column.type):
        return _spark_lists(column)
    if is_list(column.type.value_type):  # a batch of one
        return as_lists(_only_entries(column))
    return column


def dimension(column: pa.Array) -> int:
    """The length of the vector in the first cell."""
    d = len(as_lists(column[:1])[0].as_py() or ())
    if not d:
        raise RowError(0, "is null or empty")
    return d


def list_matrix(column: pa.Array, d: int) -> Array:
    """(n, d), from a vector in each cell."""
    lists = as_lists(column)
    lengths = lists.value_lengths().fill_null(-1).to_numpy()
    for row in np.flatnonzero(lengths != d)[:1]:
        cause = "is null" if lengths[row] < 0 else f"has {lengths[row]:,} values, but row 0 has {d:,}"
        raise RowError(row, cause)
    values = lists.flatten()
    if values.null_count:
        row, place = divmod(values.is_null().index(True).as_py(), d)
        raise RowError(row, f"holds a null in column {place}")
    return values.to_numpy().reshape(-1, d)


def stacked_matrix(columns: Sequence[pa.Array]) -> Array:
    """(n, d), from d columns of numbers. A null becomes NaN."""
    return np.stack([column.to_numpy(zero_copy_only=False) for column in columns]).T
