"""A family of peers: one library's kind of index, with its choices of how to build and load it."""

import functools
import importlib.metadata
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from tash_index.base.arrays import Array, sample_rows

from ..datasets import faiss_metric
from .cache import Cache
from .runner import with_cost
from .searcher import Searcher

Config = dict[str, Any]  # a choice on each of a family's axes; JSON values
Save = Callable[[Path], object]

_KMEANS_ROWS_PER_LIST = 100  # FAISS asks for 39 to 256

_version = functools.cache(importlib.metadata.version)


class Family(ABC):
    """A peer's configurations for one data set."""

    key: str  # its name on the command line
    name: str
    package: str
    least_d = 1
    is_graph = False

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.data = cache.data
        rows = len(self.data.train)
        self.nlist = max(1, 2 ** round(math.log2(2 * math.sqrt(rows))))  # the usual advice
        around = (self.nlist * 2**step // 8 for step in range(6))
        self.nlists = [nlist for nlist in around if 1 <= nlist <= max(self.nlist, rows // 16)]

    @abstractmethod
    def axes(self) -> dict[str, list[Any]]:
        """Each choice and its values, ordered so that neighbours are alike."""

    @abstractmethod
    def start(self) -> Config:
        """The configuration to try first, on a set that nothing is known about."""

    @abstractmethod
    def build(self, config: Config) -> Save:
        """Build the configuration's index, and return a function that saves it."""

    @abstractmethod
    def load(self, config: Config, path: Path) -> Searcher: ...

    def label(self, config: Config) -> str:
        return " ".join(f"{axis}={value}" for axis, value in config.items())

    def build_label(self, config: Config) -> str:
        """Equal for configurations that can share a saved index."""
        return self.label(config)

    def saved(self, config: Config) -> tuple[Path, dict[str, float]]:
        """The configuration's index, built if the cache lacks it, and the time that its build took."""

        def build(path: Path) -> dict[str, float]:
            save, cost = with_cost(lambda: self.build(config))
            save(path)
            return cost

        return self.cache.index(f"{self.release()} {self.build_label(config)}", build)

    def release(self) -> str:
        """What the cache knows the family by, so that a new version is built and screened afresh."""
        return f"{self.key} {_version(self.package)}"

    def open(self, config: Config) -> Searcher:
        return self.load(config, self.saved(config)[0])

    def obstacle(self) -> str | None:
        """Why this peer must be skipped, if it must."""
        try:
            _version(self.package)
        except importlib.metadata.PackageNotFoundError:
            return f"{self.package} is not installed"
        return f"needs {self.least_d} dimensions" if self.data.d < self.least_d else None


def partition(cache: Cache, nlist: int, spherical: bool) -> tuple[Array, Array]:
    """k-means centroids (nlist, d) and each row's list (n,), shared by all the peers that accept them.

    Spherical centroids are shrunk to the one length that leaves the least residual, which changes no ranking.
    """
    x = cache.data.train

    def train() -> Array:
        sample = sample_rows(x, _KMEANS_ROWS_PER_LIST * nlist, np.random.default_rng(0))
        kmeans = faiss.Kmeans(x.shape[1], nlist, niter=10, spherical=spherical, min_points_per_centroid=1)
        kmeans.train(sample)
        length = np.abs(kmeans.index.search(sample[:4096], 1)[0]).mean() if spherical else 1
        return (kmeans.centroids * length).astype(np.float32)

    name = f"{'spherical' if spherical else 'plain'}-{nlist}"
    centroids = cache.array(f"centroids-{name}", train)
    metric = faiss_metric("ip" if spherical else "l2")
    return centroids, cache.array(f"lists-{name}", lambda: faiss.knn(x, centroids, 1, metric)[1].ravel())
