"""One face for every index under test, and for every family of peers."""

import importlib.metadata
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from tash_index.base.arrays import Array, sample_rows

from ..datasets import faiss_metric
from .cache import Cache

Config = dict[str, Any]  # a choice on each of a family's axes; JSON values


class Setting(NamedTuple):
    nprobe: int
    k_factor: float


class Searcher(ABC):
    """A built index. It uses as many threads as FAISS is set to."""

    nlist: int
    has_k_factor = True

    @abstractmethod
    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        """The ids found by one call, shape (queries, k)."""

    @abstractmethod
    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        """The ids found by one call per query, as the library returns them."""


class FaissStyle(Searcher):
    """An index with FAISS's `search`. `nprobe` belongs to `lists`, which may be the index itself."""

    def __init__(self, index: Any, lists: Any) -> None:
        self.index, self.lists, self.nlist = index, lists, lists.nlist
        self.has_k_factor = hasattr(index, "k_factor")

    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        self._apply(setting)
        return self.index.search(queries, k)[1]

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        self._apply(setting)
        search = self.index.search
        return [search(query, k)[1] for query in queries[:, None]]

    def _apply(self, setting: Setting) -> None:
        self.lists.nprobe = setting.nprobe
        if self.has_k_factor:
            self.index.k_factor = setting.k_factor


class Family(ABC):
    """A peer's configurations for one data set."""

    name: str
    package: str
    least_d = 1

    def __init__(self, cache: Cache) -> None:
        self.cache, self.data = cache, cache.data
        self.nlist = max(1, 2 ** round(math.log2(2 * math.sqrt(len(self.data.train)))))
        self.nlists = [self.nlist * 2**step // 8 for step in range(6) if self.nlist * 2**step >= 8]
        self.nlists = [nlist for nlist in self.nlists if nlist <= max(self.nlist, len(self.data.train) // 16)]

    @abstractmethod
    def axes(self) -> dict[str, list[Any]]:
        """Each choice and its values, ordered so that neighbours are alike."""

    @abstractmethod
    def starts(self) -> list[Config]:
        """The configurations that are always tried."""

    @abstractmethod
    def build(self, config: Config, path: Path) -> None:
        """Save the configuration's index at `path`."""

    @abstractmethod
    def load(self, config: Config, path: Path) -> Searcher: ...

    def label(self, config: Config) -> str:
        return " ".join(f"{axis}={value}" for axis, value in config.items())

    def build_label(self, config: Config) -> str:
        """Equal for configurations that can share a saved index."""
        return self.label(config)

    def file_name(self, config: Config) -> str:
        words = f"{self.package} {importlib.metadata.version(self.package)} {self.build_label(config)}"
        return "indexes/" + re.sub(r"\W+", "-", words)

    def open(self, config: Config) -> Searcher:
        return self.load(
            config, self.cache.file(self.file_name(config), lambda path: self.build(config, path))
        )

    def obstacle(self) -> str | None:
        """Why this peer must be skipped, if it must."""
        try:
            importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:
            return f"{self.package} is not installed"
        return f"needs {self.least_d} dimensions" if self.data.d < self.least_d else None


def partition(cache: Cache, nlist: int, spherical: bool) -> tuple[Array, Array]:
    """k-means centroids and each row's list, shared by all the peers that accept them.

    Spherical centroids are shrunk to the one length that leaves the least residual, which changes no ranking.
    """
    x = cache.data.train

    def train() -> Array:
        sample = sample_rows(x, 100 * nlist, np.random.default_rng(0))
        kmeans = faiss.Kmeans(x.shape[1], nlist, niter=10, spherical=spherical, min_points_per_centroid=1)
        kmeans.train(sample)
        length = np.abs(kmeans.index.search(sample[:4096], 1)[0]).mean() if spherical else 1
        return (kmeans.centroids * length).astype(np.float32)

    name = f"{'spherical' if spherical else 'plain'}-{nlist}"
    centroids = cache.array(f"centroids-{name}", train)
    metric = faiss_metric("ip" if spherical else "l2")
    return centroids, cache.array(f"lists-{name}", lambda: faiss.knn(x, centroids, 1, metric)[1].ravel())
