"""`DocumentStore`: an index whose items are documents. Its file is an ordinary index file."""

import io
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any, NamedTuple, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..collection.collection import Collection
from ..index import TASHIndex, access, write_index
from ..index.index import FILE_KIND, RERANK_ROWS
from ..operations.updating import combine, compare
from ..search.conditions import Filter
from ..search.filters import check_has_condition, select
from ..search.parameters import SearchParameters
from ..storage import File, Tree, read_tree
from ..storage.format import is_path
from ..storage.sharing import SeenFiles, content_mark_at, locked
from ..stores.rerank import VALUE_TYPES
from . import version1
from .diversity import diverse_rows
from .filters import on_columns
from .records import Metadata, Record, columns_for, ids_at, keys_for, records_at

_USUAL_MISSES = 0.005  # a host's own work per query outweighs the scan, so searches aim high
_MOST_MISSES = 0.5
_PREDICATE_GROWTH = 8
_USUAL_TEXT_COLUMN = "text"

Predicate = Callable[[Metadata], object]


class Hit(NamedTuple):
    record: Record
    score: float  # as the index gives it: a similarity, or for "l2" a squared distance


class DocumentStore:
    """Safe to share between threads, as its `index` is. Records go in and come out as copies.

    The index takes its dimension from the first `upsert`, and trains itself as it grows. `rerank` is the
    precision of the kept vectors. A search aims to miss 0.5% of the true neighbours, divided by `effort`.
    `notes` holds JSON values of the host's own, which are saved with the store.
    """

    def __init__(self, metric: str = "cosine", rerank: str = "float32", effort: float = 1.0) -> None:
        if rerank not in VALUE_TYPES:
            raise ValueError(f'rerank must be "float32", "fp16" or "sq8", not {rerank!r}')
        self.effort = checks.real(effort, "effort", 0.01, 1e6)
        self.index = TASHIndex(1, nlist="auto", metric=metric, rerank=rerank)
        self.notes: dict[str, Any] = {}
        self.seen_files = SeenFiles()
        self._text_column = _USUAL_TEXT_COLUMN

    def __len__(self) -> int:
        return self.index.ntotal

    @property
    def metric(self) -> str:
        return self.index.metric

    @property
    def rerank(self) -> str | None:
        return self.index.rerank

    def _start_afresh(self, d: int) -> Collection:
        fresh = TASHIndex(d, nlist="auto", metric=self.metric, rerank=self.rerank or "float32")
        with access.reading(fresh) as empty:
            access.adopt(self.index, empty)
        return empty

    def upsert(self, records: Iterable[Record], vectors: Any) -> None:
        """Add all of the records or none. A record replaces any earlier one with its id."""
        records = list(records)
        if len(vectors) != len(records):
            raise ValueError(f"there are {len(records):,} documents, but {len(vectors):,} embeddings")
        if not records:
            return
        x = _as_matrix(vectors, "embeddings")
        last_places = list({record.id: place for place, record in enumerate(records)}.values())
        if len(last_places) < len(records):
            records = [records[place] for place in last_places]
            x = x[last_places]
        with access.writing(self.index) as collection:
            columns = columns_for(records, self._text_column, collection.ids.columns.schema)
            keys = keys_for(record.id for record in records)
            if collection.store is None and not collection.ntotal and x.shape[1] != collection.layout.d:
                collection = self._start_afresh(x.shape[1])
            _check_dimension(x, collection, "embeddings")
            difference = compare(collection, x, collection.ids.newest_rows_named(keys), None, keys, columns)
            access.apply(self.index, combine(collection, [difference]))

    def delete(self, ids: Iterable[str] | None = None, where: Filter | None = None) -> int:
        """Remove the records that have one of the ids and pass the filter. Returns how many there were."""
        if ids is None:
            if where is None:
                raise ValueError("give the ids or a filter of the documents to delete; clear() deletes all")
            check_has_condition(where)
        with access.writing(self.index) as collection:
            return self.index.remove_ids(collection.ids.ids_of(self._rows(collection, ids, where)))

    def clear(self) -> None:
        """Remove everything. The next embeddings may have another dimension."""
        self._start_afresh(1)

    def _on_columns(self, collection: Collection, where: Filter) -> Filter:
        return on_columns(where, self._text_column, collection.ids.columns.schema)

    def _rows(self, collection: Collection, ids: Iterable[str] | None, where: Filter | None) -> Array:
        """In the order of `ids`, leaving out the unknown ones."""
        passing = None if where is None else select(collection, self._on_columns(collection, where)).rows
        if ids is None:
            return collection.ids.live_rows() if passing is None else passing
        rows = collection.ids.newest_rows_named(keys_for(ids))
        return rows[rows >= 0] if passing is None else rows[np.isin(rows, passing)]

    def get(self, ids: Iterable[str] | None = None, where: Filter | None = None) -> list[Record]:
        """The records that have one of the ids, in that order, and pass the filter."""
        with access.reading(self.index) as collection:
            return records_at(collection.ids, self._rows(collection, ids, where), self._text_column)

    def ids(self, ids: Iterable[str] | None = None, where: Filter | None = None) -> list[str]:
        """The ids of what `get` returns."""
        with access.reading(self.index) as collection:
            return ids_at(collection.ids, self._rows(collection, ids, where))

    def vector(self, id: str) -> Array:
        """The embedding of one record, as it is kept."""
        with access.reading(self.index) as collection:
            rows = self._rows(collection, [id], None)
            if not len(rows):
                raise KeyError(f"no document has the id {id!r}")
            return collection.reconstruct(rows)[0]

    def search(
        self,
        vector: Any,
        k: int,
        where: Filter | Predicate | None = None,
        *,
        ids: Iterable[str] | None = None,
        fetch_k: int | None = None,
        relevance_weight: float = 0.5,
    ) -> list[Hit]:
        """The `k` nearest records among those that have one of the ids and pass the filter.

        With `fetch_k`, `k` of that many nearest are chosen by maximal marginal relevance.
        """
        query = _as_matrix([vector], "query")
        k = checks.integer(k, "k", 0)
        wanted = k if fetch_k is None else max(k, checks.integer(fetch_k, "fetch_k"))
        weight = checks.real(relevance_weight, "the weight of relevance against diversity", 0, 1)
        predicate, condition = (where, None) if callable(where) else (None, where)
        with access.reading(self.index) as collection:
            if not k or not collection.ntotal:
                return []
            _check_dimension(query, collection, "query")
            allowed: Array | Filter | None = None
            if ids is not None:
                allowed = collection.ids.ids_of(self._rows(collection, ids, condition))
            elif condition is not None:
                allowed = self._on_columns(collection, condition)
            scores, rows = self._nearest(collection, query, wanted, allowed, predicate)
            if fetch_k is not None and len(rows):
                chosen = diverse_rows(query, collection.reconstruct(rows), k, weight)
                scores = scores[chosen]
                rows = rows[chosen]
            return list(map(Hit, records_at(collection.ids, rows, self._text_column), scores.tolist()))

    def _nearest(
        self,
        collection: Collection,
        query: Array,
        k: int,
        allowed: Array | Filter | None,
        predicate: Predicate | None,
    ) -> tuple[Array, Array]:
        """A Python predicate cannot enter the scan, so it tests ever more neighbours until `k` pass."""
        parameters = self._parameters(collection)
        depth = k
        while True:
            depth = min(depth, collection.ntotal)
            scores, rows = access.nearest(self.index, collection, query, depth, parameters, allowed)
            found = np.flatnonzero(rows[0] >= 0)
            exhausted = len(found) < depth or depth == collection.ntotal
            if predicate is not None:
                records = records_at(collection.ids, rows[0, found], self._text_column)
                found = found[[bool(predicate(record.metadata)) for record in records]]
            if exhausted or len(found) >= k:
                return scores[0, found[:k]], rows[0, found[:k]]
            depth *= _PREDICATE_GROWTH

    def _parameters(self, collection: Collection) -> SearchParameters | None:
        if collection.layout.nlist is None:  # a Hamming store has no target
            return None
        return SearchParameters(target_recall=1 - min(_USUAL_MISSES / self.effort, _MOST_MISSES))

    def relevance(self, score: float) -> float:
        """A hit's score on a scale from 0 to 1, higher being nearer."""
        return 1 / (1 + score) if self.metric == "l2" else min(max(score, 0.0), 1.0)

    def save(self, file: File) -> None:
        """Write the store as an index file; atomically, if it is a path. Searches go on meanwhile.

        If this store was loaded from that path or saved to it, and another program has changed it since,
        this raises `FileChangedError` and saves nothing.
        """
        target: Any = file
        if not is_path(file, "write"):
            self._write(file)
            return
        place = os.path.realpath(target)
        with locked(target):
            self.seen_files.check(place, content_mark_at(place))
            self._write(file)
            self.seen_files.note(place, content_mark_at(place))

    def _write(self, file: File) -> None:
        with access.writing(self.index) as collection:
            collection.notes = self.notes | {"effort": self.effort, "text_column": self._text_column}
            write_index(self.index, file)

    @classmethod
    def load(cls, file: File, *, mmap: bool = False, text_column: str | None = None) -> Self:
        """Open any index file, as `read_index` does. `text_column` names its texts, if not "text"."""
        source: Any = file
        place = os.path.realpath(source) if is_path(file, "read") else None
        mark = None if place is None else content_mark_at(place)  # before, so that no change goes unseen
        store = read_tree(file, (FILE_KIND, version1.FILE_KIND), cls._restore, mmap, RERANK_ROWS)
        if place is not None:
            store.seen_files.note(place, mark)
        if text_column is not None:
            if text_column not in store.index.schema.names:
                raise ValueError(
                    f"the index has no column {text_column!r}: it has {store.index.schema.names}"
                )
            store._text_column = text_column
        return store

    @classmethod
    def _restore(cls, tree: Tree) -> Self:
        if "table" in tree:
            store = cls(**tree["settings"])
            if tree["index"]:
                store.index = version1.migrated(tree, _USUAL_TEXT_COLUMN)
            return store
        index = TASHIndex.from_tree(tree)
        with access.reading(index) as collection:
            notes = dict(collection.notes)
        store = cls(effort=notes.pop("effort", 1.0))
        store.index = index
        store._text_column = str(notes.pop("text_column", _USUAL_TEXT_COLUMN))
        store.notes = notes
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(buffer := io.BytesIO())
        buffer.seek(0)
        return type(self).load, (buffer,), {"seen_files": self.seen_files}


def _as_matrix(vectors: Sequence[Any], name: str) -> Array:
    """Hosts hand over lists of floats, which `struct` converts several times faster than NumPy."""
    d = len(vectors[0]) if isinstance(vectors[0], list) else np.size(vectors[0])
    if not isinstance(vectors, np.ndarray):
        for row, vector in enumerate(vectors):
            if not hasattr(vector, "__len__") or len(vector) != d:
                raise ValueError(f"row {row} of the {name} is not a list of {d} numbers: {vector!r:.40}")
        if isinstance(vectors[0], list):
            with suppress(struct.error, OverflowError):  # the check below names the cause
                packed = bytearray().join(starmap(struct.Struct(f"{d}f").pack, vectors))
                return checks.vectors(np.frombuffer(packed, np.float32).reshape(len(vectors), d), name=name)
    return checks.vectors(vectors, name=name)


def _check_dimension(x: Array, collection: Collection, name: str) -> None:
    if x.shape[1] != collection.layout.d:
        raise ValueError(
            f"the store holds vectors of dimension {collection.layout.d}, but {x.shape[1]} is the "
            f"dimension of the {name}: use the embedding model that filled the store"
        )
