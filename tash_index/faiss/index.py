"""FAISS's `Index`: its calls, made on a `TASHIndex` behind any transforms and id map."""

from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.metrics import checked_metric
from ..index import UnknownIdError, access
from ..index.migrate import reversed_through
from ..index.queries import _deliver
from ..operations.export import behind
from ..search.parameters import SearchParameters
from ..storage import equal_trees
from .handle import Handle
from .stand_in import StandIn, UnsupportedError, native_class, needs_native
from .transforms import transforms_from, transforms_tree


class Index(Handle, StandIn):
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

    @property
    def metric_type(self) -> int:
        return self._core.metric_type

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        if metric != self.metric_type:
            self._change_layout("metric_type", metric=checked_metric(metric))

    # Changes

    def train(self, x: Any, **options: Any) -> None:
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

    def add(self, x: Any, **options: Any) -> None:
        self._core.add(self._mapped(x), **options)

    def add_with_ids(self, x: Any, ids: Any, **options: Any) -> None:
        self._core.add_with_ids(self._mapped(x), ids, **options)

    def remove_ids(self, ids: Any) -> int:
        if self._under_id_map:
            raise UnsupportedError(needs_native("remove_ids beneath an IndexIDMap, rather than on it,"))
        return self._core.remove_ids(ids)

    def check_compatible_for_merge(self, other: Any) -> None:
        is_handle = isinstance(other, Handle)
        self._core.check_compatible_for_merge(other._core if is_handle else other)
        if not equal_trees(transforms_tree(self._chain), transforms_tree(other._chain if is_handle else ())):
            raise ValueError("cannot merge indexes behind different transforms")

    def merge_from(self, other: Any, add_id: int = 0) -> None:
        self.check_compatible_for_merge(other)
        self._core.merge_from(other._core if isinstance(other, Handle) else other, add_id)

    # Searches

    def search(self, x: Any, k: int, **options: Any) -> tuple[Array, Array]:
        distances, ids = self._core.search(self._mapped(x), k, **options)
        return distances, self._labels(ids, options)

    def assign(self, x: Any, k: int = 1, labels: Any = None) -> Array:
        return self.search(x, k, I=labels)[1]

    def range_search(self, x: Any, radius: float, **options: Any) -> tuple[Array, Array, Array]:
        limits, distances, ids = self._core.range_search(self._mapped(x), radius, **options)
        return limits, distances, self._labels(ids, options)

    def search_and_reconstruct(self, x: Any, k: int, *, R: Any = None, **options: Any) -> Any:
        distances, ids, found = self._core.search_and_reconstruct(self._mapped(x), k, **options)
        vectors = self._unmapped(found.reshape(ids.size, self._core.d), None).reshape(*ids.shape, self.d)
        return distances, self._labels(ids, options), _deliver((vectors,), R=R)[0]

    def _labels(self, ids: Array, options: dict[str, Any]) -> Array:
        """A search's `ids`, changed in place. Beneath an IndexIDMap, an item is known by its position."""
        if self._under_id_map:
            params = options.get("params") or SearchParameters()
            if options.get("filter") is not None or SearchParameters().overridden(params).sel is not None:
                raise UnsupportedError(needs_native("a selector beneath an IndexIDMap, rather than on it,"))
            with access.reading(self._core) as collection:
                table = collection.ids
                rows = table.newest_rows(ids[ids != -1])
                ids[ids != -1] = np.searchsorted(table.live_rows(), rows) if table.removed else rows
        return ids

    # Vectors and codes

    def _unmapped(self, vectors: Array, out: Any) -> Array:
        return _deliver((reversed_through(self._chain, vectors),), x=out)[0]

    def reconstruct(self, key: int, x: Any = None) -> Array:
        if self._under_id_map or self._chain:
            return _deliver((self.reconstruct_batch([key])[0],), x=x)[0]
        return self._core.reconstruct(key, x)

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

    def sa_encode(self, x: Any, codes: Any = None) -> Array:
        return self._core.sa_encode(self._mapped(x), codes)

    def sa_decode(self, codes: Any, x: Any = None) -> Array:
        return self._unmapped(self._core.sa_decode(codes), x)

    def to_faiss(self) -> Any:
        copies = transforms_from(transforms_tree(self._chain))
        return behind(copies, self._core.to_faiss())
