"""FAISS's `IndexIVF`: the quantizer and direct map of an index with inverted lists."""

import warnings
from typing import Any, ClassVar

import faiss

from ..base import checks
from ..index import TASHIndex, UnknownIdError, access
from ..operations.export import centroids
from ..storage import Tree, equal_trees
from .index import Index
from .stand_in import Fields, needs_native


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

    _quantizer: Any = None
    _quantizer_model: Tree | None = None  # the model whose centroids it holds

    def _attach(self, core: TASHIndex, **fields: Any) -> None:
        super()._attach(core, cp=faiss.ClusteringParameters(), **fields)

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
                self._quantizer = faiss.IndexFlat(self.d, self.metric_type)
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

    # `reconstruct` and `remove_ids` always work, so a direct map is only remembered

    @property
    def direct_map(self) -> Any:
        kind = self.direct_map_type
        return Fields(type=kind, no=lambda: kind == faiss.DirectMap.NoMap)

    def set_direct_map_type(self, kind: int) -> None:
        self.direct_map_type = kind

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.direct_map_type = faiss.DirectMap.Array if new_maintain_direct_map else faiss.DirectMap.NoMap

    def update_vectors(self, keys: Any, x: Any) -> None:
        ids, x = checks.ids(keys), checks.vectors(x, self.d)
        if ids.shape != (len(x),):
            raise ValueError(f"there are {len(x)} vectors, so keys must have shape ({len(x)},)")
        last = list({key: place for place, key in enumerate(ids.tolist())}.values())
        with access.writing(self._core):
            if not (known := self.contains(ids)).all():
                raise UnknownIdError(f"id {ids[known.argmin()]} is not in the index")
            self.remove_ids(ids)
            self.add_with_ids(x[last], ids[last])
