"""From a FAISS selector, or plain ids, to the rows that it selects.

Selectors that show their content are read directly. FAISS's `IDSelectorBatch` hides it but never changes,
so FAISS tests every id, once. Any other selector may change unseen, and is asked about every id every time.
"""

import operator
import weakref
from collections.abc import Hashable
from typing import Any

import faiss
import numpy as np
import xxhash

from ..base import checks
from ..base.arrays import Array
from ..collection.ids import IdTable

_LOOKUP_COST = 8  # finding an id's rows, in units of testing one row's id
_OPERATORS: dict[type, Any] = {
    faiss.IDSelectorNot: operator.invert,
    faiss.IDSelectorAnd: operator.and_,
    faiss.IDSelectorOr: operator.or_,
    faiss.IDSelectorXOr: operator.xor,
}


class ListedBatch(faiss.IDSelectorBatch):
    """An `IDSelectorBatch` that remembers its ids, so that using it takes no pass over the index."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.listed = (
            np.array(args[0], np.int64) if len(args) == 1 else _view(args[0], args[1], np.int64).copy()
        )


def selected_rows(selector: Any, table: IdTable) -> Array:
    """The live rows whose ids are selected, as ascending int64."""
    listed = _listed(selector, table)
    if listed is not None and type(selector) not in _OPERATORS:
        return table.all_rows(listed)
    rows = table.live_rows() if listed is None else table.all_rows(listed)
    return rows[_members(selector, table.ids_of(rows), table)]


def cache_key(selector: Any, table: IdTable) -> Hashable:
    """A value that is equal only for selectors that select the same ids, or None."""
    if isinstance(selector, faiss.IDSelectorBatch):
        return weakref.ref(selector)  # once dead, equal to no other
    if isinstance(selector, faiss.IDSelectorRange):
        return selector.imin, selector.imax
    if isinstance(selector, faiss.IDSelectorBitmap):
        return "bitmap", xxhash.xxh3_128_digest(_bitmap(selector, table).data)
    if isinstance(selector, faiss.IDSelectorAll):
        return "all"
    if (ids := _given_ids(selector)) is not None:
        return xxhash.xxh3_128_digest(ids.data)
    keys = [cache_key(operand, table) for operand in _operands(selector)]
    return (type(selector), *keys) if keys and None not in keys else None


def _view(count: int, pointer: Any, dtype: type) -> Array:
    return faiss.rev_swig_ptr(pointer, int(count)) if count else np.empty(0, dtype)


def _bitmap(selector: Any, table: IdTable) -> Array:
    """The bytes that live ids reach. `n` often counts ids rather than bytes, so the rest may not exist."""
    reached = max(table.live_range[1] // 8 + 1, 0)
    return _view(min(selector.n, reached), selector.bitmap, np.uint8)


def _given_ids(selector: Any) -> Array | None:
    if not isinstance(selector, faiss.IDSelector):
        return checks.ids(selector).ravel()
    if isinstance(selector, faiss.IDSelectorArray):
        return _view(selector.n, selector.ids, np.int64)
    return selector.listed if isinstance(selector, ListedBatch) else None


def _operands(selector: Any) -> tuple[Any, ...]:
    """What a Not, And, Or or XOr combines. Its fields lose their class, so find the constructor's objects."""
    if type(selector) not in _OPERATORS:
        return ()
    (kept,) = selector.referenced_objects
    if isinstance(selector, faiss.IDSelectorNot):
        kept, fields = [kept], [selector.sel]
    else:
        fields = [selector.lhs, selector.rhs]
    return tuple(a if int(a.this) == int(b.this) else b for a, b in zip(kept, fields, strict=True))


def _listed(selector: Any, table: IdTable) -> Array | None:
    """The selected ids (for a combination, perhaps more), if they are given or few enough to look up."""
    most = table.rows // _LOOKUP_COST
    if (ids := _given_ids(selector)) is not None:
        return ids
    if isinstance(selector, faiss.IDSelectorRange):
        count = max(selector.imax - selector.imin, 0)
        return selector.imin + np.arange(count) if count <= most else None
    if isinstance(selector, faiss.IDSelectorBitmap):
        bitmap = _bitmap(selector, table)
        if np.count_nonzero(bitmap) > most // 8:
            return None
        places = np.flatnonzero(bitmap != 0)
        bits = np.flatnonzero(np.unpackbits(bitmap[places], bitorder="little").view(bool))
        return places[bits >> 3] * 8 + (bits & 7)
    known = [ids for operand in _operands(selector) if (ids := _listed(operand, table)) is not None]
    if isinstance(selector, faiss.IDSelectorAnd):
        return min(known, key=len, default=None)
    return np.concatenate(known) if len(known) == 2 else None


def _members(selector: Any, ids: Array, table: IdTable) -> Array:
    """A bool for each id."""
    if isinstance(selector, faiss.IDSelectorRange):
        return (ids >= selector.imin) & (ids < selector.imax)
    if isinstance(selector, faiss.IDSelectorBitmap):
        bitmap = _bitmap(selector, table)
        # The first and last entries stand for every id outside the bitmap.
        return np.pad(np.unpackbits(bitmap, bitorder="little"), 1).view(bool).take(ids + 1, mode="clip")
    if isinstance(selector, faiss.IDSelectorAll):
        return np.ones(len(ids), bool)
    if isinstance(selector, faiss.IDSelectorBatch):
        return _batch_members(selector, ids)
    if (given := _given_ids(selector)) is not None:
        return np.isin(ids, given)
    if operands := _operands(selector):
        return _OPERATORS[type(selector)](*(_members(operand, ids, table) for operand in operands))
    # A callback may raise, which inside one of FAISS's parallel loops would end the process.
    return np.fromiter(map(selector.is_member, ids.tolist()), bool, len(ids))


def _batch_members(selector: Any, ids: Array) -> Array:
    """FAISS tests the ids itself, in a filtered range search over as many vectors of no dimensions."""
    members = np.zeros(len(ids), bool)
    if len(ids):
        id_map, found = faiss.MaybeOwnedVectorInt64(), faiss.RangeSearchResult(1)
        faiss.copy_array_to_vector(ids, id_map)
        translated = faiss.IDSelectorTranslated(id_map, selector)
        faiss.range_search_inner_product(None, None, 0, 1, len(ids), -1.0, found, translated)
        members[_view(faiss.rev_swig_ptr(found.lims, 2)[1], found.labels, np.int64)] = True
    return members
