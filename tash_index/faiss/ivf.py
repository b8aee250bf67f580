"""FAISS's `IndexIVF`: the quantizer, lists and direct map of an index with inverted lists."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..index import TASHIndex, UnknownIdError, access
from ..index.queries import _deliver
from ..operations.export_lists import centroids
from ..search.parameters import SearchParameters
from ..storage import Tree, equal_trees
from .index import Index
from .invlists import ListsView
from .stand_in import Fields, UnsupportedError, needs_native
from .tensors import with_tensors

# The first fields of FAISS's `IndexIVFStats`. Through SWIG, counting took a sixth of a single query's time.
_STATS = faiss.rev_swig_ptr(faiss.cast_integer_to_idx_t_ptr(int(faiss.cvar.indexIVF_stats.this)), 3).data
_NQ, _NLIST, _NDIS = range(3)


class IndexIVF(Index):
    HINTS: ClassVar = Index.HINTS | {
        "by_residual": True,
        "clustering_index": None,
        "cp": None,
        "max_codes": 0,
        "own_invlists": True,
        "parallel_mode": 0,
        "quantizer_trains_alone": 0,
        "direct_map_type": faiss.DirectMap.NoMap,
    }

    _rows_counted = 0  # of the core's `rows_scanned`, in FAISS's statistics
    _quantizer: Any = None
    _quantizer_kind = "Flat"  # the factory string of a quantizer that this index makes
    _quantizer_model: Tree | None = None  # the model whose centroids it holds

    def _attach(self, core: TASHIndex, **fields: Any) -> None:
        super()._attach(core, cp=faiss.ClusteringParameters(), _rows_counted=core.rows_scanned, **fields)

    def _count_search(self, queries: int) -> None:
        scanned = self._core.rows_scanned
        counted = self._rows_counted
        vars(self)["_rows_counted"] = scanned  # `__setattr__` is slow beside a search
        _STATS[_NDIS] += scanned - counted if scanned >= counted else scanned  # a new model starts again
        _STATS[_NQ] += queries

    def _take_quantizer(self, quantizer: Any) -> None:
        if quantizer.d != self.d:
            raise ValueError(f"the quantizer has dimension {quantizer.d}, but the index has {self.d}")
        if quantizer.ntotal:
            cause = needs_native("using the centroids that the quantizer holds")
            warnings.warn(f"{cause}; this index will learn its own", stacklevel=4)
        else:
            self._quantizer = quantizer

    @property
    def quantizer(self) -> Any:
        """A copy of the centroids: in the constructor's quantizer while that is empty, else in a new one."""
        with access.writing(self._core) as collection:
            model = None if collection.store is None else collection.store.model()
            stale = model is not None and not equal_trees(model, self._quantizer_model or {})
            if self._quantizer is None or (stale and self._quantizer.ntotal):
                self._quantizer = faiss.index_factory(self.d, self._quantizer_kind, self.metric_type)
            if stale:
                points = centroids(collection)
                if not self._quantizer.is_trained:
                    self._quantizer.train(points)
                self._quantizer.add(points)
                self._quantizer_model = model
            return self._quantizer

    def _after_training(self) -> None:
        if self._quantizer is not None:
            _ = self.quantizer  # programs read the centroids from the object that they passed in

    def _description(self) -> Tree:
        return super()._description() | {"quantizer": self._quantizer_kind}

    def _restore(self, description: Tree) -> None:
        super()._restore(description)
        self._quantizer_kind = str(description.get("quantizer", "Flat"))

    # The lists

    @property
    def invlists(self) -> ListsView:
        return ListsView(self._core, self._under_id_map)

    def get_list_size(self, list_no: int) -> int:
        return self.invlists.list_size(list_no)

    def check_ids_sorted(self) -> bool:
        listing = self.invlists.listing()
        descents = np.flatnonzero(np.diff(listing.ids) < 0) + 1
        return bool(np.isin(descents, listing.starts).all())

    def copy_subset_to(self, other: "IndexIVF", subset_type: int, a1: int, a2: int) -> None:
        self.check_compatible_for_merge(other)
        with access.reading(self._core) as collection:
            listing = self.invlists.listing()
            taken = listing.subset(subset_type, a1, a2)
            if not taken.any():
                return
            codes = np.hstack([part for part in collection.encoded(listing.rows[taken]) if part is not None])
        other.add_sa_codes(codes, listing.ids[taken])

    @with_tensors
    def search_preassigned(
        self, x: Any, k: int, Iq: Any, Dq: Any, *, D: Any = None, I: Any = None
    ) -> tuple[Array, Array]:
        """`Iq` is (n, nprobe): the lists that each query is to search."""
        shape = len(x), checks.integer(k, "k")
        distances = np.empty(shape, np.float32)
        labels = np.empty(shape, np.int64)
        for at, (query, params) in enumerate(self._within_lists(x, Iq)):
            distances[at], labels[at] = self._core.search(query, k, params=params)
        return _deliver((distances, labels), D=D, I=I)

    def range_search_preassigned(self, x: Any, thresh: float, Iq: Any, Dq: Any) -> tuple[Array, Array, Array]:
        found = [self._core.range_search(query, thresh, params=p) for query, p in self._within_lists(x, Iq)]
        limits = np.cumsum([0, *(len(each[1]) for each in found)]).astype(np.uint64)
        distances = np.concatenate([np.empty(0, np.float32), *(each[1] for each in found)])
        labels = np.concatenate([np.empty(0, np.int64), *(each[2] for each in found)])
        return limits, distances, labels

    def _within_lists(self, x: Any, numbers: Any) -> Iterator[tuple[Array, SearchParameters]]:
        """Each query, as (1, d), with a filter that allows the items of its lists. -1 is no list."""
        if self._under_id_map:
            raise UnsupportedError(needs_native("a preassigned search beneath an IndexIDMap"))
        listing = self.invlists.listing()
        for query, own in zip(checks.vectors(x, self.d), checks.ids(numbers, "Iq"), strict=True):
            ids = np.concatenate([listing.ids[:0], *map(listing.ids_in, own[own >= 0])])
            yield query[None], SearchParameters(nprobe=self.nlist, sel=ids)

    # `reconstruct` and `remove_ids` always work, so a direct map is only remembered

    @property
    def direct_map(self) -> Any:
        kind = self.direct_map_type
        return Fields(type=kind, no=lambda: kind == faiss.DirectMap.NoMap)

    def set_direct_map_type(self, kind: int) -> None:
        self.direct_map_type = kind

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.direct_map_type = faiss.DirectMap.Array if new_maintain_direct_map else faiss.DirectMap.NoMap

    @with_tensors
    def update_vectors(self, keys: Any, x: Any) -> None:
        ids = checks.ids(keys)
        x = checks.vectors(x, self.d)
        if ids.shape != (len(x),):
            raise ValueError(f"there are {len(x)} vectors, so keys must have shape ({len(x)},)")
        last = list({key: place for place, key in enumerate(ids.tolist())}.values())
        with access.writing(self._core):
            if not (known := self.contains(ids)).all():
                raise UnknownIdError(f"id {ids[known.argmin()]} is not in the index")
            self.remove_ids(ids)
            self.add_with_ids(x[last], ids[last])
