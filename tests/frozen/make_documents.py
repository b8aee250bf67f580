"""Writes the frozen document stores and pickles of version 1. Run it with release 0.1.0 and its plugins.

They stand for users' files, so they must never be written again.
"""

import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np

from tash_index.documents import DocumentStore, Record

FOLDER = Path(__file__).with_name("version1")
ODD_RECORDS = [
    Record("", "an empty id", {}),
    Record(
        "lone \ud800", "from a PDF \udfff", {"text": "\ud800", 3: (1, {2})}, "file \ud801", "kind", "rest"
    ),
    Record(
        "é", "", {"day": date(2024, 5, 1), "at": datetime(2024, 5, 1, tzinfo=UTC), "sum": Decimal("1.10")}
    ),
]
REMOVED = ["1", "7"]


def contents(count):
    """Records, and float32 (count, 4) vectors of whole numbers."""
    plain = [Record(str(n), f"text {n}", {"n": n % 10}) for n in range(count - len(ODD_RECORDS))]
    rows = np.arange(count)[:, None]
    return plain + ODD_RECORDS, (rows * [1, 7, 31, 101] % [251, 241, 239, 233]).astype(np.float32)


def filled(count, **options):
    store = DocumentStore(**options)
    store.upsert(*contents(count))
    store.delete(REMOVED)
    return store


if __name__ == "__main__":
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_tash import TASHVectorStore as LangChainStore
    from llama_index.core.schema import IndexNode, TextNode
    from llama_index.vector_stores.tash import TASHVectorStore as LlamaStore

    from tash_index import read_index

    DocumentStore("ip", "fp16", 3).save(FOLDER / "documents-empty.store")
    filled(20).save(FOLDER / "documents-small.store")
    filled(4100, metric="l2", rerank="sq8", effort=2).save(FOLDER / "documents-trained.store")
    llama = LlamaStore()
    llama.add(
        [
            TextNode(id_="a", text="one", metadata={"n": 1}, embedding=[1, 0]),
            IndexNode(id_="link", text="two", index_id="other", embedding=[0, 1]),
        ]
    )
    pickled = {
        "documents": filled(20),
        "index": read_index(FOLDER / "lists.arrow"),
        "langchain": LangChainStore.from_texts(
            ["one", "two"], DeterministicFakeEmbedding(size=8), [{"n": 1}, {"n": 2}], ids=["a", "b"]
        ),
        "llamaindex": llama,
    }
    for name, value in pickled.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value))
