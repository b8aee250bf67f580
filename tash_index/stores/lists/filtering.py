"""A filter in the form that the scan reads. Which form is best depends on the rows that it allows.

| Allowed rows | Form | A search costs |
|---|---|---|
| Few | A list of rows, rescored whole | Those rows |
| Many, spread evenly | A mask by row, consulted as lists are scanned | Nothing beforehand |
| Others | Their slots marked, list by list | A pass over the rows, once |
| Others, used often | Their codes packed into lists of their own | A slower pass, once; then less |

Marked and packed rows give the same results.
"""

import math
from functools import cached_property

import numpy as np

from ...base.arrays import Array
from ...kernels.blocks import LIVE
from ...kernels.filtering import count_in_sample
from ...kernels.pipeline import Scope
from ...kernels.scan import Visible
from ..protocol import ROWS_SEARCHED_WHOLE, Rows
from .arena import BlockLists

_LEAST_MASKED_SHARE = 0.04  # below it, marking the rows costs a search less than consulting a mask
_MOST_PACKED_SHARE = 0.25  # above it, marked blocks are full enough
_ROWS_PER_LIST_TO_SCAN = 0.75  # with fewer, finding the lists of a large index costs more than rescoring all
_SAMPLED_LISTS = 64
_MOST_DISPERSION = 1.7  # the counts' variance over chance's: four standard errors above 1
_ROWS_PACKED_PER_QUERY = 200  # packing this many rows takes about as long as it saves one query


class Restriction:
    """Valid until the lists change."""

    def __init__(self, lists: BlockLists, allowed: Rows, total: int, reranks: bool) -> None:
        """`total` is the number of live rows."""
        self.count = allowed.count
        self.share = allowed.count / total
        self.halvings = round(-math.log2(self.share))
        self.is_even = False  # whether each list holds its share, as if the rows were drawn at random
        self.nbytes = 0
        self._lists = lists
        self._unpaid = 0  # queries until packing has paid for itself; 0 for never
        everything = lists.everything
        sparse = _ROWS_PER_LIST_TO_SCAN * len(everything.table) if lists.copies > 1 else 0
        if reranks and self.count <= max(ROWS_SEARCHED_WHOLE, sparse):
            self.scope = Scope(visible=everything, few_rows=np.ascontiguousarray(allowed.rows))
            return
        if self.share >= _LEAST_MASKED_SHARE and self.count > ROWS_SEARCHED_WHOLE:
            mask = _as_mask(allowed, lists.count // lists.copies)
            counts, sizes = np.empty((2, _SAMPLED_LISTS), np.int64)
            count_in_sample(lists.lists, everything.spill, mask, counts, sizes)
            if _is_even(counts, sizes):
                self.is_even = True
                self.nbytes = 0 if allowed.mask is not None else mask.nbytes
                self.scope = Scope(visible=everything.replace(row_mask=mask, share=self.share))
                return
        marked = lists.marked(allowed.rows)
        some = slice(None, None, len(marked.table) // (8 * _SAMPLED_LISTS) + 1)
        self.is_even = _is_even(marked.table[some, LIVE], everything.table[some, LIVE])
        self._show(marked)
        if self.share <= _MOST_PACKED_SHARE:
            self._unpaid = 1 + self.count // _ROWS_PACKED_PER_QUERY

    @cached_property
    def kind(self) -> tuple[int, bool, bool]:
        """Filters of one kind take the same effort."""
        return self.halvings, self.is_even, self.count <= ROWS_SEARCHED_WHOLE

    def _show(self, visible: Visible) -> None:
        filled = visible.table[:, LIVE] > 0
        mask = (
            filled[:0] if 4 * np.count_nonzero(filled) > 3 * len(filled) else filled
        )  # a few empty lists cost less to pass through
        self.scope = Scope(visible=visible.replace(list_mask=mask.view(np.uint8), share=self.share))
        self.nbytes = visible.table.nbytes + (
            visible.entries.nbytes or visible.blocks.nbytes + visible.rows.nbytes
        )

    def scope_for(self, queries: int) -> Scope:
        """Threads that race here may each pack the rows, which does no harm."""
        if self._unpaid > queries:
            self._unpaid -= queries
        elif self._unpaid:
            self._unpaid = 0
            marked = self.scope.visible
            if len(marked.entries):
                self._show(self._lists.packed(marked))
        return self.scope


def _is_even(counts: Array, sizes: Array) -> bool:
    """Whether lists of these `sizes` hold these `counts` of allowed rows as if by chance: a χ² test."""
    total = int(sizes.sum())
    share = int(counts.sum()) / max(total, 1)
    deviations = counts - share * sizes
    return total > 0 and float(deviations @ deviations) <= _MOST_DISPERSION * total * share * (1 - share)


def _as_mask(allowed: Rows, rows: int) -> Array:
    """uint8 (rows,)."""
    if allowed.mask is not None:
        return np.ascontiguousarray(allowed.mask).view(np.uint8)
    mask = np.zeros(rows, np.uint8)
    mask[allowed.rows] = 1
    return mask
