"""The graph indexes: SymphonyQG, and HNSW from FAISS and from hnswlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import faiss

from tash_index.base.arrays import Array

from ..datasets import faiss_metric
from .faiss_peers import FaissSearcher, store_kinds, vector_store
from .family import Config, Family, Save
from .searcher import PeerSearcher, Searcher, Setting

_MOST_EF = 8192  # a wider search is slower than a scan of inverted lists


class _Graph(Family):
    is_graph = True

    @property
    def metric(self) -> Any:
        """L2 ranks unit vectors as cosine does."""
        return "ip" if self.data.metric == "ip" else "l2"


class _GraphSearcher(PeerSearcher):
    most_effort = _MOST_EF
    effort_name = "ef"
    has_k_factor = False

    def __init__(self, index: Any) -> None:
        self.index = index


class SymphonyQG(_Graph):
    """Each node holds 1-bit codes of its neighbours. 32 bits stands for float32 vectors."""

    key = "symphonyqg"
    name = "SymphonyQG"
    package = "rabitqlib"
    least_d = 64

    def axes(self) -> dict[str, list[Any]]:
        metrics = {"metric": ["l2", "ip"]} if self.data.metric == "cosine" else {}
        return {"bits": [8, 32], "degree": [32, 64], "ef_construction": [200, 400], **metrics}

    def start(self) -> Config:
        # By inner product it is about as fast on most sets, but can be thirty times slower.
        metric = {"metric": "l2"} if self.data.metric == "cosine" else {}
        return {"bits": 32, "degree": 32, "ef_construction": 400, **metric}

    def build(self, config: Config) -> Save:
        import rabitqlib

        index = rabitqlib.SymqgIndex(
            self.data.d,
            nbits=config["bits"],
            max_degree=config["degree"],
            ef_construction=config["ef_construction"],
            init="pipnn",
            metric=config.get("metric", self.metric),
            seed=0,
        )
        index.add(self.data.train, num_threads=faiss.omp_get_max_threads())
        return index.save

    def load(self, config: Config, path: Path) -> Searcher:
        import rabitqlib

        return _SymphonySearcher(rabitqlib.SymqgIndex.load(path))


class _SymphonySearcher(_GraphSearcher):
    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        return self.index.search(queries, k, setting.effort, num_threads=faiss.omp_get_max_threads())[0]

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        search = self.index.search
        ef = setting.effort
        return [search(query, k, ef)[0] for query in queries[:, None]]


class Hnswlib(_Graph):
    key = name = package = "hnswlib"

    def axes(self) -> dict[str, list[Any]]:
        return {"M": [8, 16, 32, 48], "ef_construction": [100, 200, 400]}

    def start(self) -> Config:
        return {"M": 16, "ef_construction": 200}  # its defaults

    def build(self, config: Config) -> Save:
        import hnswlib

        index = hnswlib.Index(self.metric, self.data.d)
        index.init_index(len(self.data.train), config["M"], config["ef_construction"])
        index.add_items(self.data.train, num_threads=faiss.omp_get_max_threads())
        return lambda path: index.save_index(str(path))

    def load(self, config: Config, path: Path) -> Searcher:
        import hnswlib

        index = hnswlib.Index(self.metric, self.data.d)
        index.load_index(str(path))
        return _HnswlibSearcher(index)


class _HnswlibSearcher(_GraphSearcher):
    def batch(self, queries: Array, k: int, setting: Setting) -> Array:
        self.index.set_ef(setting.effort)
        return self.index.knn_query(queries, k, faiss.omp_get_max_threads())[0]

    def singly(self, queries: Array, k: int, setting: Setting) -> Sequence[Array]:
        self.index.set_ef(setting.effort)
        search = self.index.knn_query
        return [search(query, k, 1)[0] for query in queries]


class FaissHNSW(_Graph):
    """The graph is built on float32 vectors and saved alone, so that it can be searched over any store."""

    key = "hnsw"
    name = "FAISS HNSW"
    package = "faiss-cpu"

    def axes(self) -> dict[str, list[Any]]:
        return {"store": store_kinds(self.cache), "M": [8, 16, 32, 48], "ef_construction": [100, 200, 400]}

    def start(self) -> Config:
        return {"M": 16, "ef_construction": 100, "store": "SQ8_direct" if self.cache.holds_bytes else "Flat"}

    def build_label(self, config: Config) -> str:
        return self.label({axis: config[axis] for axis in ("M", "ef_construction")})

    def build(self, config: Config) -> Save:
        index = faiss.IndexHNSWFlat(self.data.d, config["M"], faiss_metric(self.metric))
        index.hnsw.efConstruction = config["ef_construction"]
        index.add(self.data.train)
        return lambda path: faiss.write_index(index, str(path), faiss.IO_FLAG_SKIP_STORAGE)

    def load(self, config: Config, path: Path) -> Searcher:
        index = faiss.read_index(str(path))
        store = vector_store(self.cache, config["store"], index.metric_type)
        index.own_fields = False
        index.storage = store
        index.referenced_objects = [store]
        return _FaissHNSWSearcher(index)


class _FaissHNSWSearcher(_GraphSearcher, FaissSearcher):
    def apply(self, setting: Setting) -> None:
        self.index.hnsw.efSearch = setting.effort
