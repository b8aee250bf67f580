"""FAISS's product-quantizer indexes, as TASH indexes with the same number of code bits."""

import warnings
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import faiss

from ..base import checks
from ..index import TASHIndex, UnknownIdError, clone_index
from ..index.factory import pq_nbits
from ..operations.export import centroids
from ..storage import Tree, equal_trees
from .handle import Index
from .stand_in import needs_native

_FAST_SCAN_HINTS = {"bbs": 32, "implem": 0, "qbs": 0, "skip": 0}
_POLYSEMOUS_HINTS = {"do_polysemous_training": False, "polysemous_ht": 0}


class _Facts(SimpleNamespace):
    """The plain fields of a part of a FAISS index that has no counterpart here."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(needs_native(name))


class _Coded(Index):
    _pq: tuple[int, int]  # M, and the bits per sub-quantizer

    def _create(self, d: int, nlist: int, M: int, nbits: int, metric: int) -> None:
        core = TASHIndex(d, pq_nbits(M, nbits), nlist=nlist, metric=metric)
        self._attach(core, _pq=(int(M), int(nbits)))

    def _copy(self, other: "_Coded") -> None:
        self._attach(clone_index(other._core), _pq=other._pq)

    @staticmethod
    def wants_native(*args: Any) -> bool:
        """For an empty shell, and for FastScan's conversion of a native index."""
        return len(args) <= 2 and not (args and isinstance(args[0], TASHIndex))

    @cached_property
    def pq(self) -> Any:
        (M, nbits), cp = self._pq, faiss.ClusteringParameters()
        sizes = {"d": self.d, "dsub": self.d // M, "ksub": 1 << nbits, "code_size": self.code_size}
        return _Facts(M=M, nbits=nbits, cp=cp, verbose=False, **sizes)

    @property
    def M(self) -> int:
        return self._pq[0]

    def _description(self) -> Tree:
        return super()._description() | {"pq": list(self._pq)}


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
        with self._writing() as collection:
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
        return _Facts(type=kind, no=lambda: kind == faiss.DirectMap.NoMap)

    def set_direct_map_type(self, kind: int) -> None:
        self.direct_map_type = kind

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        self.direct_map_type = faiss.DirectMap.Array if new_maintain_direct_map else faiss.DirectMap.NoMap

    def update_vectors(self, keys: Any, x: Any) -> None:
        ids, x = checks.ids(keys), checks.vectors(x, self.d)
        if ids.shape != (len(x),):
            raise ValueError(f"there are {len(x)} vectors, so keys must have shape ({len(x)},)")
        last = list({key: place for place, key in enumerate(ids.tolist())}.values())
        with self._writing():
            if not (known := self.contains(ids)).all():
                raise UnknownIdError(f"id {ids[known.argmin()]} is not in the index")
            self.remove_ids(ids)
            self.add_with_ids(x[last], ids[last])


class IndexIVFPQ(IndexIVF, _Coded):
    HINTS: ClassVar = (
        IndexIVF.HINTS | _POLYSEMOUS_HINTS | {"use_precomputed_table": 0, "scan_table_threshold": 0}
    )

    def __init__(
        self,
        quantizer: Any,
        d: int,
        nlist: int,
        M: int,
        nbits_per_idx: int,
        metric: int = faiss.METRIC_L2,
        own_invlists: bool = True,
    ) -> None:
        self._create(d, nlist, M, nbits_per_idx, metric)
        self._take_quantizer(quantizer)

    def precompute_table(self) -> None:
        """One table per query serves every list, so there is nothing to precompute."""


class IndexIVFPQFastScan(IndexIVF, _Coded):
    HINTS: ClassVar = IndexIVF.HINTS | _FAST_SCAN_HINTS | {"use_precomputed_table": 0, "qbs2": 0}

    def __init__(self, quantizer: Any, *args: Any) -> None:
        """`(quantizer, d, nlist, M, nbits[, metric, bbs])`, or `(IndexIVFPQ[, bbs])` to copy that index."""
        if len(args) <= 1:
            self._copy(quantizer)
        else:
            d, nlist, M, nbits, metric, *_ = (*args, faiss.METRIC_L2)
            self._create(d, nlist, M, nbits, metric)
            self._take_quantizer(quantizer)

    precompute_table = IndexIVFPQ.precompute_table


class _Exhaustive(_Coded):
    """One inverted list, which every search scans."""

    def __init__(self, d: Any, *args: Any) -> None:
        """`(d, M, nbits[, metric, bbs])`, or `(IndexPQ[, bbs])` to copy that index."""
        if len(args) <= 1:
            self._copy(d)
        else:
            M, nbits, metric, *_ = (*args, faiss.METRIC_L2)
            self._create(d, 1, M, nbits, metric)

    def remove_ids(self, ids: Any) -> int:
        if not self._under_id_map:
            cause = needs_native("renumbering the remaining vectors after remove_ids")
            warnings.warn(f"{cause}; here they keep their ids", stacklevel=2)
        return super().remove_ids(ids)


class IndexPQ(_Exhaustive):
    HINTS: ClassVar = Index.HINTS | _POLYSEMOUS_HINTS


class IndexPQFastScan(_Exhaustive):
    HINTS: ClassVar = Index.HINTS | _FAST_SCAN_HINTS
