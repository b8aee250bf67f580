"""FAISS's inverted-list indexes, assembled from shared centroids, lists and rerank stores."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from tash_index.base.arrays import Array, sample_rows

from ..datasets import faiss_metric
from .cache import Cache
from .family import Config, Family, Save, partition
from .rotation import linear_map, mixed, opq_matrix, padding, principal_axes
from .searcher import PeerSearcher, Searcher, Setting

_CODEBOOK_ROWS = 10_000  # 39 for each of 256 codewords, the least that FAISS advises


class FaissSearcher(PeerSearcher):
    index: Any

    @abstractmethod
    def apply(self, setting: Setting) -> None: ...

    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        self.apply(setting)
        return self.index.search(queries, k)[1]

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        self.apply(setting)
        search = self.index.search
        return [search(query, k)[1] for query in queries[:, None]]


class _ListSearcher(FaissSearcher):
    """`index` reranks what `lists` finds."""

    def __init__(self, index: Any, lists: Any) -> None:
        self.index = index
        self.lists = lists
        self.most_effort = lists.nlist

    def apply(self, setting: Setting) -> None:
        self.lists.nprobe = setting.effort
        self.index.k_factor = setting.k_factor


class FaissFamily(Family):
    """`dims` is the dimension after a linear map, or None for no map."""

    package = "faiss-cpu"

    @abstractmethod
    def code(self, config: Config) -> str:
        """The code's name in `faiss.index_factory`."""

    def transform(self, config: Config) -> Any:
        """The `faiss.VectorTransform` that comes before the lists, if any."""
        return None

    def transform_name(self, config: Config) -> str:
        return ""

    def common_axes(self) -> dict[str, list[Any]]:
        choices = {
            "l2": {},
            "cosine": {"metric": ["ip", "l2"]},  # they rank unit vectors alike, but not their codes
            "ip": {"kmeans": ["plain", "spherical"]},
        }[self.data.metric]
        return {**choices, "nlist": self.nlists, "refine": store_kinds(self.cache)}

    def config(self, **choices: Any) -> Config:
        first = {axis: values[0] for axis, values in self.common_axes().items()}
        return (
            first
            | {"nlist": self.nlist, "refine": "SQ8_direct" if self.cache.holds_bytes else "Flat"}
            | choices
        )

    def build_label(self, config: Config) -> str:
        parts = [self.transform_name(config), f"IVF{config['nlist']}", self.code(config)]
        return ",".join(filter(None, parts)) + "".join(
            f" {axis}={config[axis]}" for axis in ("metric", "kmeans") if axis in config
        )

    def label(self, config: Config) -> str:
        factory, *options = self.build_label(config).split()
        refine = ",RFlat" if config["refine"] == "Flat" else f",Refine({config['refine']})"
        implem = [f"implem={config['implem']}"] if config.get("implem") else []
        return " ".join([factory + refine, *options, *implem])

    def build(self, config: Config) -> Save:
        x = self.data.train
        metric = faiss_metric(config.get("metric", self.data.metric))
        spherical = self.data.metric != "l2" and config.get("kmeans") != "plain"
        centroids, lists = partition(self.cache, config["nlist"], spherical)
        transform = self.transform(config)
        if transform:
            x = transform.apply(x)
            centroids = transform.apply(centroids)
            if transform.d_out < transform.d_in:
                if spherical:
                    lengths = np.linalg.norm(centroids, axis=1, keepdims=True)
                    centroids *= lengths.mean() / lengths
                lists = faiss.knn(x, centroids, 1, faiss_metric("ip" if spherical else "l2"))[1].ravel()
        index = filled_index(self.code(config), x, centroids, lists, metric)
        whole = faiss.IndexPreTransform(transform, index) if transform else index
        return lambda path: faiss.write_index(whole, str(path))

    def load(self, config: Config, path: Path) -> Searcher:
        index = faiss.read_index(str(path))
        lists = faiss.downcast_index(faiss.extract_index_ivf(index))
        if config.get("implem"):
            lists.implem = config["implem"]
        store = vector_store(self.cache, config["refine"], index.metric_type)
        return _ListSearcher(faiss.IndexRefine(index, store), lists)

    def mixed_axes(self, count: int) -> Array:
        return mixed(self.cache.array("principal-axes", lambda: principal_axes(self.data.train))[:count])

    def reduced(self, *divisors: int) -> list[int]:
        """Fractions of the dimension, in multiples of 8."""
        return [dims for divisor in divisors if (dims := self.data.d // divisor // 8 * 8) >= 32]


class PQFastScan(FaissFamily):
    """4-bit product codes of `width` dimensions each, of vectors or residuals, with or without OPQ."""

    key = "pqfs"
    name = "FAISS PQ FastScan"

    def axes(self) -> dict[str, list[Any]]:
        dims = [None, *self.reduced(1, 2, 4, 8, 16)]
        codes: dict[str, list[Any]] = {"dims": dims, "width": [1, 2, 4, 8], "residual": [False, True]}
        return codes | self.common_axes() | {"implem": [0, 11]}

    def start(self) -> Config:
        """OPQ, halving the dimension of long vectors: what most often won when all the axes were explored."""
        dims = self.reduced(2 if self.data.d >= 256 else 1)
        # Residuals cost a table for each list under L2, but nothing under inner product.
        return self.config(
            dims=dims[0] if dims else None, width=2, residual=self.data.metric != "l2", implem=0
        )

    def subspaces(self, config: Config) -> int:
        return int(-(-(config["dims"] or self.data.d) // config["width"]))

    def code(self, config: Config) -> str:
        return f"PQ{self.subspaces(config)}x4fs{'r' if config['residual'] else ''}"

    def transform_name(self, config: Config) -> str:
        width = self.subspaces(config) * config["width"]
        if config["dims"]:
            return f"OPQ{self.subspaces(config)}_{width}"
        return f"Pad{width}" if width > self.data.d else ""

    def transform(self, config: Config) -> Any:
        name, subspaces = self.transform_name(config), self.subspaces(config)
        if not config["dims"]:
            return padding(self.data.d, subspaces) if name else None
        axes = self.mixed_axes(config["dims"])
        return linear_map(self.cache.array(name, lambda: opq_matrix(self.data.train, axes, subspaces, 4, 6)))


class PQ(PQFastScan):
    """Classic IVFPQ: 8-bit codes of residuals."""

    key = "ivfpq"
    name = "FAISS IVFPQ"

    def axes(self) -> dict[str, list[Any]]:
        return {"width": [4, 8, 16]} | self.common_axes()

    def start(self) -> Config:
        return self.config(dims=None, width=8)

    def code(self, config: Config) -> str:
        return f"PQ{self.subspaces(config)}np"


class RaBitQFastScan(FaissFamily):
    key = "rabitqfs"
    name = "FAISS RaBitQ FastScan"

    def axes(self) -> dict[str, list[Any]]:
        return {"dims": [self.data.d, *self.reduced(2, 4, 8)], "bits": [1, 2, 4]} | self.common_axes()

    def start(self) -> Config:
        return self.config(dims=self.data.d, bits=1)

    def code(self, config: Config) -> str:
        return f"RaBitQfs{config['bits'] if config['bits'] > 1 else ''}"

    def transform_name(self, config: Config) -> str:
        return "RR" if config["dims"] == self.data.d else f"PCAR{config['dims']}"

    def transform(self, config: Config) -> Any:
        return linear_map(self.mixed_axes(config["dims"]))


class SQFastScan(FaissFamily):
    key = "sqfs"
    name = "FAISS SQ FastScan"

    def axes(self) -> dict[str, list[Any]]:
        return self.common_axes()

    def start(self) -> Config:
        return self.config()

    def code(self, config: Config) -> str:
        return "SQ4fs"


def filled_index(code: str, x: Array, centroids: Array, lists: Array, metric: int) -> Any:
    """An index of `x`. FastScan indexes take no ready-made lists, so they are converted from plain ones."""
    plain_code, fast, suffix = code.partition("fs")
    if code.startswith("RaBitQ"):
        plain_code += suffix
    index = faiss.index_factory(x.shape[1], f"IVF{len(centroids)},{plain_code}", metric)
    index.quantizer.add(centroids)
    if code.startswith("PQ"):
        index.do_polysemous_training = False
        index.pq.cp.min_points_per_centroid = 1
        index.pq.cp.niter = 12
    if code.startswith("RaBitQ"):
        index.qb = 8  # bits of the query: FastScan's default, and the most exact
    elif fast:
        index.by_residual = suffix == "r"
    index.train(sample_rows(x, _CODEBOOK_ROWS, np.random.default_rng(0)))
    add_preassigned(index, x, lists)
    if not fast:
        return index
    converted = getattr(faiss, type(index).__name__.replace("ScalarQuantizer", "SQ") + "FastScan")(index)
    converted.referenced_objects = [index]  # it borrows the plain index's centroids
    return converted


def store_kinds(cache: Cache) -> list[str]:
    """FAISS's ways of keeping the vectors. SQ8_direct is exact, but only for vectors of bytes."""
    return ["SQfp16", "Flat", "SQ8", "SQ8_direct"] if cache.holds_bytes else ["SQfp16", "Flat", "SQ8"]


@functools.lru_cache(3)
def vector_store(cache: Cache, kind: str, metric: int) -> Any:
    if kind == "Flat":
        store = faiss.IndexFlat(cache.data.d, metric)
    else:
        name = {"SQ8": "QT_8bit", "SQ8_direct": "QT_8bit_direct", "SQfp16": "QT_fp16"}[kind]
        store = faiss.IndexScalarQuantizer(cache.data.d, getattr(faiss.ScalarQuantizer, name), metric)
    store.train(cache.data.train)
    store.add(cache.data.train)
    return store
