"""Changing an index. Each change is prepared while searches go on, and then made whole or not at all."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array
from ..collection.collection import Collection, Encoded
from ..collection.keys import checked_keys
from ..operations.refinement import RefineReport, refine, undo
from ..operations.upkeep import Upkeep, wants_compacting
from ..search.selectors import selected_rows
from .state import IndexState

_LEAST_ID = np.iinfo(np.int64).min
_QUIET = nullcontext()


class Changes(IndexState):
    __slots__ = ()

    def _adopt(self, changed: Collection) -> None:
        """Searches that are under way finish on the old collection."""
        same_model = changed.store is self._collection.store
        self._collection, self._upkeep = changed, self._upkeep if same_model else Upkeep()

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

    def add(self, x: Any, *, keys: Any = None) -> None:
        """Add vectors under ids above any used so far, each with a string key if `keys` is given."""
        self._add(x, None, keys)

    def add_with_ids(self, x: Any, ids: Any, *, keys: Any = None) -> None:
        self._add(x, checks.ids(ids), keys)

    def _add(self, x: Any, ids: Array | None, keys: Any) -> None:
        x = checks.vectors(x, self.d)
        keys = None if keys is None else checked_keys(keys, len(x))
        with self._lock.writing, progress.shown() if self.verbose else _QUIET:  # `_writing`, but quicker
            collection = self._collection
            ids = _ids_for(collection, len(x), ids)
            if len(x):
                self._lock.commit(self._appending(collection.encode(x), ids, keys))

    def add_sa_codes(self, codes: Any, ids: Any = None) -> None:
        self._add_codes(codes, None if ids is None else checks.ids(ids))

    def _add_codes(self, codes: Any, ids: Array | None) -> None:
        with self._writing() as collection:
            encoded = collection.split_standalone(codes)
            self._lock.commit(self._appending(encoded, _ids_for(collection, len(codes), ids)))

    def _appending(self, encoded: Encoded, ids: Array, keys: Any = None) -> Callable[[], None]:
        """Does the slow part of an append, which changes nothing, and returns the rest to be committed."""
        collection = self._collection
        ntotal = collection.ntotal + len(ids)
        upkeep = self._upkeep.after(collection, encoded)
        if upkeep.wants_training(collection, ntotal):
            grown = collection.retrained_with(encoded, ids, keys)
            return lambda: self._adopt(grown)
        upkeep = upkeep.warned_of_decay(collection, ntotal)

        def append() -> None:
            collection.append(encoded, ids, keys)
            self._upkeep = upkeep

        return append

    def remove_ids(self, ids: Any) -> int:
        """Remove the items with these ids, or those of a FAISS selector. Returns how many there were."""
        with self._lock.writing:
            collection = self._collection
            rows = selected_rows(ids, collection.ids)
            if len(rows):
                self._lock.commit(lambda: collection.remove(rows))
            if wants_compacting(collection):
                with suppress(MemoryError):  # the removal stands, and tombstones give the same results
                    self._collection = collection.compacted()
        return len(rows)

    def reset(self) -> None:
        """Remove every item. The training stays."""
        with self._writing() as collection:
            self._adopt(collection.emptied())

    def merge_from(self, other: "Changes", add_id: int = 0) -> None:
        """Move all of `other`'s items here, with `add_id` added to their ids."""
        self.check_compatible_for_merge(other)
        first, second = sorted((self, other), key=id)
        with first._writing(), second._writing():
            self.check_compatible_for_merge(other)  # either may have retrained meanwhile
            self._merge(other, checks.integer(add_id, "add_id", _LEAST_ID))

    def _merge(self, other: "Changes", add_id: int) -> None:
        theirs, table = other._collection, other._collection.ids
        rows = table.live_rows()
        if not len(rows):
            return
        ids, keys = table.ids_of(rows), table.keys.take(rows) if table.keys else None
        for extreme in (ids.min(), ids.max()):
            checks.integer(int(extreme) + add_id, "an id plus add_id", _LEAST_ID)
        supervision, emptied = (
            self._collection.supervision.merged(theirs.supervision, add_id),
            theirs.emptied(),
        )
        append = self._appending(theirs.encoded(rows), ids + add_id, keys)

        def move() -> None:
            append()
            self._collection.supervision = supervision
            other._adopt(emptied)

        self._lock.commit(move)

    def check_compatible_for_merge(self, other: "Changes") -> None:
        if not isinstance(other, Changes):
            raise TypeError(f"cannot merge from {type(other).__name__}: convert it with TASHIndex.from_faiss")
        if other is self:
            raise ValueError("cannot merge an index into itself")
        if not self._collection.same_model(other._collection):
            raise ValueError("cannot merge indexes with different models: train one, and fill clones of it")

    def refine(self, pairs: Any, similar: Any, *, vectors: Any = None) -> RefineReport:
        """Learn what "near" means from labelled pairs of ids, and re-encode. All or nothing."""
        with self._writing() as collection:
            refined, report = refine(collection, pairs, similar, vectors)
            self._adopt(refined)
        return report

    def undo_refine(self, *, vectors: Any = None) -> None:
        """Take back the latest `refine`: its labels and its model."""
        with self._writing() as collection:
            self._adopt(undo(collection, vectors))


def _ids_for(collection: Collection, count: int, ids: Array | None) -> Array:
    collection.check_room(count)
    if ids is None:
        return collection.ids.fresh(count)
    if ids.shape != (count,):
        raise ValueError(f"there are {count} vectors, so ids must have shape ({count},), not {ids.shape}")
    return ids
