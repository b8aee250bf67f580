"""What an index is: its layout, its size and its search settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import EllipsisType
from typing import Any

import faiss

from ..base import progress
from ..base.arrays import Array
from ..base.metrics import Metric
from ..collection.collection import Collection
from ..collection.layout import checked_layout, store_class
from ..operations import tuning
from ..operations.upkeep import Upkeep
from ..search.parameters import SearchParameters
from ..storage.tree import tree_bytes
from ..stores.calibration import DEFAULT_TARGET
from ..stores.hamming.multihash import chosen_nflip
from ..stores.lists.store import default_nprobe
from ..stores.protocol import Layout
from .locking import IndexLock

_USUAL_K = 10  # for which `nprobe` and `k_factor` describe a search by target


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
        rerank: str | EllipsisType | None = ...,
        seed: int = 0,
    ) -> None:
        all_defaults = nbits is None and nlist is None and nhash is None
        if all_defaults:
            nlist = "auto"
        if rerank is ...:
            rerank = "auto" if all_defaults else None
        self._collection = Collection.untrained(checked_layout(d, nbits, metric, nlist, nhash, rerank, seed))
        self._collection.fits_nbits = nbits is None and self.layout.manages_lists
        self._settings, self._lock, self._upkeep = SearchParameters(), IndexLock(), Upkeep()
        if all_defaults:
            self.target_recall = DEFAULT_TARGET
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
        """The kind of rerank store. "auto" turns into the kind chosen once the index is trained."""
        collection = self._collection
        if collection.store is None or collection.vectors is None:
            return collection.layout.rerank
        return collection.vectors.kind

    @property
    def nhash(self) -> int | None:
        return self._collection.layout.nhash

    @property
    def nlist(self) -> int:
        """0 for the Hamming stores, and for "auto" until trained."""
        store, asked = self._collection.store, self._collection.layout.nlist
        return asked if isinstance(asked, int) else 0 if store is None else store.nlist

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
    def target_recall(self) -> float | None:
        """The share of the true neighbours that searches find, at least. None for a Hamming store."""
        return (self._settings.target_recall or DEFAULT_TARGET) if self.layout.nlist else None

    @target_recall.setter
    def target_recall(self, value: float | None) -> None:
        self._settings = replace(self._settings, target_recall=value).checked_for(self.layout)

    def _usual_counts(self) -> tuple[int, float, int]:
        return tuning.usual_counts(self._collection, self._settings.settings, _USUAL_K)

    @property
    def nprobe(self) -> int:
        """How many inverted lists a query scans, on average. Set it to fix that, or to None to free it."""
        if self.is_trained and self.layout.nlist:
            return self._usual_counts()[0]
        wanted = self._settings.nprobe or default_nprobe(self.nlist)
        return min(wanted, self.nlist or wanted)

    @nprobe.setter
    def nprobe(self, value: int | None) -> None:
        self._settings = replace(self._settings, nprobe=value)

    @property
    def k_factor(self) -> float:
        """A query rescores `k * k_factor` rows, on average. Set it to fix that, or to None to free it."""
        if self.is_trained:
            return self._usual_counts()[1]
        return self._settings.k_factor or store_class(self.layout).default_k_factor

    @k_factor.setter
    def k_factor(self, value: float | None) -> None:
        self._settings = replace(self._settings, k_factor=value)

    @property
    def nflip(self) -> int:
        """How many bits of each hash key the multi-index store flips."""
        return chosen_nflip(self.layout, self._settings.settings) if self.nhash else 0

    @nflip.setter
    def nflip(self, value: int | None) -> None:
        self._settings = replace(self._settings, nflip=value)

    @property
    def rows_scanned(self) -> int:
        """How many codes searches of the inverted lists have scored since the lists last changed shape."""
        store = self._collection.store
        return 0 if store is None else store.rows_scanned

    def tune(
        self,
        target_recall: float = 0.95,
        k: int = 10,
        *,
        queries: Any = None,
        vectors: Any = None,
        warn: bool = True,
    ) -> tuning.TuneReport:
        """Search for this recall from now on, with no fixed counts, and measure what that takes.

        A Hamming store gets the cheapest fixed counts instead. If the recall is out of reach, this warns.
        `queries` default to a sample of the items. `vectors`, in the order of `ids`, give the ground truth.
        """
        with self._writing() as collection:
            self._collection, self._settings, report = tuning.tune(
                collection, self._settings, target_recall, k, queries, vectors
            )
            self._upkeep.uncalibrated = 0
        if warn and not report.reached:
            cure = "a finer rerank store or more bits" if self.rerank else "a rerank store or more bits"
            message = (
                f"no setting reaches recall {target_recall}: the best is {report.recall:.3f}; use {cure}"
            )
            warnings.warn(message, stacklevel=2)
        return report
