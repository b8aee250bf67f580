"""Which item each row of the input files is: repeated ids, and a batch in the terms of an index."""

from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base.arrays import Array
from ..collection.collection import NO_ROWS
from ..collection.columns import checked_columns
from ..collection.ids import IdTable, superseded
from ..operations.updating import RepeatedIdError
from .formats.fields import MISSING, matching
from .reader import Batch, VectorReader

Duplicates = Literal["refuse", "first", "last", "all"]


def checked_duplicates(duplicates: str) -> None:
    if duplicates not in get_args(Duplicates):
        raise ValueError(f"duplicates must be one of {', '.join(get_args(Duplicates))}, not {duplicates!r}")


def dropped_rows(reader: VectorReader, duplicates: Duplicates) -> Array:
    """The ascending rows of the input to leave out, so that the first or last of each id stays."""
    if reader.columns.id is None or duplicates == "all":
        return NO_ROWS
    column = reader.read_ids()
    names = column.combine_chunks() if reader.has_keys else np.array(column)
    if duplicates == "first":
        return np.flatnonzero(superseded(names[::-1])[::-1])
    dropped = np.flatnonzero(superseded(names))
    if len(dropped) and duplicates == "refuse":
        advice = f"{len(dropped):,} rows repeat an id; say which to keep with --duplicates first, last or all"
        raise RepeatedIdError(column[dropped[0]].as_py(), advice)
    return dropped


def without_rows(batch: Batch, dropped: Array) -> Batch:
    """The batch without the rows of the input that are in `dropped`. Its `start` stays."""
    low, high = np.searchsorted(dropped, [batch.start, batch.start + len(batch.ids)])
    if low == high:
        return batch
    kept = np.delete(np.arange(len(batch.ids)), dropped[low:high] - batch.start)
    keys = None if batch.keys is None else batch.keys.take(kept)
    columns = None if batch.columns is None else batch.columns.take(kept)
    return Batch(batch.start, batch.vectors[kept], batch.ids[kept], keys, columns)


def keys_for(table: IdTable, batch: Batch) -> pa.Array | None:
    """The batch's ids as keys, if they are strings or the index's are."""
    return pa.array(batch.ids).cast(pa.large_string()) if batch.keys is None and table.keys else batch.keys


def columns_for(table: IdTable, batch: Batch) -> pa.Table | None:
    """The batch's checked columns. Text files have no types, so one night's may only seem to have others."""
    columns = checked_columns(batch.columns, len(batch.ids))
    if columns is None:
        return None
    for held in table.columns.schema:
        if (place := columns.schema.get_field_index(held.name)) < 0 or columns[place].type == held.type:
            continue
        if _is_blank(columns[place]):
            columns = columns.set_column(place, held, pa.nulls(len(columns), held.type))
        elif held.type == pa.large_string() and pa.types.is_integer(columns[place].type):
            columns = columns.set_column(place, held, columns[place].cast(held.type))
    return columns


def _is_blank(column: pa.ChunkedArray) -> bool:
    if column.type == pa.large_string():
        return pc.all(matching(column, MISSING), min_count=0).as_py()
    return column.null_count == len(column)


def rows_for(table: IdTable, batch: Batch) -> Array:
    """The live row that has each of the batch's ids, or -1."""
    keys = keys_for(table, batch)
    return table.newest_rows(batch.ids) if keys is None else table.newest_rows_named(keys)
