"""Matrices held as int8 digits, and the routes that multiply by them.

The rounded matrix *is* the model: codes are chosen against it, so rounding costs no accuracy.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array
from ...kernels.matmul import FixedMatrix, pack
from ...kernels.route import BYTE_ZERO, LARGEST_DIGIT, LIST_LANES, MOST_EFFORT, Matrix, Routed, Routes, route
from ...storage import Tree, array_field

_NO_FLOATS = np.zeros(0, np.float32)
_NO_MATRIX = Matrix(np.zeros((0, 0, 0, 4), np.int8), np.zeros(0, np.int32))


class Digits(NamedTuple):
    """Row i is `digits[i] * gains[i]`."""

    digits: Array  # int8 (rows, width)
    gains: Array  # float32 (rows,)

    @classmethod
    def rounded(cls, rows: Array) -> Self:
        gains = (np.abs(rows).max(axis=1) / LARGEST_DIGIT).astype(np.float32)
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
        if digits.size and not -LARGEST_DIGIT <= digits.min() <= digits.max() <= LARGEST_DIGIT:
            raise ValueError(f"a digit lies outside ±{LARGEST_DIGIT}")
        return cls(digits, array_field(tree, "gains", np.float32, len(digits)))


def _matrix(digits: Array) -> Matrix:
    return Matrix(pack(digits.T), -BYTE_ZERO * digits.sum(axis=1, dtype=np.int32))


def make_routes(
    origin: Array,
    basis: Digits | None,
    planes: tuple[Digits, ...] = (),
    columns: Digits | None = None,
    offsets: Array = _NO_FLOATS,
    sharpness: Array | float = 1.0,
) -> Routes:
    """Lists score `offsets - 2 · sharpness · product`, where a centroid is the sum of its `planes`."""
    padding = -len(offsets) % LIST_LANES
    parts = [part.padded(LIST_LANES) for part in (*planes, *([] if columns is None else [columns]))]
    gains = np.array([plane.gains for plane in planes], np.float32).reshape(len(planes), len(offsets))
    return Routes(
        origin,
        _NO_FLOATS,
        _NO_MATRIX if basis is None else _matrix(basis.digits),
        _NO_FLOATS if basis is None else basis.gains,
        _matrix(np.concatenate([part.digits for part in parts])),
        np.pad(gains, ((0, 0), (0, padding))),
        np.pad((gains * sharpness).astype(np.float32), ((0, 0), (0, padding))),
        np.pad(offsets.astype(np.float32), (0, padding), constant_values=np.inf),
        _NO_FLOATS if columns is None else parts[-1].gains,
        len(offsets),
    )


def most_probes(routes: Routes, nprobe: int) -> int:
    return min(math.ceil(nprobe * MOST_EFFORT), routes.lists) if routes.typical_gap else nprobe


def follow(routes: Routes, x: Array, nprobe: int = 0) -> Routed:
    """Multiply writable float32 `x` by the routes' columns, and find about `nprobe` lists for each row."""
    count, most = len(x), most_probes(routes, nprobe)
    out = Routed(
        np.empty(count, np.int32),
        np.empty((count, most), np.int32),
        np.empty((count, most), np.float32),
        np.empty((count, len(routes.column_gains)), np.float32),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
    )
    route(x, routes, nprobe, out)
    return out
