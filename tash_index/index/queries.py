"""Reading an index: searches, vectors, keys and standalone codes."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.parallel import map_rows
from ..collection.collection import CHUNK
from ..collection.keys import checked_keys
from ..search import shortcut
from ..search.filters import select
from ..search.parameters import SearchParameters
from ..search.pipeline import Search
from ..search.ranges import within
from .state import IndexState

_ZERO = np.zeros((), np.float32)


class UnknownIdError(RuntimeError, LookupError):
    """An id is not in the index. FAISS raises RuntimeError for this."""


class Queries(IndexState):
    __slots__ = ()

    def _settings_with(self, params: Any, filter: Any) -> SearchParameters:
        settings = self._settings if params is None else self._settings.overridden(params)
        if filter is not None and settings.sel is not None:
            raise ValueError("give filter= or params.sel, not both")
        return settings if filter is None else replace(settings, sel=filter)

    def _search(self, settings: SearchParameters) -> Search:
        """Call it under the read lock."""
        collection = self._collection
        return Search(
            collection, settings, None if settings.sel is None else select(collection, settings.sel)
        )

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
        settings = (
            self._settings if params is None and filter is None else self._settings_with(params, filter)
        )
        with self._lock.reading():
            collection = self._collection
            results = shortcut.search(collection, settings, x, k) if settings.sel is None else None
            if results is None:
                x, k = checks.vectors(x, collection.layout.d), checks.integer(k, "k")
                scores, rows = self._search(settings).nearest(x, k, self.verbose)
                results = self._distances(scores), collection.ids.ids_of(rows)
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
            scores, rows = self._search(self._settings_with(params, filter)).nearest(x, k, self.verbose)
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
            limits, scores, rows = within(self._search(self._settings_with(params, filter)), x, bound)
            return limits, self._distances(scores), collection.ids.ids_of(rows)

    def assign(self, x: Any, k: int = 1, labels: Any = None) -> Array:
        """The ids that `search` finds."""
        return self.search(x, k, I=labels)[1]

    # Vectors, codes and keys

    def reconstruct(self, key: int, x: Any = None) -> Array:
        """The vector with this id: from the rerank store if there is one, else from its code."""
        key = checks.integer(key, "the id", -1 << 63)
        with self._lock.reading():
            collection = self._collection
            if (row := collection.ids.newest_row(key)) < 0:
                raise UnknownIdError(f"id {key} is not in the index")
            vector = collection.reconstruct_one(row)
        return vector if x is None else _deliver((vector,), x=x)[0]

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
