"""The graph index that `compare.py` runs beside ours: SymphonyQG, from the package rabitqlib."""

import numpy as np
from rabitqlib import SymqgIndex

from ..base.module import BaseANN


class SymphonyQG(BaseANN):
    """Euclidean only."""

    def fit(self, X: np.ndarray) -> None:
        self._index = SymqgIndex(X.shape[1], nbits=32, max_degree=32, ef_construction=400, init="pipnn")
        self._index.add(X)

    def set_query_arguments(self, ef: int) -> None:
        self._ef = ef

    def query(self, q: np.ndarray, n: int) -> np.ndarray:
        return self._index.search(q[None], n, self._ef, num_threads=1)[0][0]

    def __str__(self) -> str:
        return f"SymphonyQG(ef={self._ef})"
