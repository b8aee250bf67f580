"""The rows that a filter allows, in the forms that a search reads."""

from functools import cached_property
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..kernels.filtering import list_rows

_SPARSE = 0.02  # above this share, NumPy's listing of a mask takes up to seven times as long as ours


class Selection:
    """Live rows of one collection, valid until it changes. Reusing one makes later searches faster."""

    def __init__(self, rows: Array | None = None, *, mask: Array | None = None) -> None:
        """Give ascending int64 `rows` or a `mask` of a bool per row, whichever is quicker to make."""
        self.mask = mask
        if mask is None:
            assert rows is not None
            self.rows = rows
        self.count = len(self.rows) if mask is None else int(np.count_nonzero(mask))
        self.prepared: Any = None  # the store's own form, made by the first search that needs it

    @cached_property
    def rows(self) -> Array:
        assert self.mask is not None
        if self.count < _SPARSE * len(self.mask):
            return np.flatnonzero(self.mask)
        rows = np.empty(self.count + 1, np.int64)
        list_rows(self.mask.view(np.uint8), rows)
        return rows[:-1]

    @property
    def nbytes(self) -> int:
        """The memory held, which grows as searches prepare it."""
        parts = self.mask, vars(self).get("rows"), self.prepared
        return sum(getattr(part, "nbytes", 0) for part in parts)
