"""Bringing an index up to date with vector files, of which only the changed rows are kept in memory."""

import math

from ..base import progress
from ..base.parallel import map_chunks
from ..collection.collection import NO_ROWS, Collection
from ..index import TASHIndex, access
from ..operations.updating import Difference, RepeatedIdError, UpdateReport, combine, compare
from .identities import (
    Duplicates,
    checked_duplicates,
    columns_for,
    dropped_rows,
    keys_for,
    rows_for,
    without_rows,
)
from .reader import Batch, VectorReader
from .shards import check_unchanged, grouped, shard_bounds, shards_between

_TASK_VALUES = 1 << 23
_ORIGINAL_VALUES = 1 << 26  # at most 256 MiB of the changed vectors are also held as they came


def update_index(
    index: TASHIndex, reader: VectorReader, *, sync: bool = False, duplicates: Duplicates = "refuse"
) -> UpdateReport:
    """`upsert` every row of the reader, by its id column. With `sync`, also remove the items that it lacks.

    It is all or nothing. `duplicates` says whether the "first" or "last" row of a repeated id counts.
    """
    checked_duplicates(duplicates)
    if duplicates == "all":
        raise ValueError("an update keeps one row for each id: choose --duplicates first or last")
    if reader.columns.id is None:
        raise ValueError("an update matches rows to items by id: name the column of ids with --id-column")
    if reader.d != index.d:
        raise ValueError(f"{reader.locations[0]} has dimension {reader.d}, but the index has {index.d}")
    # Comparing finds repeats too, so to refuse them needs no pass of its own.
    dropped = NO_ROWS if duplicates == "refuse" else dropped_rows(reader, duplicates)
    tasks = grouped(reader, shards_between(shard_bounds(reader, _TASK_VALUES // reader.d)))
    share = _ORIGINAL_VALUES / (len(reader) * reader.d)
    with access.writing(index) as collection:
        with progress.bar("Comparing", len(reader)) as advance:

            def compare_task(part: slice) -> list[Difference]:
                task = tasks[part.start]
                differences = []
                for batch in reader.batches(task[0].start, task[-1].stop):
                    differences.append(_compared(collection, without_rows(batch, dropped), share))
                    advance(len(batch.ids))
                return differences

            found = map_chunks(compare_task, len(tasks), 1)
        check_unchanged(reader)
        try:
            update = combine(collection, [difference for task in found for difference in task], sync)
        except RepeatedIdError as error:
            raise RepeatedIdError(error.name, "say which to keep with --duplicates first or last") from None
        del found
        access.apply(index, update)
    return update.report


def _compared(collection: Collection, batch: Batch, share: float) -> Difference:
    """`share` of the batch's rows may be kept as originals."""
    keys = keys_for(collection.ids, batch)
    ids = batch.ids if keys is None else None
    columns = columns_for(collection.ids, batch)
    rows = rows_for(collection.ids, batch)
    return compare(collection, batch.vectors, rows, ids, keys, columns, math.ceil(share * len(rows)))
