"""Matrix products that sum each result in one fixed order, so that a row never depends on its batch.

The right-hand matrix is cut into panels of `PANEL` columns. Six running sums stay in registers: six
rows against one panel or, for the rows left over, one row against six panels. Floats multiply floats;
four uint8, viewed as one int32, multiply four int8 within ±63 exactly.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..base.arrays import Array, aligned_copy
from .simd.compiler import inline, kernel, subroutine
from .simd.spans import span
from .simd.vector import (
    REGISTER_BYTES,
    Vec,
    lesser,
    load,
    multiply_add,
    quad_products,
    reinterpret,
    splat,
    store,
)

PANEL = REGISTER_BYTES // 2
TILE = 6
_QUAD_PANEL = 4 * PANEL
_ROWS_PER_PASS = 16 * TILE  # few enough to stay in cache while the panels stream by


def pack(matrix: Array) -> Array:
    """A (depth, columns) matrix as zero-padded panels: int8 stays int8, anything else becomes float32."""
    dtype, group = (np.int8, 4) if matrix.dtype == np.int8 else (np.float32, 1)
    padded = np.pad(matrix, ((0, -len(matrix) % group), (0, -matrix.shape[1] % PANEL)))
    cut = padded.reshape(len(padded) // group, group, -1, PANEL).transpose(2, 0, 3, 1)
    return aligned_copy(cut, dtype)


def _add_product(total: Vec, factor: Any, panels: Array, step: int) -> Vec:
    """`total` plus `factor` times the panel row numbered `step`."""


@overload(_add_product, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _add_product_by_type(total: Any, factor: Any, panels: Any, step: Any) -> Any:
    def floats(total: Vec, factor: Any, panels: Array, step: int) -> Vec:
        return multiply_add(total, load(panels, step * PANEL, PANEL), factor)

    def integers(total: Vec, factor: Any, panels: Array, step: int) -> Vec:
        quads = reinterpret(splat(factor, PANEL), np.uint8)
        return quad_products(total, quads, load(panels, step * _QUAD_PANEL, _QUAD_PANEL))

    return floats if panels.dtype == types.float32 else integers


@inline
def _tile(
    a: Array, panels: Array, out: Array, row: int, panel: int, last: int, depth: range, down: int
) -> None:
    """Six sums: of successive rows if `down` is 1, else of successive panels up to `last`."""
    across, width = 1 - down, out.shape[1]
    p1, p2, p3 = (
        lesser(panel + across, last),
        lesser(panel + 2 * across, last),
        lesser(panel + 3 * across, last),
    )
    p4, p5 = lesser(panel + 4 * across, last), lesser(panel + 5 * across, last)
    r1, r2, r3, r4, r5 = row + down, row + 2 * down, row + 3 * down, row + 4 * down, row + 5 * down
    o0, o1, o2 = row * width + panel * PANEL, r1 * width + p1 * PANEL, r2 * width + p2 * PANEL
    o3, o4, o5 = r3 * width + p3 * PANEL, r4 * width + p4 * PANEL, r5 * width + p5 * PANEL
    s0, s1, s2 = load(out, o0, PANEL), load(out, o1, PANEL), load(out, o2, PANEL)
    s3, s4, s5 = load(out, o3, PANEL), load(out, o4, PANEL), load(out, o5, PANEL)
    height = panels.shape[1]
    for k in depth:
        s0 = _add_product(s0, a[row, k], panels, panel * height + k)
        s1 = _add_product(s1, a[r1, k], panels, p1 * height + k)
        s2 = _add_product(s2, a[r2, k], panels, p2 * height + k)
        s3 = _add_product(s3, a[r3, k], panels, p3 * height + k)
        s4 = _add_product(s4, a[r4, k], panels, p4 * height + k)
        s5 = _add_product(s5, a[r5, k], panels, p5 * height + k)
    store(out, o0, s0)
    store(out, o1, s1)
    store(out, o2, s2)
    store(out, o3, s3)
    store(out, o4, s4)
    store(out, o5, s5)


@subroutine
def accumulate(a: Array, panels: Array, out: Array, rows: int, first: int, last: int, depth: range) -> None:
    """Add `a[:rows, depth]` times panels `first` to `last`, inclusive, to those columns of `out`."""
    tiled = rows - rows % TILE
    for top in range(0, tiled, _ROWS_PER_PASS):
        for panel in range(first, last + 1):
            for row in range(top, lesser(top + _ROWS_PER_PASS, tiled), TILE):
                _tile(a, panels, out, row, panel, panel, depth, 1)
    for row in range(tiled, rows):
        for panel in range(first, last + 1, TILE):
            _tile(a, panels, out, row, panel, last, depth, 0)


@inline
def multiply(a: Array, panels: Array, out: Array, rows: int) -> None:
    """Set `out[:rows]`, which is exactly as wide as the panels, to `a[:rows]` times the panels."""
    for row in range(rows):
        for column in range(out.shape[1]):
            out[row, column] = 0
    accumulate(a, panels, out, rows, np.int64(0), len(panels) - 1, range(panels.shape[1]))


@kernel
def _multiply(a: Array, panels: Array, out: Array) -> None:
    multiply(span(a), span(panels), span(out), len(a))


class FixedMatrix:
    """A float32 (depth, columns) matrix whose product with a row is the same in any batch."""

    def __init__(self, matrix: Array) -> None:
        self.depth, self.columns = matrix.shape
        self.panels = pack(np.asarray(matrix, np.float32))

    def apply(self, x: Array) -> Array:
        """`x @ matrix` for (n, depth) `x`, on the calling thread."""
        if x.shape[1] != self.depth:
            raise ValueError(f"expected {self.depth} columns, got {x.shape[1]}")
        out = np.empty((len(x), len(self.panels) * PANEL), np.float32)
        _multiply(np.require(x, np.float32, ["C", "A", "W"]), self.panels, out)
        return np.ascontiguousarray(out[:, : self.columns])
