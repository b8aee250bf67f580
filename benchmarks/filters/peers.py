"""FAISS's three ways to search under a filter."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import faiss
import numpy as np

from tash_index.base.arrays import Array

from ..datasets import faiss_metric
from ..search.cache import Cache
from ..search.faiss_peers import PQFastScan

K = 10

Setting = list[int]
Search = Callable[[Array], Array]  # from queries to their ids, (n, K)


def _ladder(low: int, high: int) -> list[int]:
    """Each step about 1.4 times the last."""
    return sorted({min(round(low * 2 ** (step / 2)), high) for step in range(2 * high.bit_length() + 1)})


def _bitmap(mask: Array) -> Any:
    return faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))


class Way(Protocol):
    name: str

    def ladders(self) -> Iterator[list[Setting]]:
        """Lists of settings, each from cheap to thorough."""

    def prepared(self, mask: Array, recurs: bool, setting: Setting) -> Search:
        """A search among these rows, with all that does not depend on the query made ready."""


class Exact:
    """A flat index of a tenant's own rows; for a filter that does not recur, a scan of its listed rows."""

    name = "exact"

    def __init__(self, cache: Cache) -> None:
        self._x = cache.data.train
        self._metric = faiss_metric(cache.data.metric)

    @cached_property
    def whole(self) -> Any:
        index = faiss.IndexFlat(self._x.shape[1], self._metric)
        index.add(self._x)
        return index

    def ladders(self) -> Iterator[list[Setting]]:
        yield [[]]

    def prepared(self, mask: Array, recurs: bool, setting: Setting) -> Search:
        rows = np.flatnonzero(mask)
        if not recurs:
            params = faiss.SearchParameters(sel=faiss.IDSelectorArray(rows))
            return lambda queries: self.whole.search(queries, K, params=params)[1]
        own = faiss.IndexIDMap(faiss.IndexFlat(self._x.shape[1], self._metric))
        own.add_with_ids(self._x[rows], rows)
        return lambda queries: own.search(queries, K)[1]


class FastScan:
    """4-bit product codes of residuals, in `dims` dimensions if those are fewer, and an exact rerank."""

    def __init__(self, cache: Cache, exact: Exact, dims: int | None) -> None:
        family = PQFastScan(cache)
        config = family.config(dims=dims, width=2, residual=cache.data.metric != "l2", implem=0)
        self.name = family.label(config).split()[0]
        path, _ = family.saved(config)
        self._nlist = config["nlist"]
        self._index = faiss.IndexRefine(faiss.read_index(str(path)), exact.whole)

    def ladders(self) -> Iterator[list[Setting]]:
        for k_factor in (8, 4, 2, 16):
            yield [[nprobe, k_factor] for nprobe in _ladder(2, self._nlist)]

    def prepared(self, mask: Array, recurs: bool, setting: Setting) -> Search:
        lists = faiss.SearchParametersIVF(sel=_bitmap(mask), nprobe=setting[0])
        params = faiss.IndexRefineSearchParameters(k_factor=setting[1], base_index_params=lists)
        return lambda queries: self._index.search(queries, K, params=params)[1]


class Hnsw:
    name = "HNSW32"

    def __init__(self, cache: Cache) -> None:
        def build(path: Path) -> None:
            index = faiss.IndexHNSWFlat(cache.data.d, 32, faiss_metric(cache.data.metric))
            index.add(cache.data.train)
            faiss.write_index(index, str(path))

        self._index = faiss.read_index(str(cache.file(f"filters/{self.name}.faiss", build)))

    def ladders(self) -> Iterator[list[Setting]]:
        yield [[ef] for ef in _ladder(K, self._index.ntotal)]

    def prepared(self, mask: Array, recurs: bool, setting: Setting) -> Search:
        params = faiss.SearchParametersHNSW(sel=_bitmap(mask), efSearch=setting[0])
        return lambda queries: self._index.search(queries, K, params=params)[1]


def all_ways(cache: Cache) -> list[Way]:
    exact = Exact(cache)
    halved = PQFastScan(cache).reduced(2)
    return [exact, *(FastScan(cache, exact, dims) for dims in (*halved, None)), Hnsw(cache)]
