"""The rows that a filter allows, in the forms that a search reads."""

from functools import cached_property
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..kernels.filtering import list_rows
from ..stores.protocol import Order


class Selection:
    """Live rows of one collection, valid until it changes. Reusing one makes later searches faster."""

    def __init__(
        self,
        rows: Array | None = None,
        *,
        members: Array | None = None,
        mask: Array | None = None,
        run: tuple[Order, Array] | None = None,
    ) -> None:
        """Give ascending int64 `rows`, int32 `members` in any order, or a `mask` of a bool per row.

        `members` and a `mask` may come together. `run` is as in `Rows`.
        """
        self.mask = mask
        self.run = run
        if rows is not None:
            self.rows = rows
            self.count = len(rows)
        elif members is not None:
            self.members = members
            self.count = len(members)
        else:
            assert mask is not None
            self.count = int(np.count_nonzero(mask))
        self.last_call: tuple[Any, Any, Any] = None, None, None  # as in `Collection`
        self.prepared: Any = None  # the store's own form, made by the first search that needs it

    @cached_property
    def members(self) -> Array:
        return self.rows.astype(np.int32) if self.mask is None else self._listed()

    def _listed(self) -> Array:
        """The mask's rows, ascending."""
        members = np.empty(self.count, np.int32)
        list_rows.compiled()(np.ascontiguousarray(self.mask).view(np.uint8), members)
        return members

    @cached_property
    def rows(self) -> Array:
        return (np.sort(self.members) if self.mask is None else self._listed()).astype(np.int64)

    @property
    def nbytes(self) -> int:
        """The memory held, which grows as searches prepare it."""
        parts = self.mask, vars(self).get("rows"), vars(self).get("members"), self.prepared
        return sum(getattr(part, "nbytes", 0) for part in parts)
