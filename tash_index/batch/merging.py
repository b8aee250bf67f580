"""Joining saved indexes that share a model, with only the codes, ids and columns in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ..base import checks, progress
from ..collection.collection import Collection
from ..collection.merging import merged, merged_tree, rerank_rows
from ..index import TASHIndex, access
from ..index.index import FILE_KIND, RERANK_ROWS
from ..storage.writer import TreeWriter
from .locations import Location, Place
from .scratch import spilled


def check_same_model(first: TASHIndex, other: TASHIndex, names: Sequence[object]) -> None:
    with access.reading(first) as mine, access.reading(other) as theirs:
        if not mine.same_model(theirs):
            raise ValueError(
                f"{names[0]} and {names[1]} have different models, so their codes cannot be combined: "
                "build one index from all the vectors, or use tash add"
            )


class _Parts:
    """The collections in some files, opened one at a time, as often as they are needed."""

    def __init__(self, files: Sequence[Place]) -> None:
        self._locations = [Location.of(file) for file in files]
        checks.integer(len(self._locations), "the number of indexes")
        self._stamps = [location.is_file and location.stamp() for location in self._locations]
        self._first = self._locations[0].read_index()

    def __iter__(self) -> Iterator[Collection]:
        for number in progress.rounds("Merging", len(self._locations)):
            location = self._locations[number]
            index = location.read_index() if number else self._first
            if location.stamp() != self._stamps[number]:
                raise RuntimeError(f"{location} changed during the merge: run it again")
            check_same_model(self._first, index, (self._locations[0], location))
            with access.reading(index) as collection:
                pass  # nothing else holds this index, so it stays as it is
            yield collection

    def index_of(self, collection: Collection) -> TASHIndex:
        """With the first part's search settings. The parts cannot be read again after this."""
        access.adopt(self._first, collection)
        return self._first


def merge_indexes(
    files: Sequence[Place], *, shift_ids: bool = False, near: Location | None = None
) -> TASHIndex:
    """The items of all these saved indexes, in order, with the first one's search settings.

    Ids stay as they are; with `shift_ids`, each index's go above those of the ones before it. The rerank
    store is kept in a temporary file, beside `near` if that is given.
    """
    parts = _Parts(files)
    result = merged(parts, shift_ids, partial(spilled, near=near))
    if result.vectors is not None and (rows := spilled(rerank_rows(parts), near)) is not None:
        result.vectors.append(rows)
    return parts.index_of(result)


@contextmanager
def merging_into(output: Location, files: Sequence[Place], shift_ids: bool = False) -> Iterator[TASHIndex]:
    """As `merge_indexes`, but the index is saved to `output` if the block ends without an error.

    The block may tune the index, but not change its items: they are in the unfinished output already, and
    the rerank store is mapped from there. So it needs no temporary copy, unless the output is remote.
    """
    if not output.is_local:
        index = merge_indexes(files, shift_ids=shift_ids)
        yield index
        output.write_index(index)
        return
    parts = _Parts(files)
    result = merged(parts, shift_ids, partial(spilled, near=output))
    with output.replacing() as file:
        writer = TreeWriter(file)
        if result.vectors is not None and result.ntotal:
            result.vectors.append(writer.write_through(merged_tree(result, parts), RERANK_ROWS))
        index = parts.index_of(result)
        del result
        try:
            yield index
            with index.frozen_tree() as tree:
                writer.finish(FILE_KIND, tree)
        finally:
            index.reset()  # which unmaps the file, as Windows needs before it is renamed or deleted
