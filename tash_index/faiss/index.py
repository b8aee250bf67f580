"""FAISS's `Index`: its calls, made on a `TASHIndex` behind any transforms and id map."""

import warnings
from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.metrics import checked_metric
from ..index import UnknownIdError, access
from ..index.faiss_contents import reversed_through
from ..index.queries import _deliver
from ..operations.export import behind
from ..search.parameters import SearchParameters
from ..storage import equal_trees
from .handle import Handle, renumber
from .stand_in import StandIn, UnsupportedError, native_class, needs_native
from .tensors import preferring_tensors, with_tensors
from .transforms import transforms_from, transforms_tree


class Index(Handle, StandIn):
    """Arguments have FAISS's names. Any `numeric_type` becomes float32, and `xq_train` is not used."""

    _has_own_ids = True  # False while an item's id is its position, as in FAISS's flat indexes

    def __new__(cls, *args: Any, **options: Any) -> Any:
        native = native_class(cls)
        if native and not options and cls._wants_native(*args):
            return native(*args)
        return super().__new__(cls)

    @staticmethod
    def _wants_native(*args: Any) -> bool:
        """Whether these arguments of the constructor ask for what only FAISS's class can be."""
        return False

    @property
    def d(self) -> int:
        chain = self._chain
        return chain[0].d_in if chain else self._core.d

    @property
    def ntotal(self) -> int:
        return self._core.ntotal

    @property
    def is_trained(self) -> bool:
        return self._core.is_trained and all(transform.is_trained for transform in self._chain)

    @is_trained.setter
    def is_trained(self, value: bool) -> None:
        if value != self.is_trained:
            raise AttributeError(needs_native("changing is_trained"))

    @property
    def metric_type(self) -> int:
        return self._core.metric_type

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        if metric != self.metric_type:
            self._change_layout("metric_type", metric=checked_metric(metric))

    # Changes

    @with_tensors
    def train(self, x: Any, *, numeric_type: Any = None, xq_train: Any = None, **options: Any) -> None:
        if self.is_trained and self.ntotal:  # the codes need the model that made them
            checks.vectors(x, self.d)
            return
        for transform in self._chain:
            x = checks.vectors(x, transform.d_in)
            if not transform.is_trained:
                transform.train(x)
            x = transform.apply(x)
        self._core.train(x, **options)
        self._after_training()

    def _after_training(self) -> None:
        if self._inner is not None:
            self._inner._after_training()

    @with_tensors
    def add(self, x: Any, numeric_type: Any = None, **options: Any) -> None:
        x = self.transformed(x)
        if self._counts_from_ntotal():
            return self._core.add(x, **options)
        with access.writing(self._core):
            self._core.add_with_ids(x, self._next_ids(len(x)), **options)

    def add_sa_codes(self, codes: Any, ids: Any = None) -> None:
        with access.writing(self._core):
            self._core.add_sa_codes(codes, self._next_ids(len(codes)) if ids is None else ids)
        if ids is not None:
            self._note_own_ids()

    def _counts_from_ntotal(self) -> bool:
        with access.reading(self._core) as collection:
            return collection.ids.next_id == collection.ntotal

    def _next_ids(self, count: int) -> Array:
        """FAISS's ids for new items, unless one is taken. Call it with other writers kept out."""
        ids = self.ntotal + np.arange(count)
        if self._counts_from_ntotal() or not self._core.contains(ids).any():
            return ids
        with access.reading(self._core) as collection:
            fresh = collection.ids.fresh(count)
        message = "FAISS would give the new vectors ids that are in use, so they get ids above all others"
        warnings.warn(f"{message}; choose their ids with add_with_ids", stacklevel=4)
        return fresh

    @with_tensors
    def add_with_ids(self, x: Any, ids: Any, numeric_type: Any = None, **options: Any) -> None:
        self._core.add_with_ids(self.transformed(x), ids, **options)
        self._note_own_ids()

    def _note_own_ids(self) -> None:
        innermost = self._innermost
        if not innermost._under_id_map:  # else the ids are the map's
            innermost._has_own_ids = True

    @property
    def _numbers_by_position(self) -> bool:
        innermost = self._innermost
        return not (innermost._has_own_ids or innermost._under_id_map)

    def remove_ids(self, x: Any) -> int:
        if self._under_id_map:
            raise UnsupportedError(needs_native("remove_ids beneath an IndexIDMap, rather than on it,"))
        if not self._numbers_by_position:
            return self._core.remove_ids(x)
        with access.writing(self._core):
            if removed := self._core.remove_ids(x):
                renumber(self._core)
        return removed

    def check_compatible_for_merge(self, otherIndex: Any) -> None:
        self._core.check_compatible_for_merge(getattr(otherIndex, "tash_index", otherIndex))
        chains = self._chain, getattr(otherIndex, "_chain", ())
        if not equal_trees(*map(transforms_tree, chains)):
            raise ValueError("cannot merge indexes behind different transforms")

    def merge_from(self, otherIndex: Any, add_id: int = 0) -> None:
        self.check_compatible_for_merge(otherIndex)
        both_by_position = self._numbers_by_position and getattr(otherIndex, "_numbers_by_position", False)
        follows_on = both_by_position and add_id in (0, self.ntotal)
        other = getattr(otherIndex, "tash_index", otherIndex)
        self._core.merge_from(other, self.ntotal if follows_on else add_id)
        if not follows_on:
            self._note_own_ids()

    # Searches

    @with_tensors
    def search(self, x: Any, k: int, *, numeric_type: Any = None, **options: Any) -> tuple[Array, Array]:
        distances, ids = self._core.search(self.transformed(x), k, **options)
        self._count_search(len(ids))
        return distances, self._labels(ids, options)

    @with_tensors
    def assign(self, x: Any, k: int = 1, labels: Any = None) -> Array:
        return self.search(x, k, I=labels)[1]

    @with_tensors
    def range_search(self, x: Any, thresh: float, **options: Any) -> tuple[Array, Array, Array]:
        limits, distances, ids = self._core.range_search(self.transformed(x), thresh, **options)
        self._count_search(len(limits) - 1)
        return limits, distances, self._labels(ids, options)

    @with_tensors
    def search_and_reconstruct(self, x: Any, k: int, *, R: Any = None, **options: Any) -> Any:
        distances, ids, found = self._core.search_and_reconstruct(self.transformed(x), k, **options)
        self._count_search(len(ids))
        vectors = self._unmapped(found.reshape(ids.size, self._core.d), None).reshape(*ids.shape, self.d)
        return distances, self._labels(ids, options), _deliver((vectors,), R=R)[0]

    def _count_search(self, queries: int) -> None:
        if self._inner is not None:
            self._inner._count_search(queries)

    def _labels(self, ids: Array, options: dict[str, Any]) -> Array:
        """A search's `ids`, changed in place. Beneath an IndexIDMap, an item is known by its position."""
        if self._under_id_map:
            params = options.get("params") or SearchParameters()
            filters = options.get("filter"), options.get("filters"), SearchParameters().overridden(params).sel
            if any(each is not None for each in filters):
                raise UnsupportedError(needs_native("a selector beneath an IndexIDMap, rather than on it,"))
            with access.reading(self._core) as collection:
                table = collection.ids
                rows = table.newest_rows(ids[ids != -1])
                ids[ids != -1] = np.searchsorted(table.live_rows(), rows) if table.removed else rows
        return ids

    # Vectors and codes

    def _unmapped(self, vectors: Array, out: Any) -> Array:
        return _deliver((reversed_through(self._chain, vectors),), x=out)[0]

    @preferring_tensors
    def reconstruct(self, key: int, x: Any = None) -> Array:
        if self._under_id_map or self._chain:
            return _deliver((self.reconstruct_batch([key])[0],), x=x)[0]
        return self._core.reconstruct(key, x)

    @preferring_tensors
    def reconstruct_n(self, n0: int = 0, ni: int = -1, x: Any = None) -> Array:
        if not self._under_id_map:
            return self._unmapped(self._core.reconstruct_n(n0, ni), x)
        stop = self.ntotal if ni == -1 else n0 + checks.integer(ni, "ni", 0, self.ntotal)
        return self.reconstruct_batch(np.arange(n0, stop), x)

    def reconstruct_batch(self, key: Any, x: Any = None) -> Array:
        return self._unmapped(self._at(key) if self._under_id_map else self._core.reconstruct_batch(key), x)

    def _at(self, positions: Any) -> Array:
        positions = checks.ids(positions).ravel()
        with access.reading(self._core) as collection:
            if not ((positions >= 0) & (positions < collection.ntotal)).all():
                raise UnknownIdError("beneath an IndexIDMap, reconstruct takes positions below ntotal")
            table = collection.ids
            return collection.reconstruct(table.live_rows()[positions] if table.removed else positions)

    @with_tensors
    def sa_encode(self, x: Any, codes: Any = None) -> Array:
        return self._core.sa_encode(self.transformed(x), codes)

    @with_tensors
    def sa_decode(self, codes: Any, x: Any = None) -> Array:
        return self._unmapped(self._core.sa_decode(codes), x)

    def to_faiss(self) -> Any:
        copies = transforms_from(transforms_tree(self._chain))
        return behind(copies, self._standalone_core().to_faiss())
