"""What an index is: its layout, its size and its search settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import faiss

from ..base import progress
from ..base.arrays import Array
from ..base.metrics import Metric
from ..collection.collection import Collection
from ..collection.layout import checked_layout
from ..operations import tuning
from ..operations.upkeep import Upkeep
from ..search.parameters import SearchParameters
from ..search.pipeline import default_k_factor, effort
from ..storage.tree import tree_bytes
from ..stores.lists.store import InvertedStore, default_nprobe
from ..stores.protocol import Layout
from .locking import IndexLock


class IndexState:
    __slots__ = ("__weakref__", "_collection", "_lock", "_settings", "_upkeep", "verbose")

    def __init__(
        self,
        d: int,
        nbits: int | None = None,
        *,
        nlist: int | str | None = None,
        nhash: int | None = None,
        metric: str | int = "l2",
        rerank: str | None = None,
        seed: int = 0,
    ) -> None:
        self._collection = Collection.untrained(checked_layout(d, nbits, metric, nlist, nhash, rerank, seed))
        self._settings, self._lock, self._upkeep = SearchParameters(), IndexLock(), Upkeep()
        self.verbose = False

    def __repr__(self) -> str:
        given = ", ".join(f"{k}={v!r}" for k, v in self._collection.layout._asdict().items() if v is not None)
        return f"<{type(self).__name__} {given}, ntotal={self.ntotal}>"

    @contextmanager
    def _writing(self) -> Iterator[Collection]:
        """Excludes other writers, but not readers."""
        with self._lock.writing, progress.shown(bool(self.verbose)):
            yield self._collection

    @property
    def layout(self) -> Layout:
        """The constructor's arguments, with their defaults filled in."""
        return self._collection.layout

    @property
    def has_keys(self) -> bool:
        """Whether any item was given a string key."""
        return bool(self._collection.ids.keys)

    @property
    def d(self) -> int:
        return self._collection.layout.d

    @property
    def nbits(self) -> int:
        return self._collection.layout.nbits

    @property
    def code_size(self) -> int:
        return self.nbits // 8

    @property
    def metric(self) -> Metric:
        return self._collection.layout.metric

    @property
    def metric_type(self) -> int:
        return faiss.METRIC_L2 if self.metric == "l2" else faiss.METRIC_INNER_PRODUCT

    @property
    def rerank(self) -> str | None:
        return self._collection.layout.rerank

    @property
    def nhash(self) -> int | None:
        return self._collection.layout.nhash

    @property
    def nlist(self) -> int:
        """0 for the Hamming stores, and for "auto" until trained."""
        store, asked = self._collection.store, self._collection.layout.nlist
        return asked if isinstance(asked, int) else store.nlist if isinstance(store, InvertedStore) else 0

    @property
    def is_trained(self) -> bool:
        return self._collection.store is not None

    @property
    def ntotal(self) -> int:
        with self._lock.reading():
            return self._collection.ntotal

    @property
    def ids(self) -> Array:
        """The ids of all items, in the order they were added."""
        with self._lock.reading():
            table = self._collection.ids
            return table.ids_of(table.live_rows())

    @property
    def nbytes(self) -> int:
        """The size of the model, codes, ids and rerank store: what a file of the index holds."""
        with self._lock.reading():
            return tree_bytes(self._collection.tree())

    @property
    def model_nbytes(self) -> int:
        """The part of `nbytes` that does not grow with the number of items."""
        return tree_bytes(self._collection.model())

    # Search settings

    @property
    def nprobe(self) -> int:
        """How many inverted lists a query scans, on average."""
        nlist, store = self.nlist, self._collection.store
        usual = store.default_nprobe if isinstance(store, InvertedStore) else default_nprobe(nlist)
        wanted = self._settings.nprobe or usual
        return min(wanted, nlist) if nlist else wanted

    @nprobe.setter
    def nprobe(self, value: int) -> None:
        self._settings = replace(self._settings, nprobe=value)

    @property
    def k_factor(self) -> float:
        """The rerank store re-scores `k * k_factor` candidates."""
        return self._settings.k_factor or default_k_factor(self._collection)

    @k_factor.setter
    def k_factor(self, value: float) -> None:
        self._settings = replace(self._settings, k_factor=value)

    @property
    def nflip(self) -> int:
        """How many bits of each hash key the multi-index store flips."""
        return effort(self._collection, self._settings) if self.nhash else 0

    @nflip.setter
    def nflip(self, value: int) -> None:
        self._settings = replace(self._settings, nflip=value)

    def tune(
        self,
        target_recall: float = 0.95,
        k: int = 10,
        *,
        queries: Any = None,
        vectors: Any = None,
        warn: bool = True,
    ) -> tuning.TuneReport:
        """Adopt the cheapest settings that reach the recall, or warn and adopt the best there are.

        `queries` default to a sample of the items. `vectors`, in the order of `ids`, give the ground truth.
        """
        with self._writing() as collection:
            report = tuning.tune(collection, target_recall, k, queries, vectors)
            self._settings = SearchParameters(report.nprobe, report.k_factor, report.nflip)
        if warn and not report.reached:
            cure = "a finer rerank store or more bits" if self.rerank else "a rerank store or more bits"
            message = (
                f"no setting reaches recall {target_recall}: the best is {report.recall:.3f}; use {cure}"
            )
            warnings.warn(message, stacklevel=2)
        return report
