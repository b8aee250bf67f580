"""Joining indexes that share a model, with only the codes in memory."""

from collections.abc import Sequence

from ..base import checks, progress
from ..collection.collection import Encoded
from ..collection.ids import IdTable
from ..index import TASHIndex
from .locations import Location, Place
from .scratch import Spill

_CHUNK_VALUES = 1 << 21


def check_same_model(first: TASHIndex, other: TASHIndex, names: Sequence[object]) -> None:
    if not first._collection.same_model(other._collection):
        raise ValueError(
            f"{names[0]} and {names[1]} have different models, so their codes cannot be combined: "
            "build one index from all the vectors, or use tash add"
        )


def merge_indexes(
    files: Sequence[Place], *, shift_ids: bool = False, near: Location | None = None
) -> TASHIndex:
    """The items of all these saved indexes, in order, with the first one's search settings.

    Ids stay as they are; with `shift_ids`, each index's go above those of the ones before it. The rerank
    store is kept in a temporary file, beside `near` if that is given.
    """
    locations = [Location.of(file) for file in files]
    checks.integer(len(locations), "the number of indexes")
    result = locations[0].read_index()
    merged, table = result._collection.emptied(), IdTable()
    merged.supervision = result._collection.supervision
    with Spill(near) as codes, Spill(near) as vectors:
        for number in progress.rounds("Merging", len(locations)):
            index = locations[number].read_index() if number else result
            check_same_model(result, index, (locations[0], locations[number]))
            theirs, shift = index._collection, table.next_id * shift_ids
            next_id = checks.integer(theirs.ids.next_id + shift - 1, "the last id", -1) + 1
            if number:
                merged.supervision = merged.supervision.merged(theirs.supervision, shift)
            live, step = theirs.ids.live_rows(), _CHUNK_VALUES // index.d
            for rows in (live[at : at + step] for at in range(0, len(live), step)):
                table.append(
                    theirs.ids.ids_of(rows) + shift, theirs.ids.keys.take(rows) if index.has_keys else None
                )
                for spill, part in zip((codes, vectors), theirs.encoded(rows), strict=True):
                    if part is not None:
                        spill.append(part)
            table.next_id = max(table.next_id, next_id)
        merged.ids = table
        if checks.integer(table.rows, "ntotal", 0, checks.MAX_ROWS):
            # One append sizes each list exactly, where many would hold two copies as they grow.
            merged._append_rows(
                Encoded(*(spill.array() if spill.rows else None for spill in (codes, vectors)))
            )
    result._adopt(merged)
    return result
