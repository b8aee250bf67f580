"""LangChain's `VectorStore` interface over `tash_index.documents`."""

import io
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import run_in_executor
from langchain_core.vectorstores import VectorStore

from tash_index.documents import DocumentStore, Record, parse_filter

Metadata = dict[str, Any]
MetadataFilter = Metadata | Callable[[Metadata], bool] | None

# The values of LangChain's `DistanceStrategy`.
_METRICS = {"EUCLIDEAN_DISTANCE": "l2", "MAX_INNER_PRODUCT": "ip", "DOT_PRODUCT": "ip", "COSINE": "cosine"}
# A retriever passes all its `search_kwargs`, whichever type of search they were meant for.
_SEARCH_OPTIONS = frozenset({"fetch_k", "lambda_mult", "score_threshold"})


class TASHVectorStore(VectorStore):
    """Documents in memory, searched by a TASH index that trains itself as it grows.

    `metric` is "cosine", "ip" or "l2". `rerank` is the precision of the kept vectors: "float32", "fp16" or
    "sq8". `effort` scales how much of the index a search reads. The other options are the FAISS store's.
    """

    _relevance_score_fn: Callable[[float], float] | None = None

    def __init__(
        self,
        embedding: Embeddings,
        *,
        metric: str | None = None,
        rerank: str = "float32",
        effort: float = 1.0,
        distance_strategy: str | None = None,
        normalize_L2: bool = False,
        relevance_score_fn: Callable[[float], float] | None = None,
    ) -> None:
        self._embedding = embedding
        self._relevance_score_fn = relevance_score_fn
        self._store = DocumentStore(_metric(metric, distance_strategy) or "cosine", rerank, effort)
        if normalize_L2:
            self._store.notes["normalize_L2"] = True

    def _prepared(self, vectors: Sequence[Any]) -> Any:
        if not self._store.notes.get("normalize_L2") or not len(vectors):
            return vectors
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.divide(vectors, np.where(lengths == 0, 1, lengths))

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
        self._store.upsert(records, self._prepared(self._embedding.embed_documents(texts) if texts else []))
        return [record.id for record in records]

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        metadatas: list[Metadata] | None = None,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """As `add_texts`, for texts that come with their embeddings."""
        pairs = list(text_embeddings)
        records = _records([text for text, _ in pairs], metadatas, ids)
        self._store.upsert(records, self._prepared([vector for _, vector in pairs]))
        return [record.id for record in records]

    def delete(self, ids: list[str] | None = None, *, filter: Metadata | None = None) -> bool:  # type: ignore[override]
        """Remove the documents that have one of the ids and pass the filter. Unknown ids are ignored."""
        self._store.delete(_as_text(ids), parse_filter(filter) if filter else None)
        return True

    def merge_from(self, target: "TASHVectorStore") -> None:
        """Add copies of the other store's documents. One replaces any here that has its id."""
        records = target._store.get()
        self._store.upsert(records, self._prepared([target._store.vector(record.id) for record in records]))

    def clear(self) -> None:
        self._store.clear()

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self._store.get(_as_text(ids))]

    def _search(
        self, embedding: Sequence[float], k: int, filter: MetadataFilter, options: dict[str, Any], **mmr: Any
    ) -> list[tuple[Document, float]]:
        if unknown := options.keys() - _SEARCH_OPTIONS:
            known = ", ".join(sorted({"k", "filter", *_SEARCH_OPTIONS}))
            raise TypeError(f"a search has no option {min(unknown)!r}; there are {known}")
        where = filter if callable(filter) else parse_filter(filter) if filter else None
        hits = self._store.search(self._prepared([embedding])[0], k, where, **mmr)
        if (threshold := options.get("score_threshold")) is not None:
            sign = -1 if self._store.metric == "l2" else 1
            hits = [hit for hit in hits if sign * hit.score >= sign * threshold]
        return [(_document(record), score) for record, score in hits]

    def similarity_search_with_score_by_vector(
        self,
        embedding: Sequence[float],
        k: int = 4,
        filter: MetadataFilter = None,
        fetch_k: int | None = None,  # the FAISS store needs it for filters; here they cannot run short
        **kwargs: Any,
    ) -> list[tuple[Document, float]]:
        """Nearest first, each with its similarity or, for "l2", its squared distance."""
        return self._search(embedding, k, filter, kwargs)

    async def asimilarity_search_with_score_by_vector(
        self, *args: Any, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return await run_in_executor(None, self.similarity_search_with_score_by_vector, *args, **kwargs)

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
        return self._relevance_score_fn or self._store.relevance

    def max_marginal_relevance_search_with_score_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: MetadataFilter = None,
        **kwargs: Any,
    ) -> list[tuple[Document, float]]:
        # As in the FAISS store, a threshold does not apply: it may be meant for relevance scores.
        options = kwargs | {"score_threshold": None}
        return self._search(embedding, k, filter, options, fetch_k=fetch_k, relevance_weight=lambda_mult)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: MetadataFilter = None,
        **kwargs: Any,
    ) -> list[Document]:
        search = self.max_marginal_relevance_search_with_score_by_vector
        return [found for found, _ in search(embedding, k, fetch_k, lambda_mult, filter, **kwargs)]

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: MetadataFilter = None,
        **kwargs: Any,
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(
            embedding, k, fetch_k, lambda_mult, filter, **kwargs
        )

    def save_local(self, folder_path: str | Path, index_name: str = "index") -> None:
        """Atomically write the index file `<folder_path>/<index_name>.arrow`.

        Raises `FileChangedError` if another program has changed it since this store loaded or saved it.
        """
        file = _file(folder_path, index_name)
        file.parent.mkdir(parents=True, exist_ok=True)
        self._store.save(file)

    @classmethod
    def load_local(
        cls,
        folder_path: str | Path,
        embeddings: Embeddings,
        index_name: str = "index",
        *,
        mmap: bool = False,
        text_column: str | None = None,
        **options: Any,
    ) -> Self:
        """Open what `save_local` or `tash build` wrote. `folder_path` may also be the file itself."""
        file = _file(folder_path, index_name)
        return cls._around(
            DocumentStore.load(file, mmap=mmap, text_column=text_column), embeddings, **options
        )

    def serialize_to_bytes(self) -> bytes:
        self._store.save(buffer := io.BytesIO())
        return buffer.getvalue()

    @classmethod
    def deserialize_from_bytes(cls, serialized: bytes, embeddings: Embeddings, **options: Any) -> Self:
        return cls._around(DocumentStore.load(io.BytesIO(serialized)), embeddings, **options)

    @classmethod
    def _around(
        cls,
        documents: DocumentStore,
        embeddings: Embeddings,
        *,
        allow_dangerous_deserialization: bool = False,  # the FAISS store's; nothing is unpickled here
        distance_strategy: str | None = None,
        normalize_L2: bool = False,
        relevance_score_fn: Callable[[float], float] | None = None,
    ) -> Self:
        """The FAISS store must be given its options again. A file here holds them, so they must agree."""
        if _metric(None, distance_strategy) not in (None, documents.metric):
            raise ValueError(
                f"the store was saved with the metric {documents.metric!r}, not {distance_strategy}"
            )
        if normalize_L2 and documents.metric != "cosine" and not documents.notes.get("normalize_L2"):
            raise ValueError("the store was saved without normalize_L2")
        store = cls(embeddings, relevance_score_fn=relevance_score_fn)
        store._store = documents
        return store


def _metric(metric: str | None, distance_strategy: str | None) -> str | None:
    if distance_strategy is None:
        return metric
    named = _METRICS.get(getattr(distance_strategy, "value", distance_strategy))
    if named is None:
        raise ValueError(f"distance_strategy must be one of {', '.join(_METRICS)}, not {distance_strategy}")
    if metric not in (None, named):
        raise ValueError(f"metric={metric!r} contradicts distance_strategy={distance_strategy}")
    return named


def _file(folder: str | Path, name: str) -> Path:
    return Path(folder) if Path(folder).is_file() else Path(folder, f"{name}.arrow")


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
