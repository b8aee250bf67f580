"""`TASHIndex`: FAISS's interface over any store. Checks input, takes locks, and delegates."""

import copy
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import faiss
import numpy as np

from . import checks, progress, tuning
from .arrays import Array
from .collection import CHUNK, Collection, Encoded
from .keys import checked_keys
from .layout import checked_layout
from .locking import IndexLock
from .parallel import map_rows
from .parameters import SearchParameters
from .searching import Search, default_k_factor, effort
from .selectors import selected_rows
from .storage import File, Tree, read_tree, write_tree
from .storage.tree import tree_bytes
from .stores.inverted import InvertedStore, default_nprobe
from .stores.protocol import Metric
from .upkeep import Upkeep, wants_compacting

if TYPE_CHECKING:
    from .refinement import RefineReport

FILE_KIND = "index"
_ZERO = np.zeros((), np.float32)


class UnknownIdError(RuntimeError, LookupError):
    """An id is not in the index. FAISS raises RuntimeError for this."""


class TASHIndex:
    """An approximate nearest-neighbour index on learned binary codes. Safe to share between threads.

    With `nlist` (a number, or "auto") the codes are kept in inverted lists, the replacement for IVF/PQ;
    with `nhash` in a `faiss.IndexBinaryMultiHash`; with neither in a `faiss.IndexBinaryFlat`. `rerank`
    ("sq8", "fp16" or "float32") also keeps the vectors, to re-score the best candidates.
    """

    __slots__ = ("__weakref__", "_collection", "_lock", "_settings", "_upkeep", "verbose")

    def __init__(
        self,
        d: int,
        nbits: int | None = None,
        *,
        nlist: int | str | None = None,
        nhash: int | None = None,
        metric: str | int = "l2",
        rerank: str | None = None,
        seed: int = 0,
    ) -> None:
        self._collection = Collection.untrained(checked_layout(d, nbits, metric, nlist, nhash, rerank, seed))
        self._settings, self._lock, self._upkeep = SearchParameters(), IndexLock(), Upkeep()
        self.verbose = False

    def __repr__(self) -> str:
        given = ", ".join(f"{k}={v!r}" for k, v in self._collection.layout._asdict().items() if v is not None)
        return f"<{type(self).__name__} {given}, ntotal={self.ntotal}>"

    # What the index is

    @property
    def d(self) -> int:
        return self._collection.layout.d

    @property
    def nbits(self) -> int:
        return self._collection.layout.nbits

    @property
    def code_size(self) -> int:
        return self.nbits // 8

    @property
    def metric(self) -> Metric:
        return self._collection.layout.metric

    @property
    def metric_type(self) -> int:
        return faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT

    @property
    def rerank(self) -> str | None:
        return self._collection.layout.rerank

    @property
    def nhash(self) -> int | None:
        return self._collection.layout.nhash

    @property
    def nlist(self) -> int:
        """0 for the Hamming stores, and for "auto" until trained."""
        store, asked = self._collection.store, self._collection.layout.nlist
        return asked if isinstance(asked, int) else store.nlist if isinstance(store, InvertedStore) else 0

    @property
    def is_trained(self) -> bool:
        return self._collection.store is not None

    @property
    def ntotal(self) -> int:
        with self._lock.reading():
            return self._collection.ntotal

    @property
    def ids(self) -> Array:
        """The ids of all items, in the order they were added."""
        with self._lock.reading():
            table = self._collection.ids
            return table.ids_of(table.live_rows())

    @property
    def nbytes(self) -> int:
        """The size of the model, codes, ids and rerank store: what a file of the index holds."""
        with self._lock.reading():
            return tree_bytes(self._collection.tree())

    @property
    def model_nbytes(self) -> int:
        """The part of `nbytes` that does not grow with the number of items."""
        return tree_bytes(self._collection.model())

    # Search settings

    @property
    def nprobe(self) -> int:
        """How many inverted lists a search scans, at least."""
        nlist = self.nlist
        wanted = self._settings.nprobe or default_nprobe(nlist)
        return min(wanted, nlist) if nlist else wanted

    @nprobe.setter
    def nprobe(self, value: int) -> None:
        self._settings = replace(self._settings, nprobe=value)

    @property
    def k_factor(self) -> float:
        """The rerank store re-scores `k * k_factor` candidates."""
        return self._settings.k_factor or default_k_factor(self._collection)

    @k_factor.setter
    def k_factor(self, value: float) -> None:
        self._settings = replace(self._settings, k_factor=value)

    @property
    def nflip(self) -> int:
        """How many bits of each hash key the multi-index store flips."""
        return effort(self._collection, self._settings) if self.nhash else 0

    @nflip.setter
    def nflip(self, value: int) -> None:
        self._settings = replace(self._settings, nflip=value)

    def tune(
        self,
        target_recall: float = 0.95,
        k: int = 10,
        *,
        queries: Any = None,
        vectors: Any = None,
        warn: bool = True,
    ) -> tuning.TuneReport:
        """Adopt the cheapest settings that reach the recall, or warn and adopt the best there are.

        `queries` default to a sample of the items. `vectors`, in the order of `ids`, give the ground truth.
        """
        with self._writing() as collection:
            report = tuning.tune(collection, target_recall, k, queries, vectors)
            self._settings = SearchParameters(report.nprobe, report.k_factor, report.nflip)
        if warn and not report.reached:
            cure = "a finer rerank store or more bits" if self.rerank else "a rerank store or more bits"
            message = (
                f"no setting reaches recall {target_recall}: the best is {report.recall:.3f}; use {cure}"
            )
            warnings.warn(message, stacklevel=2)
        return report

    # Changes

    @contextmanager
    def _writing(self) -> Iterator[Collection]:
        """Excludes other writers, but not readers."""
        with self._lock.writing, progress.shown(bool(self.verbose)):
            yield self._collection

    def _adopt(self, retrained: Collection) -> None:
        self._collection, self._upkeep = retrained, Upkeep()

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
        with self._writing() as collection:
            ids = _ids_for(collection, len(x), ids)
            if len(x):
                self._append(collection.encode(x), ids, keys)

    def _append(self, encoded: Encoded, ids: Array, keys: Any = None) -> None:
        collection, upkeep = self._collection, self._upkeep
        ntotal = collection.ntotal + len(ids)
        upkeep.observe(collection, encoded)
        if upkeep.wants_training(collection, ntotal):
            grown = collection.compacted()
            grown.append(encoded, ids, keys)
            self._adopt(grown.retrained(grown.reconstruct))
        else:
            upkeep.warn_of_decay(collection, ntotal)
            self._lock.commit(lambda: collection.append(encoded, ids, keys))

    def remove_ids(self, ids: Any) -> int:
        """Remove the items with these ids, or those of a FAISS selector. Returns how many there were."""
        with self._writing() as collection:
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

    def merge_from(self, other: "TASHIndex", add_id: int = 0) -> None:
        """Move all of `other`'s items here, with `add_id` added to their ids."""
        add_id = checks.integer(add_id, "add_id", np.iinfo(np.int64).min)
        self.check_compatible_for_merge(other)
        first, second = sorted((self, other), key=id)
        with first._writing(), second._writing():
            self.check_compatible_for_merge(other)
            theirs, table = other._collection, other._collection.ids
            rows = table.live_rows()
            ids = table.ids_of(rows)
            if len(rows):
                for extreme in (ids.min(), ids.max()):
                    checks.integer(int(extreme) + add_id, "an id plus add_id", np.iinfo(np.int64).min)
                emptied = theirs.emptied()
                self._append(
                    theirs.encoded(rows), ids + add_id, table.keys.take(rows) if table.keys else None
                )
                self._collection.supervision = self._collection.supervision.merged(theirs.supervision, add_id)
                other._adopt(emptied)

    def check_compatible_for_merge(self, other: "TASHIndex") -> None:
        if not isinstance(other, TASHIndex):
            raise TypeError(f"cannot merge from {type(other).__name__}: convert it with TASHIndex.from_faiss")
        if other is self:
            raise ValueError("cannot merge an index into itself")
        if not self._collection.same_model(other._collection):
            raise ValueError("cannot merge indexes with different models: train one, and fill clones of it")

    def refine(self, pairs: Any, similar: Any, *, vectors: Any = None) -> "RefineReport":
        """Learn what "near" means from labelled pairs of ids, and re-encode. All or nothing."""
        from .refinement import refine

        with self._writing() as collection:
            refined, report = refine(collection, pairs, similar, vectors)
            self._adopt(refined)
        return report

    def undo_refine(self, *, vectors: Any = None) -> None:
        """Take back the latest `refine`: its labels and its model."""
        from .refinement import undo

        with self._writing() as collection:
            self._adopt(undo(collection, vectors))

    # Searching

    def _settings_with(self, params: Any, filter: Any) -> SearchParameters:
        settings = self._settings if params is None else self._settings.overridden(params)
        if filter is not None and settings.sel is not None:
            raise ValueError("give filter= or params.sel, not both")
        return settings if filter is None else replace(settings, sel=filter)

    def _distances(self, scores: Array) -> Array:
        if self._collection.layout.metric == "l2":
            return np.maximum(scores, _ZERO, out=scores)
        return np.negative(scores, out=scores)

    def search(
        self, x: Any, k: int, *, params: Any = None, D: Any = None, I: Any = None, filter: Any = None
    ) -> tuple[Array, Array]:
        """float32 distances and int64 ids, (n, k), best first and padded with -1.

        `filter` limits the search to some ids: the ids themselves, or a FAISS selector.
        """
        x, k = checks.vectors(x, self._collection.layout.d), checks.integer(k, "k")
        settings = self._settings_with(params, filter)
        with self._lock.reading():
            collection = self._collection
            scores, rows = Search(collection, settings).nearest(x, k, self.verbose)
            ids = collection.ids.ids_of(rows)
        results = self._distances(scores), ids
        return results if D is None and I is None else _deliver(results, D=D, I=I)

    def search_and_reconstruct(
        self,
        x: Any,
        k: int,
        *,
        params: Any = None,
        D: Any = None,
        I: Any = None,
        R: Any = None,
        filter: Any = None,
    ) -> tuple[Array, Array, Array]:
        """As `search`, with the (n, k, d) vectors found; NaN where an id is padding."""
        x, k = checks.vectors(x, self.d), checks.integer(k, "k")
        with self._lock.reading():
            collection = self._collection
            scores, rows = Search(collection, self._settings_with(params, filter)).nearest(x, k, self.verbose)
            vectors = np.full((*rows.shape, self.d), np.nan, np.float32)
            vectors[rows >= 0] = collection.reconstruct(rows[rows >= 0])
            ids = collection.ids.ids_of(rows)
        return _deliver((self._distances(scores), ids, vectors), D=D, I=I, R=R)

    def range_search(
        self, x: Any, radius: float, *, params: Any = None, filter: Any = None
    ) -> tuple[Array, Array, Array]:
        """`(lims, D, I)` of the items with a squared distance below `radius`, or a similarity above it."""
        x, radius = checks.vectors(x, self.d), checks.real(radius, "radius")
        is_l2 = self.metric == "l2"
        with np.errstate(over="ignore"):
            bound = np.float32(-np.inf if is_l2 and radius <= 0 else radius if is_l2 else -radius)
        with self._lock.reading():
            collection = self._collection
            limits, scores, rows = Search(collection, self._settings_with(params, filter)).within(x, bound)
            return limits, self._distances(scores), collection.ids.ids_of(rows)

    def assign(self, x: Any, k: int = 1, labels: Any = None) -> Array:
        """The ids that `search` finds."""
        return self.search(x, k, I=labels)[1]

    # Vectors, codes and keys

    def reconstruct(self, key: int, x: Any = None) -> Array:
        """The vector with this id: from the rerank store if there is one, else from its code."""
        return _deliver(
            (self.reconstruct_batch([checks.integer(key, "the id", np.iinfo(np.int64).min)])[0],), x=x
        )[0]

    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Array:
        """The vectors with the `ni` ids from `n0` on; by default, as many as there are items."""
        n0 = checks.integer(n0, "n0", np.iinfo(np.int64).min)
        ni = checks.integer(max(self.ntotal - n0, 0) if ni == -1 else ni, "ni", 0, self.ntotal)
        return self.reconstruct_batch(n0 + np.arange(ni), x)

    def reconstruct_batch(self, key: Any, x: Any = None) -> Array:
        ids = checks.ids(key).ravel()
        with self._lock.reading():
            collection = self._collection
            rows = collection.ids.newest_rows(ids)
            if len(rows) and rows.min() < 0:
                raise UnknownIdError(f"id {ids[rows.argmin()]} is not in the index")
            return _deliver((collection.reconstruct(rows),), x=x)[0]

    def contains(self, ids: Any) -> Array:
        """A bool for each id."""
        ids = checks.ids(ids)
        with self._lock.reading():
            return self._collection.ids.newest_rows(ids.ravel()).reshape(ids.shape) >= 0

    def keys_of(self, ids: Any) -> Array:
        """The string keys of these ids, as objects in the same shape; None where there is none."""
        ids = checks.ids(ids)
        with self._lock.reading():
            table = self._collection.ids
            keys = table.keys.take(table.newest_rows(ids.ravel())).to_numpy(zero_copy_only=False)
        keys[keys == ""] = None
        return keys.reshape(ids.shape)

    def ids_with_keys(self, keys: Any) -> Array:
        """The ids of all items that have one of these string keys."""
        keys = checked_keys(keys)
        with self._lock.reading():
            table = self._collection.ids
            rows = table.keys.rows_with(keys)
            return table.ids_of(rows[table.live[rows]])

    def encode(self, x: Any) -> Array:
        """The packed bits that the index would hold for `x`: uint8 (n, nbits / 8)."""
        x, collection = checks.vectors(x, self.d), self._collection
        store, space, size = collection.trained_store("encode"), collection.space, self.code_size
        return np.ascontiguousarray(
            map_rows(lambda rows: store.encode(space.apply(rows))[:, :size], x, CHUNK)
        )

    @property
    def binary_index(self) -> Any:
        """The FAISS index that holds a Hamming store's codes, in the order of `ids`. Do not change it."""
        with self._writing() as collection:
            if collection.layout.nlist is not None:
                raise AttributeError("inverted lists have no binary_index; to_faiss() exports them")
            if collection.ids.removed:
                self._collection = collection = collection.compacted()
            return collection.trained_store("binary_index").binary_index  # type: ignore[attr-defined]

    def sa_code_size(self) -> int:
        """Bytes in a standalone code: the bits, the row's other fields, and its rerank vector."""
        return self._collection.standalone_size()

    def sa_encode(self, x: Any, codes: Any = None) -> Array:
        x, collection = checks.vectors(x, self.d), self._collection
        collection.trained_store("sa_encode")
        return _deliver(
            (np.hstack([part for part in collection.encode(x) if part is not None]),), codes=codes
        )[0]

    def sa_decode(self, codes: Any, x: Any = None) -> Array:
        collection = self._collection
        return _deliver((collection.decode(collection.split_standalone(codes)),), x=x)[0]

    def add_sa_codes(self, codes: Any, ids: Any = None) -> None:
        with self._writing() as collection:
            encoded = collection.split_standalone(codes)
            ids = _ids_for(collection, len(codes), None if ids is None else checks.ids(ids))
            self._append(encoded, ids)

    # Other forms

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` with a row per item: `id`, `key` if any has one, `code`, and `vector` if kept."""
        from .table import as_table

        with self._lock.reading():
            return as_table(self._collection)

    def to_faiss(self) -> Any:
        """A native FAISS index that ranks as the codes do."""
        from .export import to_faiss

        with self._writing() as collection:
            return to_faiss(collection, self.nprobe)

    @classmethod
    def from_faiss(cls, index: Any, **options: Any) -> "TASHIndex":
        """The vectors and ids of any FAISS index that can reconstruct. `options` go to the constructor."""
        from .migrate import from_faiss

        return from_faiss(index, **options)

    @contextmanager
    def frozen_tree(self) -> Iterator[Tree]:
        """The whole index as a tree for `storage.write_tree`. Changes wait for the block; searches go on."""
        with self._writing() as collection:
            settings = {name: value for name, value in vars(self._settings).items() if value is not None}
            yield collection.tree() | {"settings": settings, "drifted_rows": self._upkeep.drifted_rows}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        """The index that `frozen_tree` described."""
        index = cls(**tree["layout"])
        index._collection = Collection.restore(tree, index._collection.layout)
        index._settings = SearchParameters(**tree["settings"], sel=None)
        index._upkeep.drifted_rows = checks.integer(tree["drifted_rows"], "drifted_rows", 0)
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize_index, (serialize_index(self).tobytes(),), (None, {"verbose": self.verbose})


def _ids_for(collection: Collection, count: int, ids: Array | None) -> Array:
    if ids is None:
        return collection.ids.fresh(count)
    if ids.shape != (count,):
        raise ValueError(f"there are {count} vectors, so ids must have shape ({count},), not {ids.shape}")
    return ids


def _deliver(results: tuple[Array, ...], **outputs: Any) -> Any:
    """`results`, each copied into the caller's own array where one is given."""
    given = [
        (name, out, result)
        for (name, out), result in zip(outputs.items(), results, strict=True)
        if out is not None
    ]
    for name, out, result in given:
        if not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (result.shape, result.dtype):
            raise ValueError(f"{name} must be a {result.dtype} array of shape {result.shape}")
    for _, out, result in given:
        out[...] = result
    return tuple(
        result if out is None else out for out, result in zip(outputs.values(), results, strict=True)
    )


def write_index(index: TASHIndex, file: File) -> None:
    """Save to a path, atomically and durably, or to a binary file object."""
    if not isinstance(index, TASHIndex):
        raise TypeError(f"write_index takes a TASHIndex and then a path, not a {type(index).__name__}")
    with index.frozen_tree() as tree:
        write_tree(file, FILE_KIND, tree)


def read_index(file: File, mmap: bool = False) -> TASHIndex:
    """Verify and load. With `mmap`, the lists and the rerank store stay in the file, copied on write."""
    return read_tree(file, FILE_KIND, TASHIndex.from_tree, mmap)


def serialize_index(index: TASHIndex) -> Array:
    """The bytes of the index's file, as uint8."""
    buffer = io.BytesIO()
    write_index(index, buffer)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def deserialize_index(data: Any) -> TASHIndex:
    return read_index(io.BytesIO(data))


def clone_index(index: TASHIndex) -> TASHIndex:
    return copy.copy(index)
