"""`DocumentStore`: an index and the table of its documents, changed and saved together."""

import io
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import starmap
from typing import Any, NamedTuple, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.metrics import checked_metric
from ..collection.layout import default_nbits
from ..index import TASHIndex
from ..index.locking import IndexLock
from ..search.parameters import SearchParameters
from ..storage import File, Tree, read_tree, write_tree
from ..stores.lists.store import default_nprobe
from ..stores.rerank import VALUE_TYPES
from .diversity import diverse_rows
from .filters import Filter
from .metadata import Metadata
from .table import Record, Table

FILE_KIND = "document store"

# A host's own work per query outweighs the scan, so searches read a lot, which in turn allows short codes
# that train quickly.
_SHARE_OF_DEFAULT_BITS = 0.75
_LEAST_ROWS_SCANNED = 30_000
_NPROBE_FACTOR = 4
_K_FACTOR, _LEAST_SHORTLIST = 16, 300
_PREDICATE_GROWTH = 8

Predicate = Callable[[Metadata], object]


class Hit(NamedTuple):
    record: Record
    score: float  # as the index gives it: a similarity, or for "l2" a squared distance


class DocumentStore:
    """Safe to share between threads; calls take turns. Records go in and come out as copies.

    The index is made by the first `upsert`, and trains itself as it grows. `rerank` is the precision of
    the kept vectors. `effort` scales how much of the index a search reads.
    """

    def __init__(self, metric: str = "cosine", rerank: str = "float32", effort: float = 1.0) -> None:
        if rerank not in VALUE_TYPES:
            raise ValueError(f'rerank must be "float32", "fp16" or "sq8", not {rerank!r}')
        self.metric, self.rerank = checked_metric(metric), rerank
        self.effort = checks.real(effort, "effort", 0.01, 1e6)
        self._index: TASHIndex | None = None
        self._table, self._lock = Table(), IndexLock()

    def __len__(self) -> int:
        return len(self._table)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """The table decides what exists: after a failure or Ctrl-C, vectors without a record are dropped."""
        with self._lock.writing:
            try:
                yield
            except BaseException:
                if self._index is not None:
                    self._index.remove_ids(np.setdiff1d(self._index.ids, self._table.labels_where(None)))
                raise

    def _new_index(self, d: int) -> TASHIndex:
        nbits = 64 * round(_SHARE_OF_DEFAULT_BITS * default_nbits(d, shortlists_only=True) / 64)
        return TASHIndex(d, nbits, nlist="auto", metric=self.metric, rerank=self.rerank)

    def upsert(self, records: Iterable[Record], vectors: Any) -> None:
        """Add all of the records or none. A record replaces any earlier one with its id."""
        records = [record.checked_copy() for record in records]
        if len(vectors) != len(records):
            raise ValueError(f"there are {len(records):,} documents, but {len(vectors):,} embeddings")
        if not records:
            return
        x = _as_matrix(vectors, "embeddings")
        last_rows = {record.id: row for row, record in enumerate(records)}
        if len(last_rows) < len(records):
            rows = list(last_rows.values())
            records, x = [records[row] for row in rows], x[rows]
        with self._changing():
            index = self._index or self._new_index(x.shape[1])
            _check_dimension(x, index, "embeddings")
            table = self._table
            replaced, labels = table.labels_of(last_rows), table.fresh_labels(len(records))
            index.add_with_ids(x, labels)

            def change() -> None:
                self._index = index
                table.remove(replaced)
                table.append(records, labels)

            self._lock.commit(change)
            index.remove_ids(replaced)

    def delete(self, ids: Iterable[str] | None = None, where: Filter | None = None) -> int:
        """Remove the records that have one of the ids and pass the filter. Returns how many there were."""
        if ids is None and where is None:
            raise ValueError("give the ids or a filter of the documents to delete; clear() deletes all")
        with self._changing():
            labels = np.unique(self._labels(ids, where))
            self._lock.commit(lambda: self._table.remove(labels))
            return self._index.remove_ids(labels) if self._index else 0

    def clear(self) -> None:
        """Remove everything. The next embeddings may have another dimension."""
        with self._lock.writing:
            self._index, self._table = None, Table()

    def _labels(self, ids: Iterable[str] | None, where: Filter | None) -> Array:
        if ids is None:
            return self._table.labels_where(where)
        labels = self._table.labels_of(ids)
        return labels if where is None else labels[np.isin(labels, self._table.labels_where(where))]

    def _copies(self, labels: Array) -> list[Record]:
        return [record.checked_copy() for record in self._table.records(labels)]

    def get(self, ids: Iterable[str] | None = None, where: Filter | None = None) -> list[Record]:
        """The records that have one of the ids, in that order, and pass the filter."""
        with self._lock.writing:
            return self._copies(self._labels(ids, where))

    def ids(self, ids: Iterable[str] | None = None, where: Filter | None = None) -> list[str]:
        """The ids of what `get` returns."""
        with self._lock.writing:
            return [record.id for record in self._table.records(self._labels(ids, where))]

    def vector(self, id: str) -> Array:
        """The embedding of one record, as it is kept."""
        with self._lock.writing:
            labels = self._table.labels_of([id])
            if self._index is None or not len(labels):
                raise KeyError(f"no document has the id {id!r}")
            return self._index.reconstruct_batch(labels)[0]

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
        query, k = _as_matrix([vector], "query"), checks.integer(k, "k", 0)
        wanted = k if fetch_k is None else max(k, checks.integer(fetch_k, "fetch_k"))
        weight = checks.real(relevance_weight, "the weight of relevance against diversity", 0, 1)
        predicate, condition = (where, None) if callable(where) else (None, where)
        with self._lock.writing:
            index = self._index
            if index is None or not k or not len(self):
                return []
            _check_dimension(query, index, "query")
            allowed = None if ids is None and condition is None else self._labels(ids, condition)
            scores, labels = self._nearest(index, query, wanted, allowed, predicate)
            if fetch_k is not None and len(labels):
                chosen = diverse_rows(query, index.reconstruct_batch(labels), k, weight)
                scores, labels = scores[chosen], labels[chosen]
            return list(map(Hit, self._copies(labels), scores.tolist()))

    def _nearest(
        self, index: TASHIndex, query: Array, k: int, allowed: Array | None, predicate: Predicate | None
    ) -> tuple[Array, Array]:
        """A Python predicate cannot enter the scan, so it tests ever more neighbours until `k` pass."""
        depth = k
        while True:
            depth = min(depth, len(self))
            scores, labels = index.search(query, depth, params=self._settings(index, depth), filter=allowed)
            found = np.flatnonzero(labels[0] >= 0)
            exhausted = len(found) < depth or depth == len(self)
            if predicate is not None:
                found = found[[bool(predicate(row.metadata)) for row in self._copies(labels[0, found])]]
            if exhausted or len(found) >= k:
                return scores[0, found[:k]], labels[0, found[:k]]
            depth *= _PREDICATE_GROWTH

    def _settings(self, index: TASHIndex, k: int) -> SearchParameters:
        nlist = max(index.nlist, 1)
        nprobe = max(
            _NPROBE_FACTOR * default_nprobe(nlist), index.nprobe, nlist * _LEAST_ROWS_SCANNED / len(self)
        )
        k_factor = max(_K_FACTOR, _LEAST_SHORTLIST / k)
        return SearchParameters(math.ceil(self.effort * nprobe), max(1.0, self.effort * k_factor))

    def relevance(self, score: float) -> float:
        """A hit's score on a scale from 0 to 1, higher being nearer."""
        return 1 / (1 + score) if self.metric == "l2" else min(max(score, 0.0), 1.0)

    def save(self, file: File) -> None:
        """Write the index and the documents as one checksummed file; atomically, if it is a path."""
        settings = {"metric": self.metric, "rerank": self.rerank, "effort": self.effort}
        with self._lock.writing, ExitStack() as held:
            index = held.enter_context(self._index.frozen_tree()) if self._index else {}
            write_tree(file, FILE_KIND, {"settings": settings, "index": index, "table": self._table.tree()})

    @classmethod
    def load(cls, file: File) -> Self:
        return read_tree(file, FILE_KIND, cls._restore)

    @classmethod
    def _restore(cls, tree: Tree) -> Self:
        store = cls(**tree["settings"])
        store._table = Table.restore(tree["table"])
        store._index = TASHIndex.from_tree(tree["index"]) if tree["index"] else None
        if not np.array_equal(store._index.ids if store._index else [], store._table.labels_where(None)):
            raise ValueError("its documents and its vectors do not match")
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(buffer := io.BytesIO())
        buffer.seek(0)
        return type(self).load, (buffer,)


def _as_matrix(vectors: Sequence[Any], name: str) -> Array:
    """Hosts hand over lists of floats, which `struct` converts several times faster than NumPy."""
    d = np.size(vectors[0])
    if not isinstance(vectors, np.ndarray):
        for row, vector in enumerate(vectors):
            if not hasattr(vector, "__len__") or len(vector) != d:
                raise ValueError(f"row {row} of the {name} is not a list of {d} numbers: {vector!r:.40}")
        if isinstance(vectors[0], list):
            with suppress(struct.error, OverflowError):  # the check below names the cause
                packed = bytearray().join(starmap(struct.Struct(f"{d}f").pack, vectors))
                return checks.vectors(np.frombuffer(packed, np.float32).reshape(len(vectors), d), name=name)
    return checks.vectors(vectors, name=name)


def _check_dimension(x: Array, index: TASHIndex, name: str) -> None:
    if x.shape[1] != index.d:
        raise ValueError(
            f"the store holds vectors of dimension {index.d}, but {x.shape[1]} is the dimension of the "
            f"{name}: use the embedding model that filled the store"
        )
