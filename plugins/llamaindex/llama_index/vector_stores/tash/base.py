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
from tash_index.storage.sharing import content_mark

from .refreshing import Refresher
from .translate import to_filter, to_node, to_record

_FILE_NAME = f"{DEFAULT_VECTOR_STORE}{NAMESPACE_SEP}{DEFAULT_PERSIST_FNAME}"  # StorageContext chooses it
_TRACKED_KINDS = (ImageNode.get_type(), IndexNode.get_type())  # those whose ids a VectorStoreIndex keeps
_FORMER = "former_nodes"  # in the file's notes: tracked nodes that are gone


class TASHVectorStore(BasePydanticVectorStore):
    """Nodes in memory, searched by a TASH index that trains itself as it grows.

    `metric` is "cosine", "ip" or "l2". `rerank` is the precision of the kept vectors: "float32", "fp16" or
    "sq8". `effort` scales how much of the index a search reads.
    """

    stores_text: bool = True
    _store: DocumentStore = PrivateAttr()
    _tracked: set[str] = PrivateAttr(default_factory=set)  # every image or index node that it has ever held
    _refresher: Refresher | None = PrivateAttr(None)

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
        """Add all of the nodes or none. A node replaces any earlier one with its id.

        In a store that was loaded, a document that comes again also replaces its saved nodes.
        """
        outdated = self._refresher.outdated_by(nodes) if self._refresher else []
        self._store.upsert(map(to_record, nodes), [node.get_embedding() for node in nodes])
        self._tracked.update(node.node_id for node in nodes if node.get_type() in _TRACKED_KINDS)
        if outdated:
            self._store.delete(outdated)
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
        """`kwargs` may give `node_ids`, which always restrict the search.

        In "mmr" mode, they may also give `mmr_threshold`, and `mmr_prefetch_k` or `mmr_prefetch_factor`.
        """
        if query.query_embedding is None:
            raise ValueError("the query has no embedding")
        store = self._store
        where = to_filter(query.filters)
        if query.doc_ids:
            where = AllOf([Condition(Attribute.SOURCE, "in", query.doc_ids), where or AllOf([])])
        ids = kwargs.get("node_ids", self._restriction(query.node_ids))
        diversity = _diversity(query, kwargs)
        hits = store.search(query.query_embedding, query.similarity_top_k, where, ids=ids, **diversity)
        return VectorStoreQueryResult(
            nodes=[to_node(hit.record) for hit in hits],
            similarities=[store.relevance(hit.score) if store.metric == "l2" else hit.score for hit in hits],
            ids=[hit.record.id for hit in hits],
        )

    def _restriction(self, node_ids: list[str] | None) -> list[str] | None:
        """`as_retriever` means "all" by the ids that its index tracks: just image and index nodes.

        Those may be only some of the store's, and may include deleted ones.
        """
        return None if not node_ids or self._tracked.issuperset(node_ids) else node_ids

    def _held_tracked(self) -> list[str]:
        return self._store.ids(where=Condition(Attribute.KIND, "in", _TRACKED_KINDS))

    def _ready_to_save(self) -> DocumentStore:
        self._store.notes[_FORMER] = sorted(self._tracked.difference(self._held_tracked()))
        return self._store

    def persist(
        self, persist_path: str = f"{DEFAULT_PERSIST_DIR}/{_FILE_NAME}", fs: AbstractFileSystem | None = None
    ) -> None:
        """Write the nodes as one index file, which replaces the old one when complete.

        Raises `FileChangedError` if another program has changed it since this store loaded or saved it.
        """
        store = self._ready_to_save()
        if fs is None or isinstance(fs, LocalFileSystem):
            Path(persist_path).parent.mkdir(parents=True, exist_ok=True)
            store.save(persist_path)
            return
        path = str(persist_path)
        partial = f"{path}.{uuid.uuid4().hex}.partial"
        try:
            with fs.open(partial, "wb") as file:
                store.save(file)
            saved = _mark(fs, partial)
            store.seen_files.check(fs.unstrip_protocol(path), _mark(fs, path))
            fs.mv(partial, path)
            store.seen_files.note(fs.unstrip_protocol(path), saved)
        finally:
            if fs.exists(partial):
                fs.rm(partial)

    @classmethod
    def from_persist_path(
        cls,
        persist_path: str,
        fs: AbstractFileSystem | None = None,
        *,
        mmap: bool = False,
        text_column: str | None = None,
    ) -> Self:
        """Open what `persist` or `tash build` wrote."""
        if fs is None or isinstance(fs, LocalFileSystem):
            return cls._around(DocumentStore.load(persist_path, mmap=mmap, text_column=text_column))
        path = str(persist_path)
        mark = _mark(fs, path)
        with fs.open(path, "rb") as file:
            documents = DocumentStore.load(file, mmap=mmap, text_column=text_column)
        documents.seen_files.note(fs.unstrip_protocol(path), mark)
        return cls._around(documents)

    @classmethod
    def from_persist_dir(
        cls, persist_dir: str = DEFAULT_PERSIST_DIR, fs: AbstractFileSystem | None = None, **options: Any
    ) -> Self:
        return cls.from_persist_path(f"{persist_dir}/{_FILE_NAME}", fs, **options)

    @classmethod
    def _around(cls, documents: DocumentStore) -> Self:
        store = cls()
        store._store = documents
        store._tracked = {*documents.notes.get(_FORMER, ()), *store._held_tracked()}
        store._refresher = Refresher(documents)
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        """The base class would come back from a pickle empty."""
        return self._around, (self._ready_to_save(),)


def _mark(fs: AbstractFileSystem, path: str) -> bytes | None:
    fs.invalidate_cache(path)
    if not fs.exists(path):
        return None
    with fs.open(path, "rb") as file:
        return content_mark(file)


def _diversity(query: VectorStoreQuery, options: dict[str, Any]) -> dict[str, Any]:
    mode = VectorStoreQueryMode(query.mode)
    if mode == VectorStoreQueryMode.DEFAULT:
        return {}
    if mode != VectorStoreQueryMode.MMR:
        raise ValueError(f'this store has the query modes "default" and "mmr", not "{mode.value}"')
    weight = options.get("mmr_threshold", query.mmr_threshold)
    fetch_k = options.get("mmr_prefetch_k") or query.similarity_top_k * options.get("mmr_prefetch_factor", 4)
    return {"fetch_k": int(fetch_k), "relevance_weight": 0.5 if weight is None else weight}
