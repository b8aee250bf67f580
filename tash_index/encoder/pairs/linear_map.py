"""The linear maps that labels teach, and the coordinates in which they are learned.

A learner sees items as `coordinates` along the data's principal axes, and returns a positive definite form M:
the squared distance between a and b becomes (a − b)ᵀM(a − b). Call everything under `serial_blas`.
"""

from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array, squared_lengths, typical_rows
from ...base.metrics import Metric
from ...storage import Tree, array_field

_MOST_AXES = 384  # learning costs the cube of this, and further axes hold little of an embedding
_POWER_STEPS = 2  # only the span matters, and its last axes hardly do
SKETCH_AXES = 48  # enough to tell groups apart, and few enough to compare thousands of pairs
_LEAST_SHARE = 1e-9  # of the variance; less is rounding


class LinearMap(NamedTuple):
    """x ↦ (x − origin) @ (rest·I + axes @ change @ axesᵀ)."""

    origin: Array  # float32 (d,)
    axes: Array  # float32 (d, r), orthonormal
    change: Array  # float32 (r, r)
    rest: float

    def apply(self, x: Array) -> Array:
        centred = x - self.origin
        return self.rest * centred + centred @ self.axes @ self.change @ self.axes.T

    def matrix(self) -> Array:
        matrix = self.axes @ self.change @ self.axes.T
        matrix[np.diag_indices_from(matrix)] += self.rest
        return matrix

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        axes = array_field(tree, "axes", np.float32, d, None)
        change = array_field(tree, "change", np.float32, axes.shape[1], axes.shape[1])
        if not 0 < tree["rest"] < np.finfo(np.float32).max:
            raise ValueError("the learned map's scale is not a positive number")
        return cls(array_field(tree, "origin", np.float32, d), axes, change, float(tree["rest"]))


class Basis:
    """The r leading principal axes of data like `sample`, float32 (n, d)."""

    def __init__(self, sample: Array, metric: Metric, rng: np.random.Generator) -> None:
        self.metric = metric
        sample = typical_rows(self._as_compared(sample))
        self._mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = sample - self._mean
        self._spread = float(np.sqrt(squared_lengths(centred.astype(np.float64)).mean())) or 1.0
        self._axes, variances = _principal_axes(centred / self._spread, _MOST_AXES, rng)
        self.variances = np.maximum(variances, _LEAST_SHARE)  # (r,): each axis's share of the whole

    def _as_compared(self, x: Array) -> Array:
        return unit_rows(x) if self.metric == "cosine" else x

    def coordinates(self, x: Array) -> Array:
        """float32 (n, r), centred, with a mean square length of about 1."""
        return (self._as_compared(x) - self._mean) / self._spread @ self._axes

    def normalised(self, form: Array) -> Array:
        """The multiple of an (r, r) form that keeps the data's variance."""
        return form * (self.variances.sum() / (form.diagonal() @ self.variances or 1))

    def sketch(self, form: Array) -> Array:
        """float32 (r, at most 48): takes coordinates to the directions that matter most under `form`."""
        spreads = np.sqrt(self.variances)[:, None]
        strengths, directions = np.linalg.eigh(spreads * form * spreads.T)
        sketch = directions / spreads * np.sqrt(np.maximum(strengths, 0))
        return sketch[:, -SKETCH_AXES:].astype(np.float32)

    def linear_map(self, form: Array) -> LinearMap:
        """The map that measures by `form`. What the axes leave out counts as much as the last of them do."""
        form = self.normalised(form)
        rest = float(np.median(form.diagonal()[3 * len(form) // 4 :])) ** 0.5
        change = np.linalg.cholesky(form) - rest * np.eye(len(form))
        # Inner products and cosines depend on the origin, so only distances may move it.
        origin = self._mean if self.metric == "l2" else np.zeros_like(self._mean)
        return LinearMap(origin, self._axes, change.astype(np.float32), rest)


def unit_rows(x: Array) -> Array:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), np.finfo(np.float32).tiny)


def _principal_axes(centred: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Axes (d, r) and their variances, largest first, by subspace iteration: its cost is linear in d."""
    d = centred.shape[1]
    if d <= most:
        span = np.eye(d, dtype=np.float32)
    else:
        span = rng.standard_normal((d, most), np.float32)
        for _ in range(_POWER_STEPS):
            span = np.linalg.qr(centred.T @ (centred @ span)).Q
    inside = centred @ span
    variances, turns = np.linalg.eigh(inside.T @ inside / len(inside))
    return span @ np.ascontiguousarray(turns[:, ::-1]), variances[::-1]
