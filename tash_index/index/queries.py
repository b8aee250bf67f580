"""Reading an index: searches, vectors, keys and standalone codes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ..base import checks, progress
from ..base.arrays import Array
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, Collection
from ..collection.keys import checked_keys
from ..operations.table import results_table
from ..search.filters import select
from ..search.groups import search_each
from ..search.parameters import SearchParameters
from ..search.pipeline import Search, search_directly, search_few_directly
from ..search.ranges import within
from ..search.selection import Selection
from .state import IndexState

_ZERO = np.zeros((), np.float32)


class UnknownIdError(RuntimeError, LookupError):
    """An id is not in the index. FAISS raises RuntimeError for this."""


class Queries(IndexState):
    __slots__ = ()

    def _settings_and_filter(self, params: Any, filter: Any) -> tuple[SearchParameters, Any]:
        """The settings of one call, and its filter, however that was given."""
        settings = self._settings
        if params is not None:
            collection = self._collection
            own, given, settings = collection.last_params
            if own is not self._settings or given is not params:
                own = self._settings
                settings = own.overridden(params).checked_for(collection.layout)
                if type(params) is SearchParameters and params.sel is None:  # FAISS's can be changed
                    collection.last_params = own, params, settings
        if filter is not None and settings.sel is not None:
            raise ValueError("give filter= or params.sel, not both")
        return settings, settings.sel if filter is None else filter

    def _search(self, collection: Collection, settings: SearchParameters, filter: Any) -> Search:
        """Call it under the read lock, with the collection as read once: a writer may swap in another."""
        is_selected = filter is None or isinstance(filter, Selection)
        return Search(collection, settings, filter if is_selected else select(collection, filter))

    def _nearest(
        self,
        collection: Collection,
        settings: SearchParameters,
        x: Any,
        k: int,
        filter: Any,
        filters: Any = None,
    ) -> tuple[Array, Array]:
        """Distances and rows, (n, k)."""
        if filters is not None:
            return self._each(collection, settings, x, k, filter, filters, as_ids=False)
        x = checks.vectors(x, collection.layout.d)
        scores, rows = self._search(collection, settings, filter).nearest(
            x, checks.integer(k, "k"), self.verbose
        )
        return self._distances(scores), rows

    def _found(
        self, collection: Collection, settings: SearchParameters, x: Any, k: int, selection: Selection | None
    ) -> tuple[Array, Array]:
        """Distances and ids, (n, k)."""
        if (results := search_directly(collection, settings, selection, x, k, self.verbose)) is not None:
            return results
        distances, rows = self._nearest(collection, settings, x, k, selection)
        return distances, collection.ids.ids_of(rows)

    def _each(
        self,
        collection: Collection,
        settings: SearchParameters,
        x: Any,
        k: int,
        filter: Any,
        filters: Any,
        as_ids: bool,
    ) -> tuple[Array, Array]:
        """`_nearest` or `_found`, with one of `filters` for each query."""
        if filter is not None:
            raise ValueError("give filters=, or one filter for all queries, not both")
        x = checks.vectors(x, collection.layout.d)
        k = checks.integer(k, "k")
        method = self._found if as_ids else self._nearest

        def answer(selection: Selection | None, some: Array) -> tuple[Array, Array]:
            return method(collection, settings, some, k, selection)

        def finish(scores: Array, rows: Array) -> tuple[Array, Array]:
            return self._distances(scores), collection.ids.ids_of(rows) if as_ids else rows

        with progress.shown(self.verbose):
            return search_each(collection, x, k, filters, answer, finish)

    def _distances(self, scores: Array) -> Array:
        if self._collection.layout.metric == "l2":
            return np.maximum(scores, _ZERO, out=scores)
        return np.negative(scores, out=scores)

    def search(
        self,
        x: Any,
        k: int,
        *,
        params: Any = None,
        D: Any = None,
        I: Any = None,
        filter: Any = None,
        filters: Any = None,
    ) -> tuple[Array, Array]:
        """float32 distances and int64 ids, (n, k), best first and padded with -1.

        `filter` limits the search to some items: a dict of conditions on their columns, their ids or keys,
        a bool for each id, or a FAISS selector. `filters` is a list with one of those, or None, per query.
        """
        settings = self._settings
        if params is not None:
            settings, filter = self._settings_and_filter(params, filter)
        with self._lock.reading():
            collection = self._collection
            if filters is not None:
                results = self._each(collection, settings, x, k, filter, filters, as_ids=True)
            elif filter is not None:
                few = search_few_directly(collection, filter, x, k)
                results = few or self._found(collection, settings, x, k, select(collection, filter))
            else:
                last_settings, last_k, call = collection.last_call
                is_repeat = settings is last_settings and k is last_k
                results = (is_repeat and call(x)) or self._found(collection, settings, x, k, None)
        return results if D is None and I is None else _deliver(results, D=D, I=I)

    def query(
        self,
        x: Any,
        k: int,
        *,
        params: Any = None,
        filter: Any = None,
        filters: Any = None,
        columns: Iterable[str] | None = None,
    ) -> pa.Table:
        """As `search`, as a table with a row per result, all read from the index at one moment.

        It has `query`, `rank` (from 1), `id`, `key` if any item has one, `distance`, and then the named
        `columns`, by default all.
        """
        names = [columns] if isinstance(columns, str) else columns
        settings, filter = self._settings_and_filter(params, filter)
        with self._lock.reading():
            collection = self._collection
            distances, rows = self._nearest(collection, settings, x, k, filter, filters)
            return results_table(collection.ids, distances, rows, names)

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
        filters: Any = None,
    ) -> tuple[Array, Array, Array]:
        """As `search`, with the (n, k, d) vectors found; NaN where an id is padding."""
        settings, filter = self._settings_and_filter(params, filter)
        with self._lock.reading():
            collection = self._collection
            distances, rows = self._nearest(collection, settings, x, k, filter, filters)
            vectors = np.full((*rows.shape, self.d), np.nan, np.float32)
            vectors[rows >= 0] = collection.reconstruct(rows[rows >= 0])
            ids = collection.ids.ids_of(rows)
        return _deliver((distances, ids, vectors), D=D, I=I, R=R)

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
            search = self._search(collection, *self._settings_and_filter(params, filter))
            limits, scores, rows = within(search, x, bound)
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
            keys = table.keys.take(table.newest_rows(ids.ravel()), missing=None)
        return keys.to_numpy(zero_copy_only=False).reshape(ids.shape)

    def ids_with_keys(self, keys: Any) -> Array:
        """The ids of all items that have one of these string keys, in the order of the keys."""
        keys = checked_keys(keys)
        with self._lock.reading():
            table = self._collection.ids
            return table.ids_of(table.rows_with_keys(keys).copy())

    @property
    def schema(self) -> pa.Schema:
        """The names and types of the columns."""
        return self._collection.ids.columns.schema

    def encode(self, x: Any) -> Array:
        """The packed bits that the index would hold for `x`: uint8 (n, nbits / 8)."""
        x, collection = checks.vectors(x, self.d), self._collection
        store, space = collection.trained_store("encode"), collection.space
        size = collection.layout.nbits // 8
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
