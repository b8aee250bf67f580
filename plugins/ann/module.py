"""The algorithm class for ann-benchmarks and VIBE. Copy it into the harness's `algorithms/tash/`."""

from typing import Any

import numpy as np

from tash_index import TASHIndex
from tash_index.base.arrays import Array
from tash_index.collection.layout import default_nbits
from tash_index.stores.lists.store import automatic_nlist
from tash_index.stores.protocol import Layout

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
    """Sizes are relative to the library's own choice, so one grid suits every data set.

    `store` is "ivf", "flat" or "mih". `size` multiplies the automatic number of lists for "ivf", and is the
    bits in a hash key for "mih". `bits` multiplies the default length of codes used alone.
    """

    def __init__(self, metric: str, store: str, size: float, bits: float, rerank: str) -> None:
        if metric not in _METRICS or store not in ("ivf", "flat", "mih"):
            raise ValueError(f"tash_index has no store {store!r} for the metric {metric!r}")
        self._metric: Any = _METRICS[metric]
        self._store, self._size, self._bits, self._rerank = store, size, bits, rerank
        # Compile here, or the harness would count the compiler as build time and index size.
        self.fit(np.random.default_rng(0).normal(size=(1000, 16)).astype(np.float32))

    def fit(self, X: Array) -> None:
        rows, d = X.shape
        nbits = 32 * max(1, round(self._bits * default_nbits(d) / 32))
        options: dict[str, Any] = {}
        if self._store == "ivf":
            automatic = automatic_nlist(Layout(d, nbits, self._metric, "auto", None, None, 0), rows, rows)
            options["nlist"] = max(1, round(self._size * automatic))
        elif self._store == "mih":
            options["nhash"] = nbits // int(self._size)
        self._index = TASHIndex(d, nbits, metric=self._metric, rerank=self._rerank, **options)
        self._index.train(X)
        self._index.add(X)
        self._index.search(X[:1], 1)  # so that no timed query loads a kernel
        self._index.search(X[:100], 1)

    def set_query_arguments(self, effort: int, k_factor: float) -> None:
        """`effort` is `nprobe` for "ivf" and `nflip` for "mih"; "flat" has no use for it."""
        if self._store != "flat":
            setattr(self._index, "nprobe" if self._store == "ivf" else "nflip", effort)
        self._index.k_factor = k_factor

    def query(self, q: Array, n: int) -> Array:
        found = self._index.search(q[None], n)[1][0]
        return found if found[-1] >= 0 else found[found >= 0]

    def batch_query(self, X: Array, n: int) -> None:
        self._found = self._index.search(X, n)[1]

    def get_batch_results(self) -> list[Array]:
        return [found[found >= 0] for found in self._found]

    def __str__(self) -> str:
        index = self._index
        effort = {"ivf": f"nlist={index.nlist}, nprobe={index.nprobe}", "flat": "flat"}.get(
            self._store, f"nhash={index.nhash}, nflip={index.nflip}"
        )
        return f"Tash({effort}, nbits={index.nbits}, rerank={index.rerank}, k_factor={index.k_factor:g})"
