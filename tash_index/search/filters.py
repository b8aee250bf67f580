"""From a user's filter, of any kind, to the rows that it allows, with a cache of recent filters."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Mapping, Set
from threading import Lock
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
import xxhash

from ..base import checks
from ..base.arrays import Array
from ..collection.collection import Collection
from ..collection.ids import IdTable, distinct
from ..collection.keys import checked_keys
from ..stores.protocol import ROWS_SEARCHED_WHOLE
from .conditions import Filter, foregone, parse_filter
from .intervals import intervals_of
from .matching import matching
from .selection import Selection
from .selectors import cache_key, selected_rows

_LEAST_CACHE_BYTES = 128 << 20
_CACHED_COPIES = 4  # of the codes: room for a few ways of dividing all the rows, such as by tenant
_ENTRY_BYTES = 1024  # a selection's key and Python objects
_USES_PER_SETTLING = 256
_INTEGERS = (int, np.integer)
_PLAIN = frozenset({int, str, float, bool, type(None), np.int64, np.int32, np.str_})


class _Recent:
    """The most recently used selections, within a number of bytes. Many readers use it at once.

    A selection grows as searches prepare it, so it is measured after its uses: in bulk, to keep them cheap.
    """

    def __init__(self, most_bytes: int) -> None:
        self._selections: OrderedDict[Hashable, Selection | None] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._spare_bytes = most_bytes
        self._used: list[Hashable] = []
        self._settling = Lock()

    def get(self, key: Hashable) -> Selection | None:
        if len(self._used) >= _USES_PER_SETTLING:
            self._settle()
        if (selection := self._selections.get(key)) is not None:
            self._used.append(key)
        return selection

    def put(self, key: Hashable, selection: Selection) -> None:
        """A large one is kept only from its second use: fresh memory for it takes longer than making it."""
        is_large = selection.mask is not None or selection.count > ROWS_SEARCHED_WHOLE
        is_kept = not is_large or key in self._selections
        if is_kept and is_large:  # small ones take a few megabytes between settlings
            self._settle()
        if is_kept:
            selection.run = None  # or it would keep its whole order in memory
        self._selections[key] = selection if is_kept else None
        self._used.append(key)

    def _settle(self) -> None:
        if not self._settling.acquire(blocking=False):  # never wait: a forked child may find it held
            return
        try:
            used = self._used[:]
            del self._used[: len(used)]
            for key in dict.fromkeys(used):
                if key in self._selections:
                    self._selections.move_to_end(key)
                    size = getattr(self._selections[key], "nbytes", 0) + _ENTRY_BYTES
                    self._spare_bytes -= size - self._sizes.get(key, 0)
                    self._sizes[key] = size
            while self._spare_bytes < 0 and len(self._selections) > 1:
                self._spare_bytes += self._sizes.pop(self._selections.popitem(last=False)[0], 0)
        finally:
            self._settling.release()


def select(collection: Collection, filter: Any) -> Selection:
    """The live rows that a filter allows. Call it under the read lock."""
    return select_identified(collection, *_identified(filter, collection.ids))


def select_identified(collection: Collection, key: Hashable, filter: Any) -> Selection:
    """As `select`, for a filter from `grouped_filters`."""
    if key is None:
        return _selection(collection.ids, filter)
    if (recent := collection.filters.get(_Recent)) is None:
        code_bytes = collection.ntotal * collection.layout.nbits // 8
        recent = collection.filters[_Recent] = _Recent(max(_LEAST_CACHE_BYTES, _CACHED_COPIES * code_bytes))
    if (selection := recent.get(key)) is None:
        plain = intervals_of(collection).selection(filter) if type(filter) is dict else None
        selection = plain or _selection(collection.ids, filter)
        recent.put(key, selection)
    return selection


def listed_filters(filters: Any, count: int) -> list[Any]:
    """One filter for each of `count` queries."""
    if isinstance(filters, Mapping | str | faiss.IDSelector) or not isinstance(filters, Iterable):
        raise TypeError("filters must be a list with a filter for each query; for one, use filter=")
    filters = list(filters)
    if len(filters) != count:
        raise ValueError(f"there are {count:,} queries, but {len(filters):,} filters")
    return filters


def grouped_filters(
    collection: Collection, filters: list[Any], queries: Iterable[int]
) -> list[tuple[Hashable, Any, list[int]]]:
    """Groups these queries by their filter. Each group is a key, a filter or None, and its queries."""
    groups: dict[Hashable, tuple[Hashable, Any, list[int]]] = {}
    by_object: dict[int, list[int]] = {}  # spares hashing the same long array for each query
    for query in queries:
        given = filters[query]
        if (sharing := by_object.get(id(given))) is None:
            if isinstance(given, _INTEGERS):  # likelier a tenant's number than the one id to find
                raise TypeError(
                    f"filter {query} is the number {given}: pass a dict of conditions, or a list of ids"
                )
            key, filter = (None, None) if given is None else _identified(given, collection.ids)
            group = groups.setdefault(id(given) if key is None else key, (key, filter, []))
            sharing = by_object[id(given)] = group[2]
        sharing.append(query)
    return list(groups.values())


def rows_to_remove(table: IdTable, filter: Any) -> Array:
    """The live rows that a filter allows, unless it has no condition. Ids may have any shape here."""
    filter = parse_filter(filter) if isinstance(filter, Mapping) else _checked(filter, any_shape=True)
    if isinstance(filter, Filter):
        check_has_condition(filter)
    return _selection(table, filter).rows


def check_has_condition(where: Filter) -> None:
    if foregone(where):
        raise ValueError("this filter has no condition that an item could fail, so it would remove them all")


def _checked(filter: Any, any_shape: bool = False) -> Any:
    """Lists and arrays become int64 ids, a mask or checked keys. Other filters stay as they are."""
    if isinstance(filter, faiss.IDSelector | Filter | Mapping):
        return filter
    if isinstance(filter, str | bytes):
        raise TypeError(f"a filter cannot be one string: for a key, pass [{filter!r}]")
    if isinstance(filter, pa.Array | pa.ChunkedArray) and filter.type in (pa.string(), pa.large_string()):
        return checked_keys(filter)
    if callable(filter):
        raise TypeError("a filter cannot be a function: pass a dict of conditions, ids, keys or a mask")
    given = list(filter) if isinstance(filter, Set) else filter
    if isinstance(given, list | tuple) and given and isinstance(given[0], str):
        return checked_keys(given)
    try:
        array = np.asarray(given)
    except ValueError:  # lists of several lengths
        array = np.empty((2, 0))
    is_several = array.ndim > 1 and len(array) > 1 and (not any_shape or array.dtype.kind not in "iu")
    if is_several or (array.dtype == object and array.size and isinstance(array.flat[0], Mapping)):
        raise ValueError("this is a list of filters: for one for each query, pass it as filters=")
    if array.dtype == bool:
        return np.ascontiguousarray(array).ravel()
    if array.dtype.kind in "UOT" and array.size and isinstance(array.flat[0], str):
        return checked_keys(array.ravel().tolist())
    return checks.ids(array).ravel()


def _identified(filter: Any, table: IdTable) -> tuple[Hashable, Any]:
    """A key that is equal only for filters that allow the same rows, or None; and the `_checked` filter."""
    if type(filter) is not dict:
        filter = _checked(filter)
    if type(filter) is dict or isinstance(filter, Filter | Mapping):
        try:
            return _frozen(filter), filter
        except (TypeError, RecursionError):  # reading the filter will name the cause
            return None, filter
    if isinstance(filter, pa.Array):
        return ("keys", xxhash.xxh3_128_digest(pa.record_batch([filter], ["key"]).serialize())), filter
    if isinstance(filter, np.ndarray) and filter.dtype == bool:
        return ("mask", xxhash.xxh3_128_digest(filter.data)), filter
    return cache_key(filter, table), filter


def _frozen(value: Any) -> Hashable:
    """A copy of a filter on columns that can be hashed."""
    kind: Any = type(value)
    if kind is dict:
        frozen: list[Hashable] = [dict]
        for name, part in value.items():  # a plain loop, because every search with a filter comes this way
            frozen.append(name)
            frozen.append(part if type(part) in _PLAIN else _frozen(part))
        return tuple(frozen)
    if kind in (list, tuple, set, frozenset):
        return kind, *[part if type(part) in _PLAIN else _frozen(part) for part in value]
    if isinstance(value, Filter):
        return kind, _frozen(vars(value))
    if kind is np.ndarray and value.dtype != object:
        return kind, value.dtype.str, value.shape, value.tobytes()
    hash(value)
    return kind, value


def _selection(table: IdTable, filter: Any) -> Selection:
    """Of a `_checked` filter."""
    if type(filter) is dict or isinstance(filter, Mapping):
        return matching(parse_filter(filter), table)
    if isinstance(filter, Filter):
        return matching(filter, table)
    if isinstance(filter, pa.Array):
        return Selection(np.ascontiguousarray(distinct(table.rows_with_keys(filter))))
    if isinstance(filter, np.ndarray) and filter.dtype == bool:
        return Selection(mask=_by_row(filter, table))
    return Selection(selected_rows(filter, table))


def _by_row(mask: Array, table: IdTable) -> Array:
    """A new bool for each row, from a bool for each id."""
    least, greatest = table.live_range
    if least < 0 or greatest >= len(mask):
        raise ValueError(
            f"a mask has a value for each id from 0 up; this one has {len(mask):,}, but the ids run from "
            f"{least:,} to {greatest:,}. For a mask in the order of index.ids, pass index.ids[mask]"
        )
    if table.explicit is not None and len(mask):
        by_row = mask.take(table.explicit, mode="clip")  # only removed ids lie outside
    else:
        by_row = np.zeros(table.rows, bool)
        by_row[: len(mask)] = mask[: table.rows]
    if table.removed:
        by_row &= table.live
    return by_row
