"""Matrices held as integers within ±63, and the projectors that multiply by them.

The rounded matrix *is* the model: codes are chosen against it, so rounding costs no accuracy.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array
from ...kernels.matmul import FixedMatrix, pack
from ...kernels.project import BYTE_ZERO, INT7_MAX, Matrix, Projector
from ...kernels.route import LIST_LANES
from ...storage import Tree, array_field


class Int7(NamedTuple):
    """Row i is `values[i] * scales[i]`."""

    values: Array  # int8 (rows, width)
    scales: Array  # float32 (rows,)

    @classmethod
    def rounded(cls, rows: Array) -> Self:
        scales = (np.abs(rows).max(axis=1) / INT7_MAX).astype(np.float32)
        return cls(np.rint(rows / np.maximum(scales, 1e-35)[:, None]).astype(np.int8), scales)

    def floats(self, basis: "Int7 | None" = None) -> Array:
        """The rows as float32; if they are coordinates in a basis, the vectors that they stand for."""
        rows = self.values * self.scales[:, None]
        return rows if basis is None else FixedMatrix(basis.floats()).apply(rows)

    def padded(self, multiple: int) -> Self:
        extra = -len(self.scales) % multiple
        return type(self)(np.pad(self.values, ((0, extra), (0, 0))), np.pad(self.scales, (0, extra)))

    def starts(self) -> Array:
        """int32 (rows,): what cancels the offset that makes a vector's bytes unsigned."""
        return -BYTE_ZERO * self.values.sum(axis=1, dtype=np.int32)

    def tree(self) -> Tree:
        return {"digits": self.values, "gains": self.scales}

    @classmethod
    def restore(cls, tree: Tree, rows: int | None, width: int) -> Self:
        values = array_field(tree, "digits", np.int8, rows, width)
        if values.size and not -INT7_MAX <= values.min() <= values.max() <= INT7_MAX:
            raise ValueError(f"a digit lies outside ±{INT7_MAX}")
        return cls(values, array_field(tree, "gains", np.float32, len(values)))


def _matrix(parts: Sequence[Int7]) -> Matrix:
    if not parts:
        return Matrix()
    padded = [part.padded(LIST_LANES) for part in parts]
    whole = Int7(*(np.concatenate(field) for field in zip(*padded, strict=True)))
    return Matrix(panels=pack(whole.values.T), starts=whole.starts(), scales=whole.scales)


def make_projector(origin: Array, basis: Int7 | None, parts: Sequence[Int7]) -> Projector:
    """Multiplies x - origin by the rows of `parts`, each part padded to a multiple of `LIST_LANES` rows."""
    return Projector(origin=origin, basis=_matrix([] if basis is None else [basis]), matrix=_matrix(parts))
