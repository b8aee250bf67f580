"""The algorithm classes for ann-benchmarks and VIBE. Copy this file into the harness's `algorithms/tash/`."""

import numpy as np

from tash_index import TASHIndex
from tash_index.base.arrays import Array
from tash_index.collection.layout import default_nbits

from ..base.module import BaseANN

_METRICS = {
    "euclidean": "l2",
    "angular": "cosine",
    "cosine": "cosine",
    "normalized": "ip",
    "dot": "ip",
    "ip": "ip",
}


class Tash(BaseANN):
    """The default index, with only its rerank store named. Queries sweep the recall target."""

    def __init__(self, metric: str, rerank: str) -> None:
        if metric not in _METRICS:
            raise ValueError(f"tash_index has no metric {metric!r}")
        self._metric = _METRICS[metric]
        self._rerank = rerank
        # Compile here, or the harness would count the compiler as build time and index size.
        self.fit(np.random.default_rng(0).normal(size=(5000, 16)).astype(np.float32))

    def _untrained(self, d: int) -> TASHIndex:
        return TASHIndex(d, metric=self._metric, rerank=self._rerank)

    def fit(self, X: Array) -> None:
        self._index = self._untrained(X.shape[1])
        self._index.train(X)
        self._index.add(X)
        self._index.search(X[:1], 1)  # so that no timed query loads a kernel
        self._index.search(X[:100], 1)

    def set_query_arguments(self, target_recall: float) -> None:
        self._index.target_recall = target_recall

    def query(self, q: Array, n: int) -> Array:
        found = self._index.search(q[None], n)[1][0]
        return found if found[-1] >= 0 else found[found >= 0]

    def batch_query(self, X: Array, n: int) -> None:
        self._found = self._index.search(X, n)[1]

    def get_batch_results(self) -> list[Array]:
        return [found[found >= 0] for found in self._found]

    def __str__(self) -> str:
        return f"Tash(rerank={self._rerank}, target_recall={self._index.target_recall:g})"


class TashHamming(Tash):
    """The flat Hamming store, or with `key_bits` the multi-index whose hash keys have that many bits.

    `bits` multiplies the default length of codes, so that one grid suits every data set.
    """

    def __init__(self, metric: str, key_bits: int, bits: float, rerank: str) -> None:
        self._key_bits = key_bits
        self._bits = bits
        super().__init__(metric, rerank)

    def _untrained(self, d: int) -> TASHIndex:
        nbits = 32 * max(1, round(self._bits * default_nbits(d) / 32))
        nhash = nbits // self._key_bits if self._key_bits else None
        return TASHIndex(d, nbits, nhash=nhash, metric=self._metric, rerank=self._rerank)

    def set_query_arguments(self, nflip: int, k_factor: float) -> None:
        """The flat store has no use for `nflip`."""
        self._index.nflip = nflip
        self._index.k_factor = k_factor

    def __str__(self) -> str:
        index = self._index
        store = f"nhash={index.nhash}, nflip={index.nflip}" if index.nhash else "flat"
        return f"Tash({store}, nbits={index.nbits}, rerank={index.rerank}, k_factor={index.k_factor:g})"
