"""A filter in the form that a search reads. Which form is best depends on the rows that it allows.

| Allowed rows | Form | A search costs |
|---|---|---|
| Many, in most lists | A mask by row, consulted as lists are scanned | Nothing beforehand |
| Fewer, with a rerank store | A subset, all of whose codes are scanned | Gathering them, once |
| Others | Their slots marked, list by list | A pass over the rows, once |
| Masked or marked, used often | Marked, or packed into lists of their own | A slower pass, once; then less |

The last step changes no result.
"""

import math
from collections.abc import Callable

import numpy as np

from ...base.arrays import Array
from ...kernels.blocks import LIVE
from ...kernels.filtering import count_in_sample, fill_mask
from ...kernels.scan import Visible
from ...kernels.subset import Subset
from ..protocol import ROWS_SEARCHED_WHOLE, Rows
from .arena import BlockLists

_LEAST_MASKED_SHARE = 0.04  # below it, marking the rows costs a search less than consulting a mask
_MOST_PACKED_SHARE = 0.25  # above it, marked blocks are full enough
_MOST_GATHERED_SHARE = 0.125
_MOST_GATHERED_ROWS, _MOST_GATHERED_PER_LIST = 65_536, 4  # past both, probing marked lists is quicker
_QUICKLY_GATHERED_ROWS = 16_384  # past it, an even mask is quicker
_SAMPLED_LISTS = 64
_MOST_DISPERSION = 1.7  # the counts' variance over chance's: four standard errors above 1
_ROWS_PACKED_PER_QUERY = 200  # packing this many rows takes about as long as it saves one query


class Restriction:
    """Valid until the lists change."""

    def __init__(
        self, lists: BlockLists, allowed: Rows, total: int, gather: Callable[[Rows], Subset] | None
    ) -> None:
        """`total` is the number of live rows. Only an index that reranks can `gather` a subset."""
        self.count = count = allowed.count
        self._share = share = count / total
        self._lists = lists
        self._unpaid = 0  # queries until marking or packing has paid for itself; 0 for never
        self._scope: Visible | Subset
        self.halvings = round(-math.log2(share))
        self.is_even = False  # whether each list holds its share, as if the rows were drawn at random
        self.is_subset = False
        most_gathered = max(_MOST_GATHERED_ROWS, _MOST_GATHERED_PER_LIST * len(lists.everything.table))
        if share > _MOST_GATHERED_SHARE or count > most_gathered:
            gather = None

        least_masked = ROWS_SEARCHED_WHOLE if gather is None else _QUICKLY_GATHERED_ROWS
        if share >= _LEAST_MASKED_SHARE and count > least_masked and self._mask(allowed, gather is None):
            self._unpaid = 1 + count // _ROWS_PACKED_PER_QUERY
        elif gather is not None:
            self.is_subset = True
            self._scope = gather(allowed)
        else:
            self._mark(allowed)
        # Filters of one kind take the same effort.
        self.kind = self.halvings, self.is_even, self.is_subset, count <= ROWS_SEARCHED_WHOLE

    def _mask(self, allowed: Rows, may_be_uneven: bool) -> bool:
        """Use a mask, if a sample of the lists shows that it suits."""
        everything = self._lists.everything
        if allowed.mask is None:
            mask = np.zeros(self._lists.count // self._lists.copies, np.uint8)
            fill_mask.compiled()(allowed.members, mask)
        else:
            mask = np.ascontiguousarray(allowed.mask).view(np.uint8)
        counts, sizes = np.empty((2, _SAMPLED_LISTS), np.int64)
        count_in_sample.compiled()(everything, mask, counts, sizes)
        self.is_even = _is_even(counts, sizes)
        if not self.is_even and not (may_be_uneven and _are_mostly_filled(counts)):
            return False
        self._scope = everything.replace(row_mask=mask, share=self._share)
        return True

    def _mark(self, allowed: Rows) -> None:
        marked = self._lists.marked(allowed.members)
        counts = marked.table[:, LIVE]
        some = slice(None, None, len(counts) // (8 * _SAMPLED_LISTS) + 1)
        self.is_even = _is_even(counts[some], self._lists.everything.table[some, LIVE])
        filled = (counts[:0] if _are_mostly_filled(counts) else counts) > 0
        self._scope = marked.replace(list_mask=filled.view(np.uint8), share=self._share)
        if self._share <= _MOST_PACKED_SHARE:
            self._unpaid = 1 + self.count // _ROWS_PACKED_PER_QUERY

    @property
    def nbytes(self) -> int:
        scope = self._scope
        if isinstance(scope, Subset):
            return scope.visible.blocks.nbytes + scope.visible.rows.nbytes + 2 * scope.places.nbytes
        shared = self._lists.everything
        parts = ("blocks", "rows", "table", "entries", "row_mask")
        return sum(
            getattr(scope, part).nbytes for part in parts if getattr(scope, part) is not getattr(shared, part)
        )

    def scope_for(self, queries: int) -> Visible | Subset:
        """Threads that race here may each pack the rows, which does no harm."""
        if self._unpaid > queries:
            self._unpaid -= queries
        elif self._unpaid:
            self._unpaid = 0
            assert isinstance(self._scope, Visible)
            self._scope = self._condensed(self._scope)
        return self._scope

    def _condensed(self, visible: Visible) -> Visible:
        if len(visible.row_mask):
            members = np.flatnonzero(visible.row_mask).astype(np.int32)
            visible = self._lists.marked(members).replace(share=self._share)
        if len(visible.entries) and self._share <= _MOST_PACKED_SHARE:
            visible = self._lists.packed(visible).replace(list_mask=visible.list_mask, share=self._share)
        return visible


def _are_mostly_filled(counts: Array) -> bool:
    """A few empty lists cost a search less to pass through than to rule out."""
    return 4 * int(np.count_nonzero(counts)) > 3 * len(counts)


def _is_even(counts: Array, sizes: Array) -> bool:
    """Whether lists of these `sizes` hold these `counts` of allowed rows as if by chance: a χ² test."""
    total = int(sizes.sum())
    share = int(counts.sum()) / max(total, 1)
    deviations = counts - share * sizes
    return total > 0 and float(deviations @ deviations) <= _MOST_DISPERSION * total * share * (1 - share)
