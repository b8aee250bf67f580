"""The space in which distances are measured: the user's, or one learned from labelled pairs."""

from functools import cached_property
from typing import Self

import numpy as np

from ..base.arrays import Array, writable
from ..base.metrics import Metric
from ..base.parallel import serial_blas
from ..kernels.matmul import FixedMatrix
from ..kernels.norms import normalise
from ..storage import Tree, array_field


class Space:
    """f(x) = (x - origin) @ matrix, then scaled to unit length for cosine. No matrix means f(x) = x."""

    def __init__(
        self, metric: Metric, d: int, matrix: Array | None = None, origin: Array | None = None
    ) -> None:
        """`matrix` is float32 (d, d) and `origin` float32 (d,)."""
        self.metric, self.matrix = metric, matrix
        self.origin = np.zeros(d, np.float32) if origin is None else origin
        self.is_identity = matrix is None and metric != "cosine"
        if matrix is not None:
            self._forward, self._backward = FixedMatrix(matrix), FixedMatrix(matrix.T)

    def _linear(self, x: Array) -> Array:
        return writable(x) if self.matrix is None else self._forward.apply(x - self.origin)

    def apply(self, x: Array) -> Array:
        """f of each row, as a writable array. A zero vector stays zero."""
        mapped = self._linear(x)
        return _normalised(mapped)[0] if self.metric == "cosine" else mapped

    def apply_to_queries(self, x: Array) -> Array:
        """The points from which searches for these rows start, as a writable array."""
        return self.apply(x)

    def lengths(self, x: Array) -> Array:
        """The length of each mapped row, before any scaling."""
        return _normalised(self._linear(x))[1]

    def pull_back(self, mapped: Array) -> tuple[Array, Array]:
        """Rows p with p·(x - origin) = mapped·((x - origin) @ matrix), and the mapped rows' lengths."""
        return self._backward.apply(mapped), _normalised(mapped)[1]

    def invert(self, mapped: Array) -> Array:
        """Vectors of the user's space that f takes to `mapped`."""
        return mapped if self.matrix is None else self._inverse.apply(mapped) + self.origin

    @cached_property
    def _inverse(self) -> FixedMatrix:
        with serial_blas():
            return FixedMatrix(np.linalg.pinv(np.asarray(self.matrix, np.float64)))

    def tree(self) -> Tree:
        return {} if self.matrix is None else {"matrix": self.matrix, "origin": self.origin}

    @classmethod
    def restore(cls, tree: Tree, metric: Metric, d: int) -> Self:
        if not tree:
            return cls(metric, d)
        matrix = array_field(tree, "matrix", np.float32, d, d)
        return cls(metric, d, matrix, array_field(tree, "origin", np.float32, d))


def _normalised(x: Array) -> tuple[Array, Array]:
    units, lengths = np.empty_like(x), np.empty(len(x), np.float32)
    normalise(x, units, lengths)
    return units, lengths
