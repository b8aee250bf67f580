"""FAISS's `InvertedLists`, to be read only: which items each list holds."""

from typing import Any, NamedTuple

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..collection.collection import Collection
from ..index import TASHIndex, access
from ..operations.export_lists import list_numbers
from .stand_in import needs_native


class Listing(NamedTuple):
    """The live items, list by list. List j holds the places from `starts[j]` to `starts[j + 1]`."""

    rows: Array  # int64 (ntotal,)
    ids: Array  # int64 (ntotal,)
    starts: Array  # int64 (nlist + 1,)

    @classmethod
    def of(cls, collection: Collection, nlist: int, by_position: bool) -> "Listing":
        """Kept until the collection changes, since programs ask about one list at a time."""
        if (known := collection.filters.get((cls, by_position))) is not None:
            return known
        rows = np.empty(0, np.int64) if collection.store is None else collection.ids.live_rows()
        numbers = list_numbers(collection, rows)
        order = np.argsort(numbers, kind="stable")
        ids = order if by_position else collection.ids.ids_of(rows[order])
        starts = np.append(0, np.bincount(numbers, minlength=nlist).cumsum())
        listing = collection.filters[cls, by_position] = cls(rows[order], ids, starts)
        return listing

    def ids_in(self, number: int) -> Array:
        number = checks.integer(number, "the list number", 0, len(self.starts) - 2)
        return self.ids[self.starts[number] : self.starts[number + 1]]

    def subset(self, kind: int, a1: int, a2: int) -> Array:
        """A bool per place: whether FAISS's `copy_subset_to` takes it."""
        sizes = np.diff(self.starts)
        numbers = np.repeat(np.arange(len(sizes)), sizes)
        if kind == faiss.InvertedLists.SUBSET_TYPE_ID_RANGE:
            return (a1 <= self.ids) & (self.ids < a2)
        if kind == faiss.InvertedLists.SUBSET_TYPE_ID_MOD:
            return np.fmod(self.ids, checks.integer(a1, "a1")) == a2
        if kind == faiss.InvertedLists.SUBSET_TYPE_INVLIST:
            return (a1 <= numbers) & (numbers < a2)
        if kind == faiss.InvertedLists.SUBSET_TYPE_ELEMENT_RANGE:  # the same share of every list
            first, stop = (np.diff(self.starts * end // max(len(self.ids), 1)) for end in (a1, a2))
        elif kind == faiss.InvertedLists.SUBSET_TYPE_INVLIST_FRACTION:
            first, stop = (sizes * end // checks.integer(a1, "a1") for end in (a2, a2 + 1))
        else:
            raise RuntimeError(f"subset type {kind} is not implemented")
        offsets = np.arange(len(self.ids)) - self.starts[numbers]
        return (first[numbers] <= offsets) & (offsets < stop[numbers])


class ListsView:
    """Follows the index as it changes."""

    __slots__ = ("_by_position", "_core")

    def __init__(self, core: TASHIndex, by_position: bool) -> None:
        """Beneath an IndexIDMap, the lists know an item by its position."""
        self._core = core
        self._by_position = by_position

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(needs_native(f"invlists.{name}"))

    def listing(self) -> Listing:
        with access.reading(self._core) as collection:
            return Listing.of(collection, self._core.nlist, self._by_position)

    @property
    def nlist(self) -> int:
        return self._core.nlist

    @property
    def code_size(self) -> int:
        return self._core.code_size

    def list_size(self, list_no: int) -> int:
        return len(self.listing().ids_in(list_no))

    def is_empty(self, list_no: int) -> bool:
        return not self.list_size(list_no)

    def compute_ntotal(self) -> int:
        return len(self.listing().ids)

    def imbalance_factor(self) -> float:
        """How many times more rows a search scans than it would if the lists were even."""
        sizes = np.diff(self.listing().starts).astype(np.float64)
        return float(len(sizes) * (sizes @ sizes) / sizes.sum() ** 2) if sizes.any() else float("nan")

    def print_stats(self) -> None:
        powers = np.frexp(np.diff(self.listing().starts))[1]
        for power, count in zip(*np.unique(powers, return_counts=True), strict=True):
            print(f"list size in < {1 << int(power)}: {count} instances")

    def get_ids(self, list_no: int) -> Any:
        """A pointer, for `rev_swig_ptr`. It is valid until the index changes."""
        return faiss.swig_ptr(self.listing().ids_in(list_no))

    def release_ids(self, list_no: int, ids: Any) -> None:
        pass

    def get_single_id(self, list_no: int, offset: int) -> int:
        return int(self.listing().ids_in(list_no)[offset])
