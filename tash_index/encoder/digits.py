"""Matrices held as int8 digits, and the routes that multiply by them.

The rounded matrix *is* the model: codes are chosen against it, so rounding costs no accuracy.
"""

from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array
from ..kernels.matmul import FixedMatrix, pack
from ..kernels.route import Routed, Routes, route
from ..kernels.select import LANES
from ..storage import Tree, array_field

_NO_FLOATS, _NO_PANELS = np.zeros(0, np.float32), np.zeros((0, 0, 0, 2), np.int8)


class Digits(NamedTuple):
    """Row i is `digits[i] * gains[i]`."""

    digits: Array  # int8 (rows, width)
    gains: Array  # float32 (rows,)

    @classmethod
    def rounded(cls, rows: Array) -> Self:
        gains = (np.abs(rows).max(axis=1) / 127).astype(np.float32)
        return cls(np.rint(rows / np.maximum(gains, 1e-35)[:, None]).astype(np.int8), gains)

    def floats(self, basis: "Digits | None" = None) -> Array:
        """The rows as float32; if they are coordinates in a basis, the vectors that they stand for."""
        rows = self.digits * self.gains[:, None]
        return rows if basis is None else FixedMatrix(basis.floats()).apply(rows)

    def padded(self, multiple: int) -> Self:
        extra = -len(self.gains) % multiple
        return type(self)(np.pad(self.digits, ((0, extra), (0, 0))), np.pad(self.gains, (0, extra)))

    @classmethod
    def restore(cls, tree: Tree, rows: int | None, width: int) -> Self:
        digits = array_field(tree, "digits", np.int8, rows, width)
        return cls(digits, array_field(tree, "gains", np.float32, len(digits)))


def make_routes(
    origin: Array,
    basis: Digits | None,
    planes: tuple[Digits, ...] = (),
    columns: Digits | None = None,
    offsets: Array = _NO_FLOATS,
    sharpness: Array | float = 1.0,
) -> Routes:
    """Lists score `offsets - 2 · sharpness · product`, where a centroid is the sum of its `planes`."""
    padding = -len(offsets) % LANES
    parts = [part.padded(LANES) for part in (*planes, *([] if columns is None else [columns]))]
    gains = np.array([plane.gains for plane in planes], np.float32).reshape(len(planes), len(offsets))
    return Routes(
        origin,
        _NO_FLOATS,
        _NO_PANELS if basis is None else pack(basis.digits.T),
        _NO_FLOATS if basis is None else basis.gains,
        pack(np.concatenate([part.digits for part in parts]).T),
        np.pad(gains, ((0, 0), (0, padding))),
        np.pad((gains * sharpness).astype(np.float32), ((0, 0), (0, padding))),
        np.pad(offsets.astype(np.float32), (0, padding), constant_values=np.inf),
        _NO_FLOATS if columns is None else parts[-1].gains,
        False,
    )


def follow(routes: Routes, x: Array, nprobe: int = 0) -> Routed:
    """Multiply writable float32 `x` by the routes' columns, and find each row's `nprobe` best lists."""
    count = len(x)
    out = Routed(
        np.empty((count, nprobe), np.int32),
        np.empty((count, nprobe), np.float32),
        np.empty((count, len(routes.column_gains)), np.float32),
        np.empty(count, np.float32),
    )
    route(x, routes, out)
    return out
