"""Indexing and searching through Milvus Lite and txtai: our plugin beside the host's default index.

`python -m benchmarks backends HOST [--set wordnet] [--documents 100000]`, with the plugins installed.
Embeddings are computed beforehand. For Milvus Lite the rows are inserted first, so that "Index" is the time
to create the index and load the collection.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tash_index import build
from tash_index.base.arrays import Array

from .adapters import GROUPS, Fill, K, Store, measure
from .datasets import add_data_option, load
from .timing import hardware, markdown_table

_ROWS_PER_INSERT = 5000  # a gRPC message has a limit


@contextmanager
def milvus(vectors: Array) -> Iterator[Fill]:
    import milvus_tash
    from milvus_lite.server_manager import server_manager_instance
    from pymilvus import DataType, MilvusClient

    def fill(index_type: str) -> Store:
        if client.list_indexes("items"):
            client.release_collection("items")
            client.drop_index("items", "vector")
        indexes = client.prepare_index_params()
        indexes.add_index("vector", index_type=index_type, metric_type="COSINE")
        client.create_index("items", indexes)
        client.load_collection("items")
        return Store(search, partial(search, filter="group == 0"))

    def search(query: list[float], **options: Any) -> list[int]:
        return [hit["id"] for hit in client.search("items", [query], limit=K, **options)[0]]

    milvus_tash.register()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/milvus.db"
        client = MilvusClient(path)
        schema = client.create_schema()
        schema.add_field("id", DataType.INT64, is_primary=True)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=vectors.shape[1])
        schema.add_field("group", DataType.INT64)
        client.create_collection("items", schema=schema)
        for start in range(0, len(vectors), _ROWS_PER_INSERT):
            rows = enumerate(vectors[start : start + _ROWS_PER_INSERT], start)
            client.insert("items", [{"id": row, "vector": x, "group": row % GROUPS} for row, x in rows])
        client.close()
        server_manager_instance.release_server(path)  # waits until the segments are written and merged
        client = MilvusClient(path)
        try:
            yield fill
        finally:
            server_manager_instance.release_server(path)


@contextmanager
def txtai(vectors: Array) -> Iterator[Fill]:
    from txtai import Embeddings

    def fill(backend: str) -> Store:
        host = Embeddings(method="external", backend=backend)
        host.index(enumerate(vectors))
        return Store(lambda query: [row for row, _ in host.search(np.array(query, "f4"), K)], None)

    yield fill


def main(arguments: Sequence[str] | None = None) -> None:
    hosts = {"milvus": (milvus, ["TASH", "AUTOINDEX"]), "txtai": (txtai, ["txtai_tash.TASH", "faiss"])}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", choices=hosts)
    parser.add_argument("--set", default="wordnet", help="a named set or HDF5 file, under cosine")
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=200)
    add_data_option(parser)
    options = parser.parse_args(arguments)
    data = load(options.set, options.data, options.queries).subset(options.documents)
    if data.metric != "cosine":
        parser.error(f"{data.name} is not a cosine set")
    build(data.train[:5000], "cosine", rerank="float32").search(data.test[:1], K)  # loads the kernels
    host, indexes = hosts[options.host]
    with host(data.train) as fill:
        rows = [[index, *measure(fill, index, data)] for index in indexes]
    header = ["Index", "Index, s", "Search, ms", "With 1,000 searches, s", "Recall", "Filtered, ms", "Recall"]
    print(f"{options.host}: {len(data.train):,} documents of {data.name}, k = {K}\n{hardware()}\n")
    print(markdown_table(header, rows))
