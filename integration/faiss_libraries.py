"""Four libraries that call FAISS themselves. Each builds a PQ index, searches it, saves it and loads it.

Run it as it is, and then as `python -m tash_index.faiss faiss_libraries.py [LIBRARY ...]`.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import faiss
import numpy as np

D, QUERIES = 32, 50
rng = np.random.default_rng(0)
vectors = rng.normal(size=(1000, D)).astype(np.float32)
faiss.normalize_L2(vectors)
queries = vectors[-QUERIES:] + rng.normal(scale=0.02, size=(QUERIES, D)).astype(np.float32)
wanted = np.arange(len(vectors))[-QUERIES:]

Stages = Iterator[tuple[Any, list[int]]]  # the library's index and each query's nearest row: built, loaded


def hugging_face(folder: str) -> Stages:
    from datasets import Dataset, disable_progress_bars

    disable_progress_bars()
    rows = Dataset.from_dict({"vector": vectors, "row": np.arange(len(vectors))})

    def stage() -> tuple[Any, list[int]]:
        found = rows.get_nearest_examples_batch("vector", queries, k=1).total_examples
        return rows.get_index("vector").faiss_index, [each["row"][0] for each in found]

    rows.add_faiss_index("vector", string_factory="IVF4,PQ16x4np", train_size=len(rows), faiss_verbose=False)
    yield stage()
    rows.save_faiss_index("vector", f"{folder}/index")
    rows.drop_index("vector")
    rows.load_faiss_index("vector", f"{folder}/index")
    yield stage()


def langchain(folder: str) -> Stages:
    from langchain_community.docstore.in_memory import InMemoryDocstore
    from langchain_community.vectorstores import FAISS
    from langchain_core.embeddings import FakeEmbeddings

    model = FakeEmbeddings(size=D)  # never called: the vectors are given

    def store_of(rows: range) -> Any:
        store = FAISS(model, faiss.clone_index(trained), InMemoryDocstore(), {})
        store.add_embeddings([(str(row), vectors[row]) for row in rows], ids=[str(row) for row in rows])
        return store

    def stage() -> tuple[Any, list[int]]:
        found = [store.max_marginal_relevance_search_by_vector(query, k=1, fetch_k=3) for query in queries]
        return store.index, [int(documents[0].page_content) for documents in found]

    trained = faiss.index_factory(D, "PQ16x4np")
    trained.train(vectors)
    store = store_of(range(600))
    store.merge_from(store_of(range(600, len(vectors))))
    store.delete(["3", "700"])  # the store counts on the later rows moving up
    yield stage()
    store.save_local(folder)
    store = FAISS.load_local(folder, model, allow_dangerous_deserialization=True)
    store.delete(["4"])
    yield stage()


def txtai(folder: str) -> Stages:
    from txtai import Embeddings

    def stage() -> tuple[Any, list[int]]:
        return embeddings.ann.backend, [found[0][0] for found in embeddings.batchsearch(list(queries), 1)]

    embeddings = Embeddings(method="external", faiss={"components": "IVF,PQ16x4np", "mmap": True})
    embeddings.index(enumerate(vectors[:900]))
    embeddings.upsert(enumerate(vectors[900:], 900))
    embeddings.delete([3, 700])
    yield stage()
    embeddings.save(folder)
    embeddings = Embeddings().load(folder)
    yield stage()


def autofaiss(folder: str) -> Stages:
    from autofaiss import build_index, tune_index
    from autofaiss.indices.index_utils import save_index

    key = f"Pad{D},IVF4_HNSW8,PQ16x4"
    index, _ = build_index(
        vectors,
        save_on_disk=False,  # its report cannot be saved under NumPy 2, with either FAISS
        index_key=key,
        index_param="nprobe=4,efSearch=16,ht=2048",
        current_memory_available="4G",
        max_index_memory_usage="100M",
        make_direct_map=True,
        nb_cores=1,
        verbose=40,
    )
    yield index, index.search(queries, 1)[1][:, 0].tolist()
    path = save_index(index, folder, "index")
    index = tune_index(path, key, index_param="nprobe=3", save_on_disk=False, verbose=40)
    yield index, index.search(queries, 1)[1][:, 0].tolist()


LIBRARIES: dict[str, Callable[[str], Stages]] = {
    "datasets": hugging_face,
    "langchain_community": langchain,
    "txtai": txtai,
    "autofaiss": autofaiss,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or LIBRARIES:
        with tempfile.TemporaryDirectory() as scratch:
            for stage, (index, found) in zip(("built", "loaded"), LIBRARIES[name](scratch), strict=True):
                maker = type(index).__module__.partition(".")[0]
                print(f"{name}, {stage}: an index of {maker}, accuracy {np.mean(found == wanted):.2f}")
