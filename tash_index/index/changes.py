"""Changing an index. Each change is prepared while searches go on, and then made whole or not at all."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array
from ..collection.collection import NO_ROWS, Collection, Encoded
from ..collection.columns import checked_columns
from ..collection.ids import Entries
from ..collection.keys import checked_keys
from ..collection.merging import shifted
from ..operations.updating import Update, UpdateReport, combine, compare
from ..operations.upkeep import Upkeep
from ..search.filters import rows_to_remove
from .state import IndexState

_LEAST_ID = np.iinfo(np.int64).min
_QUIET = nullcontext()


class Changes(IndexState):
    __slots__ = ()

    def _swap(self, changed: Collection) -> None:
        """Searches that are under way finish on the old collection."""
        old, self._collection = self._collection, changed
        if changed.store is not old.store:
            self._upkeep = Upkeep()
        if old.store is None and old.ntotal:  # its rows were exact until now
            self._upkeep.remember(changed, np.arange(old.ntotal), old.reconstruct(old.ids.live_rows()))

    def _keep_up(self, is_first_fill: bool = False) -> None:
        """Take the steps of upkeep that are due. Call it after each change, with the write lock."""
        if self._upkeep.is_due(self._collection, self._settings):
            with suppress(MemoryError):  # the change stands, and searches work without these
                for changed in self._upkeep.steps(self._collection, self._settings, is_first_fill):
                    self._collection = changed

    def _adopt(self, changed: Collection) -> None:
        """`_swap`, and then calibrate any new model."""
        self._swap(changed)
        self._keep_up()

    def train(self, x: Any, *, expected_rows: int = 0) -> None:
        """Learn the model from `x`, and re-encode any items. `expected_rows` helps `nlist="auto"`."""
        x = checks.vectors(x, self.d)
        checks.integer(len(x), "the number of training vectors")
        expected_rows = checks.integer(expected_rows, "expected_rows", 0, checks.MAX_ROWS)
        with self._writing() as collection:
            if collection.vectors is None and collection.ntotal:
                raise RuntimeError(
                    "this index holds only codes, which a new model could not read: call reset() first, "
                    "or retrain(vectors=...)"
                )
            trained = collection.retrained(collection.reconstruct, x, expected_rows=expected_rows)
            trained.trains_itself = False
            self._adopt(trained)

    def retrain(self, vectors: Any = None) -> None:
        """Train on the items and re-encode them, from the rerank store or `vectors` in the order of `ids`."""
        with self._writing() as collection:
            if not collection.ntotal:
                raise RuntimeError("retrain needs vectors to learn from: call add first")
            self._adopt(collection.retrained(collection.originals("retrain", vectors)))

    def add(self, x: Any, *, keys: Any = None, columns: Any = None) -> None:
        """Add vectors under ids above any used so far.

        `keys` gives each a string. `columns` gives each a row of a dict of arrays, table or data frame.
        """
        self._add(x, None, keys, columns)

    def add_with_ids(self, x: Any, ids: Any, *, keys: Any = None, columns: Any = None) -> None:
        self._add(x, checks.ids(ids), keys, columns)

    def _add(self, x: Any, ids: Array | None, keys: Any, columns: Any, is_first_fill: bool = False) -> None:
        x = checks.vectors(x, self.d)
        keys = None if keys is None else checked_keys(keys, len(x))
        columns = checked_columns(columns, len(x))
        with self._lock.writing, progress.shown() if self.verbose else _QUIET:  # `_writing`, but quicker
            collection = self._collection
            entries = Entries(_ids_for(collection, len(x), ids), keys, columns)
            if len(x):
                self._lock.commit(self._appending(collection.encode(x), entries))
                rows = self._collection.ids.rows
                self._upkeep.remember(self._collection, np.arange(rows - len(x), rows), x)
                self._keep_up(is_first_fill)

    def upsert(self, x: Any, ids: Any = None, *, keys: Any = None, columns: Any = None) -> UpdateReport:
        """Add items, or replace those that have the same `ids` or, without ids, the same `keys`.

        Searches see all of it or none. A replaced item keeps its id, its labels, and any key or column that
        is not given. Only the vectors that differ from the stored ones are encoded.
        """
        if ids is None and keys is None:
            raise ValueError("upsert needs ids= or keys=, to know which items to replace")
        x = checks.vectors(x, self.d)
        keys = None if keys is None else checked_keys(keys, len(x))
        columns = checked_columns(columns, len(x))
        with self._writing() as collection:
            if ids is None:
                rows = collection.ids.newest_rows_with_keys(keys)
            else:
                ids = _ids_for(collection, len(x), checks.ids(ids))
                rows = collection.ids.newest_rows(ids)
            update = combine(collection, [compare(collection, x, rows, ids, keys, columns)])
            self._update(update)
        return update.report

    def _update(self, update: Update) -> None:
        if len(update.entries.ids) or len(update.dropped_rows):
            self._lock.commit(self._appending(update.encoded, update.entries, update.dropped_rows))
            first = self._collection.ids.rows - len(update.entries.ids)
            for places, x in update.originals:
                self._upkeep.remember(self._collection, first + places, x)
            self._keep_up()

    def add_sa_codes(self, codes: Any, ids: Any = None) -> None:
        self._add_codes(codes, None if ids is None else checks.ids(ids))

    def _add_codes(self, codes: Any, ids: Array | None) -> None:
        with self._writing() as collection:
            encoded = collection.completed(collection.split_standalone(codes))
            self._lock.commit(self._appending(encoded, Entries(_ids_for(collection, len(codes), ids))))
            self._keep_up()

    def _appending(self, encoded: Encoded, entries: Entries, replaced: Array = NO_ROWS) -> Callable[[], None]:
        """Does the slow part of an append, which changes nothing, and returns the rest to be committed."""
        collection = self._collection
        ntotal = collection.ntotal + len(entries.ids) - len(replaced)
        drift = self._upkeep.drift.after(collection, encoded)
        if len(entries.ids) and drift.wants_training(collection, ntotal):
            grown = collection.retrained_with(encoded, *entries, replaced)
            return lambda: self._swap(grown)
        drift = drift.warned_of_decay(collection, ntotal)

        def append() -> None:
            collection.append(encoded, *entries, replaced)
            self._upkeep.drift = drift
            self._upkeep.note(len(entries.ids), len(replaced))

        return append

    def remove_ids(self, ids: Any) -> int:
        """Remove the items with these ids, or those of any other filter. Returns how many there were."""
        with self._lock.writing:
            collection = self._collection
            rows = rows_to_remove(collection.ids, ids)
            if len(rows):
                self._lock.commit(lambda: collection.remove(rows))
                self._upkeep.note(0, len(rows))
            self._keep_up()
        return len(rows)

    def reset(self) -> None:
        """Remove every item. The training stays."""
        with self._writing() as collection:
            self._swap(replace(collection.emptied(), holds_decoded=False))

    def merge_from(self, other: "Changes", add_id: int = 0) -> None:
        """Move all of `other`'s items here, with `add_id` added to their ids."""
        self.check_compatible_for_merge(other)
        first, second = sorted((self, other), key=id)
        with first._writing(), second._writing():
            self.check_compatible_for_merge(other)  # either may have retrained meanwhile
            self._merge(other, checks.integer(add_id, "add_id", _LEAST_ID))

    def _merge(self, other: "Changes", add_id: int) -> None:
        theirs = other._collection
        rows = theirs.ids.live_rows()
        if not len(rows):
            return
        entries = shifted(theirs.ids.entries(rows), add_id)
        supervision = self._collection.supervision.merged(theirs.supervision, add_id)
        emptied = theirs.emptied()
        mine = self._collection
        encoded = theirs.encoded(rows) if mine.same_model(theirs) else mine.encode(theirs.reconstruct(rows))
        append = self._appending(encoded, entries)

        def move() -> None:
            append()
            self._collection.supervision = supervision
            self._collection.holds_decoded |= theirs.holds_decoded
            other._swap(emptied)

        self._lock.commit(move)
        self._keep_up()

    def check_compatible_for_merge(self, other: "Changes") -> None:
        if not isinstance(other, Changes):
            raise TypeError(f"cannot merge from {type(other).__name__}: convert it with TASHIndex.from_faiss")
        if other is self:
            raise ValueError("cannot merge an index into itself")
        mine, theirs = self._collection, other._collection
        if not (mine.same_model(theirs) or mine.can_take_vectors_of(theirs)):
            raise ValueError("cannot merge indexes with different models: train one, and fill clones of it")


def _ids_for(collection: Collection, count: int, ids: Array | None) -> Array:
    collection.check_room(count)
    if ids is None:
        return collection.ids.fresh(count)
    if ids.shape != (count,):
        raise ValueError(f"there are {count} vectors, so ids must have shape ({count},), not {ids.shape}")
    return ids
