"""Adding and searching documents through LangChain and LlamaIndex: our stores beside the hosts' FAISS stores.

`python -m benchmarks adapters HOST [--set sentences] [--documents 100000]`, with the plugins
installed. Embeddings are computed beforehand and handed over as lists, as a model's would be. The FAISS
stores are exact and flat, as their hosts document them; `--hnsw` adds them on an HNSW graph.
"""

import argparse
import gc
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import faiss
import numpy as np

from .datasets import Dataset, add_data_option, ground_truth, load
from .timing import best_times, hardware, markdown_table, recall

K = 10
GROUPS = 10  # a filter keeps one of these

Vectors = list[list[float]]


class Store(NamedTuple):
    """Searches return row numbers."""

    search: Callable[[list[float]], list[int]]
    filtered_search: Callable[[list[float]], list[int]] | None


Fill = Callable[[Any], Store]  # from a FAISS index, or None for our store, to a filled store


def metadata(row: int) -> dict[str, Any]:
    return {"row": row, "group": row % GROUPS, "source": f"file-{row // 20}.txt"}


def text(row: int) -> str:
    return f"Document {row}. " + "Its text is about as long as a short paragraph. " * 8


def langchain(vectors: Vectors) -> Fill:
    from langchain_community.docstore.in_memory import InMemoryDocstore
    from langchain_community.vectorstores import FAISS
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_tash import TASHVectorStore

    class Precomputed(Embeddings):
        def embed_documents(self, texts: list[str]) -> Vectors:
            return vectors

        def embed_query(self, text: str) -> list[float]:
            raise NotImplementedError("queries come as vectors")

    documents = [Document(text(row), metadata=metadata(row)) for row in range(len(vectors))]

    def fill(index: Any) -> Store:
        model = Precomputed()
        store = TASHVectorStore(model) if index is None else FAISS(model, index, InMemoryDocstore(), {})
        store.add_documents(documents)

        def search(query: list[float], **options: Any) -> list[int]:
            return [found.metadata["row"] for found in store.similarity_search_by_vector(query, K, **options)]

        # The FAISS store filters afterwards, so it is told to fetch enough to have K left.
        return Store(search, partial(search, filter={"group": 0}, fetch_k=3 * K * GROUPS))

    return fill


def llamaindex(vectors: Vectors) -> Fill:
    from llama_index.core import MockEmbedding, QueryBundle, StorageContext, VectorStoreIndex
    from llama_index.core.retrievers import VectorIndexRetriever
    from llama_index.core.schema import TextNode
    from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
    from llama_index.vector_stores.faiss import FaissVectorStore
    from llama_index.vector_stores.tash import TASHVectorStore

    nodes = [TextNode(text=text(row), metadata=metadata(row), embedding=x) for row, x in enumerate(vectors)]

    def fill(index: Any) -> Store:
        store = TASHVectorStore() if index is None else FaissVectorStore(index)
        context = StorageContext.from_defaults(vector_store=store)
        host = VectorStoreIndex(nodes, storage_context=context, embed_model=MockEmbedding(len(vectors[0])))

        def searcher(filters: Any) -> Callable[[list[float]], list[int]]:
            retriever = VectorIndexRetriever(host, similarity_top_k=K, filters=filters)
            return lambda x: [hit.metadata["row"] for hit in retriever.retrieve(QueryBundle("", embedding=x))]

        one_group = MetadataFilters(filters=[MetadataFilter(key="group", value=0)])
        return Store(searcher(None), searcher(one_group) if index is None else None)  # FAISS's has no filters

    return fill


def time_searches(
    search: Callable[[list[float]], list[int]], data: Dataset, stride: int
) -> tuple[float, float]:
    """Seconds per query, and the recall among every `stride`-th row."""
    queries, found = data.test.tolist(), np.full((len(data.test), K), -1)

    def run() -> None:
        for rows, query in zip(found, queries, strict=True):
            hits = search(query)
            rows[: len(hits)] = hits

    seconds = best_times({"run": run}, rounds=2)["run"]
    rows = np.ascontiguousarray(data.train[::stride])
    among = Dataset(data.name, data.metric, rows, data.test, ground_truth(rows, data.test, data.metric))
    return seconds / len(queries), recall(among, found // stride)


def measure(fill: Fill, index: Any, data: Dataset) -> list[str]:
    gc.collect()
    start = time.perf_counter()
    store = fill(index)
    adding = time.perf_counter() - start
    each, reached = time_searches(store.search, data, 1)
    cells = [f"{adding:.2f}", f"{each * 1e3:.2f}", f"{adding + 1000 * each:.2f}", f"{reached:.3f}"]
    if store.filtered_search is None:
        return [*cells, "no filters", ""]
    each, reached = time_searches(store.filtered_search, data, GROUPS)
    return [*cells, f"{each * 1e3:.2f}", f"{reached:.3f}"]


def main(arguments: Sequence[str] | None = None) -> None:
    hosts = {"langchain": langchain, "llamaindex": llamaindex}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", choices=hosts)
    parser.add_argument("--set", default="sentences", help="a named set or HDF5 file, under cosine")
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--hnsw", action="store_true")
    add_data_option(parser)
    options = parser.parse_args(arguments)
    data = load(options.set, options.data, options.queries).subset(options.documents)
    if data.metric != "cosine":
        parser.error(f"{data.name} is not a cosine set")
    host = hosts[options.host]
    host(data.train[:5000].tolist())(None).search(data.test[0].tolist())  # loads the compiled kernels
    fill = host(data.train.tolist())
    gc.freeze()  # or every store would pay for collections that walk the benchmark's own lists
    indexes = {"TASH": None, "FAISS, flat": faiss.IndexFlatIP(data.d)}
    if options.hnsw:
        indexes["FAISS, HNSW32"] = graph = faiss.IndexHNSWFlat(data.d, 32, faiss.METRIC_INNER_PRODUCT)
        graph.hnsw.efSearch = 128
    header = ["Store", "Add, s", "Search, ms", "Add + 1,000 searches, s", "Recall", "Filtered, ms", "Recall"]
    print(f"{options.host}: {len(data.train):,} documents of {data.name}, k = {K}\n{hardware()}\n")
    print(markdown_table(header, [[name, *measure(fill, index, data)] for name, index in indexes.items()]))
