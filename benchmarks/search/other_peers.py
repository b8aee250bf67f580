"""The inverted lists outside FAISS: LoRANN, rabitqlib and ScaNN. Each is imported only if it is used."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import faiss
import numpy as np

from tash_index.base.arrays import Array

from .family import Config, Family, Save, partition
from .searcher import PeerSearcher, Searcher, Setting


class Lorann(Family):
    key = package = "lorann"
    name = "LoRANN"
    least_d = 64

    def axes(self) -> dict[str, list[Any]]:
        dims = [dims for dims in (64, 96, 128, 192, 256, 384, 512, 768, 1024) if dims < self.data.d]
        stores = ["uint8"] if self.cache.holds_bytes else ["float32", "bfloat16"]
        ranks = [rank for rank in (16, 32, 64) if rank < self.data.d]
        return {"rank": ranks, "dims": [*dims, None], "nlist": self.nlists[::-1], "store": stores}

    def start(self) -> Config:
        dims = None if self.data.d <= 200 else 192  # as its manual advises, roughly
        store = "uint8" if self.cache.holds_bytes else "bfloat16"
        return {"dims": dims, "rank": 32, "nlist": self.nlist, "store": store, "bits": 4}

    def build(self, config: Config) -> Save:
        import lorann

        index = lorann.LorannIndex(
            rows := _stored_as(self.data.train, config["store"]),
            config["nlist"],
            config["dims"],
            quantization_bits=config["bits"],
            rank=config["rank"],
            train_size=5 if len(rows) < 500_000 else 3,
            distance=lorann.L2 if self.data.metric == "l2" else lorann.IP,
        )
        index.build(n_threads=faiss.omp_get_max_threads())
        return lambda path: index.save(str(path))

    def load(self, config: Config, path: Path) -> Searcher:
        import lorann

        return _LorannSearcher(lorann.LorannIndex.load(str(path)), config["store"])


class _LorannSearcher(PeerSearcher):
    def __init__(self, index: Any, store: str) -> None:
        self.index = index
        self.store = store
        self.most_effort = index.n_clusters

    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        options = (k, setting.effort, _shortlist(k, setting), False, faiss.omp_get_max_threads())
        return self.index.search(_stored_as(queries, self.store), *options)

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        search = self.index.search
        options = (k, setting.effort, _shortlist(k, setting), False, 1)
        return [search(query, *options) for query in _stored_as(queries, self.store)]


class Rabitqlib(Family):
    """32 bits stands for 1-bit codes and a float32 rerank store."""

    key = package = "rabitqlib"
    name = "rabitqlib IVF"
    least_d = 64

    def axes(self) -> dict[str, list[Any]]:
        return {
            "bits": [4, 5, 7, 9, 32],
            "nlist": self.nlists,
            "routing": ["flat", "flat_rabitq"],
            "high_accuracy": [False, True],
        }

    def start(self) -> Config:
        return {"bits": 7, "nlist": self.nlist, "routing": "flat_rabitq", "high_accuracy": False}

    def build_label(self, config: Config) -> str:
        return self.label({axis: config[axis] for axis in ("bits", "nlist", "routing")})

    def build(self, config: Config) -> Save:
        import rabitqlib

        metric: Literal["l2", "ip"] = "l2" if self.data.metric == "l2" else "ip"
        centroids, lists = partition(self.cache, config["nlist"], self.data.metric == "cosine")
        index = rabitqlib.IvfIndex(
            self.data.d,
            len(centroids),
            nbits=config["bits"],
            metric=metric,
            routing=config["routing"],
            seed=0,
        )
        index.set_centroids(centroids)
        # Past 4 bits the exact quantiser is many times slower, for a negligible gain.
        fast = config["bits"] > 4
        index.add(
            self.data.train,
            cluster_ids=lists,
            num_threads=faiss.omp_get_max_threads(),
            fast_quantization=fast,
        )
        return index.save

    def load(self, config: Config, path: Path) -> Searcher:
        import rabitqlib

        return _RabitqSearcher(rabitqlib.IvfIndex.load(path), config["high_accuracy"])


class _RabitqSearcher(PeerSearcher):
    has_k_factor = False  # it reranks by an error bound

    def __init__(self, index: Any, high_accuracy: bool) -> None:
        self.index = index
        self.accurate = high_accuracy
        self.most_effort = index.num_clusters

    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        options = {"high_accuracy": self.accurate, "num_threads": faiss.omp_get_max_threads()}
        return self.index.search(queries, k, setting.effort, **options)[0]

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        search = self.index.search
        nprobe = setting.effort
        accurate = self.accurate
        return [search(query, k, nprobe, high_accuracy=accurate)[0] for query in queries[:, None]]


class Scann(Family):
    key = package = "scann"
    name = "ScaNN"

    def axes(self) -> dict[str, list[Any]]:
        soar = [False] if self.data.metric == "l2" else [False, True]
        return {"soar": soar, "width": [2, 3, 4], "nlist": self.nlists, "store": ["int8", "float32"]}

    def start(self) -> Config:
        store = "int8" if self.data.metric == "cosine" else "float32"  # int8 caps recall where norms vary
        width = 2 if self.data.d < 512 else 4
        return {"soar": self.data.metric == "cosine", "width": width, "nlist": self.nlist, "store": store}

    def build(self, config: Config) -> Save:
        from scann import scann_ops_pybind

        x = self.data.train
        metric = self.data.metric
        nlist = config["nlist"]
        builder = scann_ops_pybind.builder(x, 10, "squared_l2" if metric == "l2" else "dot_product")
        builder.tree(
            nlist,
            nlist,
            training_sample_size=64 * nlist,
            min_partition_size=1,
            training_iterations=8,
            spherical=metric == "cosine",
            quantize_centroids=True,
            **({"soar_lambda": 1.5, "overretrieve_factor": 1.5} if config["soar"] else {}),
        )
        # The threshold that ScaNN's authors give is for unit vectors.
        threshold = math.nan if metric == "l2" else 0.2 * float(np.median(np.linalg.norm(x[:10_000], axis=1)))
        builder.score_ah(config["width"], threshold, training_sample_size=10_000)
        builder.reorder(100, quantize=config["store"] == "int8")
        builder.set_n_training_threads(faiss.omp_get_max_threads())
        index = builder.build()

        def save(path: Path) -> None:
            path.mkdir()
            index.serialize(str(path), relative_path=True)

        return save

    def load(self, config: Config, path: Path) -> Searcher:
        from scann import scann_ops_pybind

        return _ScannSearcher(scann_ops_pybind.load_searcher(str(path)), config["nlist"])


class _ScannSearcher(PeerSearcher):
    def __init__(self, index: Any, nlist: int) -> None:
        self.index = index
        self.most_effort = nlist
        self.threads = 1

    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        options = (k, _shortlist(k, setting), setting.effort)
        threads = faiss.omp_get_max_threads()
        if threads == 1:
            return self.index.search_batched(queries, *options)[0]
        if threads != self.threads:
            self.index.set_num_threads(threads - 1)  # the caller works too
            self.threads = threads
        return self.index.search_batched_parallel(queries, *options)[0]

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        search = self.index.search
        options = (k, _shortlist(k, setting), setting.effort)
        return [search(query, *options)[0] for query in queries]


def _shortlist(k: int, setting: Setting) -> int:
    return round(k * setting.k_factor)


def _stored_as(x: Array, store: str) -> Array:
    if store == "bfloat16":  # LoRANN takes it as uint16
        return ((x.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
    return x.astype(store, copy=False)
