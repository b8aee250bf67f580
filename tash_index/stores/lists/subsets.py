"""A copy of the codes by row, from which any rows are quickly gathered as in `kernels/subset.py`."""

from functools import cached_property

import numpy as np

from ...base.arrays import Array, aligned_empty, aligned_zeros
from ...encoder.lists.model import scales, trailer
from ...kernels.blocks import BIAS_UNIT, BLOCK, SIDE_BYTES
from ...kernels.route import RADIUS, SHARPNESS
from ...kernels.scan import Visible, reciprocal
from ...kernels.simd.vector import CACHE_LINE
from ...kernels.subset import HEADER, SPARE_BLOCKS, Subset, gather_codes
from ..protocol import Rows
from .arena import BlockLists
from .quantizer import Quantizer

_SPARE_ROWS = 2  # a tile reads up to 15 bytes past a row
_LEAST_RADIUS = 1e-15


class CodesByRow:
    """A row's first code is copied when a filter first needs it. Threads that race repeat some copying."""

    def __init__(self, quantizer: Quantizer, lists: BlockLists) -> None:
        self._quantizer = quantizer
        self._lists = lists
        self._code_bytes = quantizer.model.frame.nbits // 8
        size = HEADER.itemsize + self._code_bytes
        padded = 1 << (size - 1).bit_length() if size < CACHE_LINE else size  # so that a row takes one line
        fields = [
            *HEADER.descr,
            ("code", np.uint8, (self._code_bytes,)),
            ("padding", np.uint8, (padded - size,)),
        ]
        self._layout = np.dtype(fields)
        self._copies = np.zeros((0, self._layout.itemsize), np.uint8)

    @cached_property
    def _places(self) -> Array:
        """Where a search keeps each list's nearness."""
        groups = self._quantizer.groups
        return groups.members.places_in_scan() if groups else np.arange(self._quantizer.nlist)

    def subset(self, allowed: Rows) -> Subset:
        """A whole order is gathered once its runs have cost as much. After that, they cost nothing."""
        if allowed.run is None:
            return self._gathered(allowed.members)
        order, run = allowed.run
        if order.prepared is None:
            order.unpaid -= allowed.count
            if order.unpaid > 0:
                return self._gathered(allowed.members)
            order.prepared = self._gathered(order.members)
        start = order.start_of(run)
        return order.prepared.replace(start=start, stop=start + allowed.count)

    def _gathered(self, members: Array) -> Subset:
        """Of these live int32 rows."""
        count = len(members)
        filled = -(-count // BLOCK)
        rows = np.zeros((filled, BLOCK), np.int32)
        rows.ravel()[:count] = members
        visible = Visible(
            blocks=aligned_empty((filled + SPARE_BLOCKS, BLOCK * (self._code_bytes + SIDE_BYTES)), np.uint8),
            rows=rows,
            per_copy=reciprocal(1),
        )
        subset = Subset(
            visible=visible,
            stop=count,
            places=np.empty(rows.size, np.int32),
            factors=np.empty(rows.size, np.float32),
        )
        copies = self._with_room()
        while not gather_codes.compiled()(copies, subset):
            self._copy(copies.view(self._layout)[:, 0], members)
        return subset

    def _with_room(self) -> Array:
        old = self._copies
        needed = self._lists.count // self._lists.copies + _SPARE_ROWS
        if len(old) >= needed:
            return old
        copies = aligned_zeros((max(needed, len(old) + len(old) // 4), old.shape[1]), np.uint8)
        new, known = copies.view(self._layout)[: len(old)], old.view(self._layout)
        are_whole = known["scale"] != 0  # read first, since another thread may be filling them in
        new[are_whole] = known[are_whole]
        self._copies = copies
        return copies

    def _copy(self, copies: Array, members: Array) -> None:
        rows = members[copies["scale"][members] == 0]
        model = self._quantizer.model
        codes = self._lists.codes(rows)[:, : model.code_size]
        fields = trailer(codes)
        details = self._quantizer.router.lists.details[fields["list"]]
        radii = details[:, RADIUS]
        scale = scales(codes)
        bias = scale * fields["bias"] * BIAS_UNIT
        if model.is_l2:
            factors = bias * (scale + radii)
        else:
            factors = (1 + bias / np.where(radii > _LEAST_RADIUS, radii, np.inf)) / details[:, SHARPNESS]
        copies["place"][rows] = self._places[fields["list"]]
        copies["factor"][rows] = factors
        copies["code"][rows] = codes[:, : self._code_bytes]
        copies["scale"][rows] = fields["scale"]  # last, since it says that the rest is there
