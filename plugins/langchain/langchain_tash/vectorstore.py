"""LangChain's `VectorStore` interface over `tash_index.documents`."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore

from tash_index.documents import DocumentStore, Hit, Record, parse_filter

Metadata = dict[str, Any]
MetadataFilter = Metadata | Callable[[Metadata], bool] | None


class TASHVectorStore(VectorStore):
    """Documents in memory, searched by a TASH index that trains itself as it grows.

    `metric` is "cosine", "ip" or "l2". `rerank` is the precision of the kept vectors: "float32", "fp16" or
    "sq8". `effort` scales how much of the index a search reads.
    """

    def __init__(
        self, embedding: Embeddings, *, metric: str = "cosine", rerank: str = "float32", effort: float = 1.0
    ) -> None:
        self._embedding, self._store = embedding, DocumentStore(metric, rerank, effort)

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[Metadata] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_embeddings(
        cls,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        embedding: Embeddings,
        metadatas: list[Metadata] | None = None,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding, **options)
        store.add_embeddings(text_embeddings, metadatas, ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[Metadata] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,  # LangChain's indexing API passes batch_size
    ) -> list[str]:
        """Add all of the texts or none. A text replaces any earlier one with its id."""
        if isinstance(texts, str):
            raise TypeError("texts must be a list of strings, not one string")
        texts = list(texts)
        records = _records(texts, metadatas, ids)
        self._store.upsert(records, self._embedding.embed_documents(texts) if texts else [])
        return [record.id for record in records]

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        metadatas: list[Metadata] | None = None,
        ids: list[str] | None = None,
    ) -> list[str]:
        """As `add_texts`, for texts that come with their embeddings."""
        pairs = list(text_embeddings)
        records = _records([text for text, _ in pairs], metadatas, ids)
        self._store.upsert(records, [vector for _, vector in pairs])
        return [record.id for record in records]

    def delete(self, ids: list[str] | None = None, *, filter: Metadata | None = None) -> bool:  # type: ignore[override]
        """Remove the documents that have one of the ids and pass the filter. Unknown ids are ignored."""
        self._store.delete(_as_text(ids), parse_filter(filter) if filter else None)
        return True

    def clear(self) -> None:
        self._store.clear()

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self._store.get(_as_text(ids))]

    def _search(self, embedding: Sequence[float], k: int, filter: MetadataFilter, **mmr: Any) -> list[Hit]:
        where = filter if callable(filter) else parse_filter(filter) if filter else None
        return self._store.search(embedding, k, where, **mmr)

    def similarity_search_with_score_by_vector(
        self,
        embedding: Sequence[float],
        k: int = 4,
        filter: MetadataFilter = None,
        *,
        score_threshold: float | None = None,
        fetch_k: int | None = None,  # the FAISS store needs it for filters; here they cannot run short
    ) -> list[tuple[Document, float]]:
        """Nearest first, each with its similarity or, for "l2", its squared distance."""
        hits = self._search(embedding, k, filter)
        if score_threshold is not None:
            sign = -1 if self._store.metric == "l2" else 1
            hits = [hit for hit in hits if sign * hit.score >= sign * score_threshold]
        return [(_document(record), score) for record, score in hits]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: MetadataFilter = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: MetadataFilter = None, **kwargs: Any
    ) -> list[Document]:
        return [
            found for found, _ in self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs)
        ]

    def similarity_search(
        self, query: str, k: int = 4, filter: MetadataFilter = None, **kwargs: Any
    ) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return self._store.relevance

    def max_marginal_relevance_search_by_vector(  # type: ignore[override]
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: MetadataFilter = None,
    ) -> list[Document]:
        hits = self._search(embedding, k, filter, fetch_k=fetch_k, relevance_weight=lambda_mult)
        return [_document(hit.record) for hit in hits]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    def save_local(self, folder_path: str | Path, index_name: str = "index") -> None:
        """Atomically write the documents and their index to `<folder_path>/<index_name>.arrow`."""
        Path(folder_path).mkdir(parents=True, exist_ok=True)
        self._store.save(_file(folder_path, index_name))

    @classmethod
    def load_local(
        cls,
        folder_path: str | Path,
        embeddings: Embeddings,
        index_name: str = "index",
        *,
        allow_dangerous_deserialization: bool = False,  # the FAISS store's; nothing is unpickled here
    ) -> Self:
        store = cls(embeddings)
        store._store = DocumentStore.load(_file(folder_path, index_name))
        return store


def _file(folder: str | Path, name: str) -> Path:
    return Path(folder, f"{name}.arrow")


def _document(record: Record) -> Document:
    return Document(record.text, id=record.id, metadata=record.metadata)


def _as_text(ids: Any) -> Any:
    """Numbers and UUIDs become strings, as `Document.id` is one."""
    if isinstance(ids, str):
        raise TypeError(f"ids must be a list, such as [{ids!r}]")
    return None if ids is None else [None if id is None else str(id) for id in ids]


def _records(texts: list[str], metadatas: Iterable[Metadata] | None, ids: Any) -> list[Record]:
    names = _as_text(ids) or [None] * len(texts)
    given = list(metadatas or [{}] * len(texts))
    if not len(texts) == len(given) == len(names):
        raise ValueError(f"there are {len(texts):,} texts, {len(given):,} metadatas and {len(names):,} ids")
    return [
        Record(name or str(uuid.uuid4()), text, metadata or {})
        for name, text, metadata in zip(names, texts, given, strict=True)
    ]
