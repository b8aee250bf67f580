"""A filter in the form that the scan reads. Which form is best depends on the rows that it allows.

| Allowed rows | Form | A search costs |
|---|---|---|
| Few | A list of rows, rescored whole | Those rows |
| Many, in nearly every list | A mask by row, consulted as lists are scanned | Nothing beforehand |
| Others | Their slots marked, list by list | A pass over the rows, once |
| Others, used often | Their codes packed into lists of their own | A slower pass, once; then less |

Marked and packed rows give the same results.
"""

import math

import numpy as np

from ...base.arrays import Array
from ...kernels.blocks import LIVE
from ...kernels.filtering import is_everywhere
from ...kernels.pipeline import Scope
from ...kernels.scan import Visible
from ..protocol import ROWS_SEARCHED_WHOLE, Rows
from .arena import BlockLists

_LEAST_MASKED_SHARE = 0.04  # below it, marking the rows costs a search less than consulting a mask
_MOST_PACKED_SHARE = 0.25  # above it, marked blocks are full enough
_ROWS_PACKED_PER_QUERY = 200  # packing this many rows takes about as long as it saves one query


class Restriction:
    """Valid until the lists change."""

    def __init__(self, lists: BlockLists, allowed: Rows, total: int, reranks: bool) -> None:
        """`total` is the number of live rows."""
        self.count = allowed.count
        self.share = allowed.count / total
        self.halvings = round(-math.log2(self.share))
        self.nbytes = 0
        self._lists = lists
        self._unpaid = 0  # queries until packing has paid for itself; 0 for never
        everything = lists.everything
        if reranks and self.count <= ROWS_SEARCHED_WHOLE:
            self.scope = Scope(visible=everything, few_rows=np.ascontiguousarray(allowed.rows))
            return
        if self.share >= _LEAST_MASKED_SHARE and self.count > ROWS_SEARCHED_WHOLE:
            mask = _as_mask(allowed, lists.count // lists.copies)
            if is_everywhere(lists.lists, everything.spill, mask):
                self.nbytes = 0 if allowed.mask is not None else mask.nbytes
                self.scope = Scope(visible=everything.replace(row_mask=mask, share=self.share))
                return
        self._show(lists.marked(allowed.rows))
        if self.share <= _MOST_PACKED_SHARE:
            self._unpaid = 1 + self.count // _ROWS_PACKED_PER_QUERY

    def _show(self, visible: Visible) -> None:
        filled = visible.table[:, LIVE] > 0
        mask = filled[:0] if filled.mean() > 0.75 else filled  # a few empty lists cost less to pass through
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


def _as_mask(allowed: Rows, rows: int) -> Array:
    """uint8 (rows,)."""
    if allowed.mask is not None:
        return np.ascontiguousarray(allowed.mask).view(np.uint8)
    mask = np.zeros(rows, np.uint8)
    mask[allowed.rows] = 1
    return mask
