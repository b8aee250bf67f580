"""FAISS's product-quantizer indexes, as TASH indexes with the same number of code bits."""

import warnings
from functools import cached_property
from typing import Any, ClassVar

import faiss

from ..base import checks
from ..index import TASHIndex, clone_index
from ..index.factory import pq_nbits
from ..storage import Tree
from .handle import Handle
from .index import Index
from .ivf import IndexIVF
from .stand_in import Fields, needs_native

_FAST_SCAN_HINTS = {"bbs": 32, "implem": 0, "qbs": 0, "skip": 0}
_POLYSEMOUS_HINTS = {"do_polysemous_training": False, "polysemous_ht": 0}


class _Coded(Index):
    _pq = 0, 0  # M, and the bits per sub-quantizer

    def _create(self, d: int, nlist: int, M: int, nbits: int, metric: int) -> None:
        core = TASHIndex(d, pq_nbits(M, nbits), nlist=nlist, metric=metric)
        self._attach(core, _pq=(int(M), int(nbits)))

    def _copy(self, other: "_Coded") -> None:
        self._attach(clone_index(other._core), _pq=other._pq)

    @staticmethod
    def _wants_native(*args: Any) -> bool:
        """For an empty shell, and for FastScan's conversion of a native index."""
        return len(args) <= 2 and not (args and isinstance(args[0], Handle))

    @cached_property
    def pq(self) -> Any:
        M, nbits = self._pq
        sizes = {"d": self.d, "dsub": self.d // M, "ksub": 1 << nbits, "code_size": self.code_size}
        return Fields(M=M, nbits=nbits, cp=faiss.ClusteringParameters(), verbose=False, **sizes)

    @property
    def M(self) -> int:
        return self._pq[0]

    def _description(self) -> Tree:
        return super()._description() | {"pq": list(self._pq)}

    def _restore(self, description: Tree) -> None:
        super()._restore(description)
        M, nbits = description["pq"]
        self._pq = checks.integer(M, "PQ's M"), checks.integer(nbits, "PQ's nbits")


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
