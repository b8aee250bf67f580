"""LlamaIndex's vector store interface over `tash_index.documents`."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.schema import BaseNode, ImageNode, IndexNode
from llama_index.core.vector_stores.simple import DEFAULT_VECTOR_STORE, NAMESPACE_SEP
from llama_index.core.vector_stores.types import (
    DEFAULT_PERSIST_DIR,
    DEFAULT_PERSIST_FNAME,
    BasePydanticVectorStore,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryMode,
    VectorStoreQueryResult,
)

from tash_index.documents import AllOf, Attribute, Condition, DocumentStore

from .translate import to_filter, to_node, to_record

_FILE_NAME = f"{DEFAULT_VECTOR_STORE}{NAMESPACE_SEP}{DEFAULT_PERSIST_FNAME}"  # StorageContext chooses it
_IS_TRACKED = Condition(Attribute.KIND, "in", [ImageNode.get_type(), IndexNode.get_type()])


class TASHVectorStore(BasePydanticVectorStore):
    """Nodes in memory, searched by a TASH index that trains itself as it grows.

    `metric` is "cosine", "ip" or "l2". `rerank` is the precision of the kept vectors: "float32", "fp16" or
    "sq8". `effort` scales how much of the index a search reads.
    """

    stores_text: bool = True
    _store: DocumentStore = PrivateAttr()

    def __init__(self, *, metric: str = "cosine", rerank: str = "float32", effort: float = 1.0) -> None:
        super().__init__(stores_text=True)
        self._store = DocumentStore(metric, rerank, effort)

    @classmethod
    def class_name(cls) -> str:
        return "TASHVectorStore"

    @property
    def client(self) -> DocumentStore:
        return self._store

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add all of the nodes or none. A node replaces any earlier one with its id."""
        self._store.upsert(map(to_record, nodes), [node.get_embedding() for node in nodes])
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Remove the nodes that were cut from this document."""
        if not isinstance(ref_doc_id, str):
            raise TypeError(f"ref_doc_id must be one string, not {ref_doc_id!r}")
        self._store.delete(where=Condition(Attribute.SOURCE, "in", [ref_doc_id]))

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        self._store.delete(node_ids, to_filter(filters))

    def clear(self) -> None:
        self._store.clear()

    def get(self, text_id: str) -> list[float]:
        """A node's embedding."""
        return self._store.vector(text_id).tolist()

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return [to_node(record) for record in self._store.get(node_ids, to_filter(filters))]

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """In "mmr" mode, `kwargs` may give `mmr_threshold`, and `mmr_prefetch_k` or `mmr_prefetch_factor`."""
        if query.query_embedding is None:
            raise ValueError("the query has no embedding")
        store, where = self._store, to_filter(query.filters)
        if query.doc_ids:
            where = AllOf([Condition(Attribute.SOURCE, "in", query.doc_ids), where or AllOf([])])
        ids, diversity = self._restriction(query.node_ids), _diversity(query, kwargs)
        hits = store.search(query.query_embedding, query.similarity_top_k, where, ids=ids, **diversity)
        return VectorStoreQueryResult(
            nodes=[to_node(hit.record) for hit in hits],
            similarities=[store.relevance(hit.score) if store.metric == "l2" else hit.score for hit in hits],
            ids=[hit.record.id for hit in hits],
        )

    def _restriction(self, node_ids: list[str] | None) -> list[str] | None:
        """`as_retriever` means "all" by the ids that the index tracks: just its image and index nodes."""
        if not node_ids:
            return None
        tracked = self._store.ids(where=_IS_TRACKED)
        return None if tracked and set(tracked) == set(self._store.ids(node_ids)) else node_ids

    def persist(
        self, persist_path: str = f"{DEFAULT_PERSIST_DIR}/{_FILE_NAME}", fs: AbstractFileSystem | None = None
    ) -> None:
        """Write the nodes and their index as one Arrow file, which replaces the old one when complete."""
        if fs is None or isinstance(fs, LocalFileSystem):
            Path(persist_path).parent.mkdir(parents=True, exist_ok=True)
            self._store.save(persist_path)
            return
        partial = f"{persist_path}.{uuid.uuid4().hex}.partial"
        try:
            with fs.open(partial, "wb") as file:
                self._store.save(file)
            fs.mv(partial, str(persist_path))
        finally:
            if fs.exists(partial):
                fs.rm(partial)

    @classmethod
    def from_persist_path(cls, persist_path: str, fs: AbstractFileSystem | None = None) -> Self:
        if fs is None:
            return cls._around(DocumentStore.load(persist_path))
        with fs.open(persist_path, "rb") as file:
            return cls._around(DocumentStore.load(file))

    @classmethod
    def from_persist_dir(
        cls, persist_dir: str = DEFAULT_PERSIST_DIR, fs: AbstractFileSystem | None = None
    ) -> Self:
        return cls.from_persist_path(f"{persist_dir}/{_FILE_NAME}", fs)

    @classmethod
    def _around(cls, documents: DocumentStore) -> Self:
        store = cls()
        store._store = documents
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        """The base class would come back from a pickle empty."""
        return self._around, (self._store,)


def _diversity(query: VectorStoreQuery, options: dict[str, Any]) -> dict[str, Any]:
    mode = VectorStoreQueryMode(query.mode)
    if mode == VectorStoreQueryMode.DEFAULT:
        return {}
    if mode != VectorStoreQueryMode.MMR:
        raise ValueError(f'this store has the query modes "default" and "mmr", not "{mode.value}"')
    weight = options.get("mmr_threshold", query.mmr_threshold)
    fetch_k = options.get("mmr_prefetch_k") or query.similarity_top_k * options.get("mmr_prefetch_factor", 4)
    return {"fetch_k": int(fetch_k), "relevance_weight": 0.5 if weight is None else weight}
