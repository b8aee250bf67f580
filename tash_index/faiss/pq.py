"""FAISS's product-quantizer indexes, as TASH indexes with the same number of code bits."""

from functools import cached_property
from typing import Any, ClassVar

import faiss
import numpy as np

from ..base import checks
from ..index import TASHIndex, clone_index
from ..index.factory import pq_nbits
from ..storage import Tree
from .handle import Handle
from .index import Index
from .ivf import IndexIVF
from .stand_in import Fields

_FAST_SCAN_HINTS = {"bbs": 32, "implem": 0, "qbs": 0, "skip": 0}
_POLYSEMOUS_HINTS = {"do_polysemous_training": False, "polysemous_ht": 0}
# These have their centroids only as combinations, too many to learn one by one.
_PRODUCT_QUANTIZERS = faiss.MultiIndexQuantizer, faiss.AdditiveCoarseQuantizer


class _Coded(Index):
    _pq = 0, 0  # M, and the bits per sub-quantizer

    def _create(self, d: int, nlist: int, M: int, nbits: int, metric: int) -> None:
        core = TASHIndex(d, pq_nbits(M, nbits), nlist=nlist, metric=metric)
        self._attach(core, _pq=(int(M), int(nbits)))

    def _copy(self, other: "_Coded") -> None:
        self._attach(clone_index(other._standalone_core()), _pq=other._pq, _has_own_ids=other._has_own_ids)

    @staticmethod
    def _wants_native(*args: Any) -> bool:
        """For an empty shell, FastScan's conversion of a native index, and a multi-index quantizer."""
        if len(args) <= 2:
            return not (args and isinstance(args[0], Handle))
        return isinstance(args[0], _PRODUCT_QUANTIZERS)

    @cached_property
    def pq(self) -> Any:
        M, nbits = self._pq
        sizes = {"d": self.d, "dsub": self.d // M, "ksub": 1 << nbits, "code_size": self.code_size}
        return Fields(M=M, nbits=nbits, cp=faiss.ClusteringParameters(), verbose=False, **sizes)

    @cached_property
    def polysemous_training(self) -> Any:
        """Settings without effect, like `HINTS`."""
        return faiss.PolysemousTraining()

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

    _has_own_ids = False

    def __init__(self, d: Any, *args: Any) -> None:
        """`(d, M, nbits[, metric, bbs])`, or `(IndexPQ[, bbs])` to copy that index."""
        if len(args) <= 1:
            self._copy(d)
        else:
            M, nbits, metric, *_ = (*args, faiss.METRIC_L2)
            self._create(d, 1, M, nbits, metric)

    def _description(self) -> Tree:
        return super()._description() | {"own_ids": self._has_own_ids}

    def _restore(self, description: Tree) -> None:
        super()._restore(description)
        by_position = np.array_equal(self.ids, np.arange(self.ntotal))
        # The first release's files do not say, and its removals left gaps.
        self._has_own_ids = bool(description.get("own_ids", not by_position))


class IndexPQ(_Exhaustive):
    HINTS: ClassVar = Index.HINTS | _POLYSEMOUS_HINTS


class IndexPQFastScan(_Exhaustive):
    HINTS: ClassVar = Index.HINTS | _FAST_SCAN_HINTS
