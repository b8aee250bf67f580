"""Joining the live rows of collections that share a model, without holding their rerank rows in memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..storage import Stream, Tree
from .collection import Collection
from .ids import Entries

_CHUNK_VALUES = 1 << 21  # a few megabytes of rerank rows
_LEAST_ID = np.iinfo(np.int64).min

Gather = Callable[[Iterator[Array]], Array | None]  # chunks of rows as one array; None if there are none


def shifted(entries: Entries, add_id: int) -> Entries:
    """One or more entries with `add_id` added to their ids."""
    for extreme in (entries.ids.min(), entries.ids.max()):
        checks.integer(int(extreme) + add_id, "an id plus add_id", _LEAST_ID)
    return entries._replace(ids=entries.ids + add_id)


def _live_chunks(collection: Collection) -> Iterator[Array]:
    live = collection.ids.live_rows()
    step = _CHUNK_VALUES // collection.layout.d
    return (live[at : at + step] for at in range(0, len(live), step))


def _in_memory(chunks: Iterator[Array]) -> Array | None:
    listed = list(chunks)
    return np.concatenate(listed) if listed else None


def merged(parts: Iterable[Collection], shift_ids: bool = False, gather: Gather = _in_memory) -> Collection:
    """One or more parts end to end, read one at a time. The caller must then append the `rerank_rows`.

    With `shift_ids`, each part's ids go above those of the parts before it.
    """
    first = next(parts := iter(parts))
    result = first.emptied()
    result.supervision = first.supervision
    table = result.ids

    def codes() -> Iterator[Array]:
        for number, part in enumerate(chain([first], parts)):
            shift = table.next_id if shift_ids else 0
            last_id = checks.integer(part.ids.next_id + shift - 1, "the last id", -1)
            if number:
                result.supervision = result.supervision.merged(part.supervision, shift)
            for rows in _live_chunks(part):
                result.check_room(len(rows))
                table.append(*shifted(part.ids.entries(rows), shift))
                if part.store is not None:
                    yield part.store.codes(rows)
            table.next_id = max(table.next_id, last_id + 1)

    # One append sizes each list exactly, where many would hold two copies as they grow.
    if (gathered := gather(codes())) is not None:
        result.trained_store("merging").append(gathered)
    return result


def rerank_rows(parts: Iterable[Collection]) -> Iterator[Array]:
    """The rerank rows that `merged` left out, in chunks."""
    for part in parts:
        if part.vectors is not None:
            yield from map(part.vectors.codes, _live_chunks(part))


def merged_tree(result: Collection, parts: Iterable[Collection]) -> Tree:
    """The tree of what `merged` made of these parts, whose rerank rows are read only as it is saved."""
    if result.vectors is None:
        return result.tree()
    rows = Stream(np.uint8, (result.ntotal, result.vectors.row_bytes), rerank_rows(parts))
    return result.tree() | {"rerank": {"rows": rows}}
