"""A linear map learned from labelled pairs.

With z = (x − origin) / scale split into its leading principal coordinates and the rest, the map is
f = [Wᵀz_head, s·z_rest]. A pair is alike with probability ε + (1 − 2ε)·σ(slope·score(fᵢ, fⱼ) + b), and
W and s minimise the log loss plus a pull towards the identity. Call everything under `serial_blas`.
"""

from typing import NamedTuple, Self

import numpy as np

from ..arrays import Array
from ..storage import Tree, array_field

_AXES = 64
_SPARE_AXES, _POWER_STEPS = 16, 3
_SLOPE = 3.0  # fixed: learning it overfits
_SLIPS = 0.02  # ε, which bounds the pull of a wrong answer
_PULL, _REST_PULL, _BIAS_PULL = 10.0, 3.0, 0.05
_STEPS = 60
_TINY = 1e-12


class Pairs(NamedTuple):
    """All that the model needs to know of m pairs."""

    heads: Array  # float32 (2, m, axes)
    rest: Array  # float32 (3, m): the products a·a, b·b and a·b of what the axes leave out

    def take(self, chosen: Array | slice) -> "Pairs":
        return Pairs(self.heads[:, chosen], self.rest[:, chosen])

    @staticmethod
    def joined(parts: list["Pairs"]) -> "Pairs":
        return Pairs(*(np.concatenate(fields, axis=1) for fields in zip(*parts, strict=True)))


class Weights(NamedTuple):
    head: Array  # W
    rest: float = 1.0  # s
    bias: float = 0.0


class LinearMap(NamedTuple):
    """x ↦ (x − origin) @ (rest·I + axes @ change @ axesᵀ): far smaller than its matrix."""

    origin: Array
    axes: Array
    change: Array
    rest: float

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


class PairModel:
    """Learns maps for data like `sample`. Only "l2" centres it: the other metrics depend on the origin."""

    def __init__(self, sample: Array, metric: str, rng: np.random.Generator) -> None:
        self.metric, self.scale = metric, 1.0
        self.origin = np.zeros(sample.shape[1], np.float32)
        if metric == "l2":
            self.origin = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        if metric != "cosine":
            self.scale = float(np.sqrt(_squares(sample - self.origin).mean())) or 1.0
        z = self._standardised(sample)
        self.axes = _leading_axes(z, rng)
        self._sample = self.describe(sample, np.roll(sample, len(sample) // 2, axis=0))
        self.identity = Weights(np.eye(self.axes.shape[1], dtype=np.float32))

    def _standardised(self, x: Array) -> Array:
        scale = np.sqrt(_squares(x))[:, None] if self.metric == "cosine" else np.float64(self.scale)
        return ((x - self.origin) / np.where(scale, scale, 1)).astype(np.float32)

    def describe(self, first: Array, second: Array) -> Pairs:
        a, b = self._standardised(first), self._standardised(second)
        heads = np.stack([a @ self.axes, b @ self.axes])
        rest = _products(a, b) - _products(*heads)
        np.maximum(rest[:2], 0, out=rest[:2])
        return Pairs(heads, rest)

    def products(self, pairs: Pairs, weights: Weights) -> Array:
        """(3, m): fᵢ·fᵢ, fⱼ·fⱼ and fᵢ·fⱼ."""
        return _products(*pairs.heads @ weights.head) + weights.rest**2 * pairs.rest

    def probability(self, pairs: Pairs, weights: Weights) -> Array:
        return _sigmoid(_SLOPE * _cosine(self.products(pairs, weights))[0] + weights.bias)

    def fit(self, pairs: Pairs, similar: Array, start: Weights | None = None) -> Weights:
        from scipy.optimize import minimize

        eye, signs = self.identity.head, np.where(similar, 1.0, -1.0)
        heads = pairs.heads.reshape(-1, len(eye))

        def unpack(theta: Array) -> Weights:
            return Weights(theta[2:].reshape(eye.shape).astype(np.float32), float(np.exp(theta[0])), theta[1])

        def loss(theta: Array) -> tuple[float, Array]:
            head, rest, bias = unpack(theta)
            f = (heads @ head).reshape(pairs.heads.shape)
            score, slopes = _cosine(_products(*f) + rest**2 * pairs.rest)
            sure = _sigmoid(signs * (_SLOPE * score + bias))
            likelihood = _SLIPS + (1 - 2 * _SLIPS) * sure
            by_logit = -signs * (1 - 2 * _SLIPS) * sure * (1 - sure) / likelihood
            by_product = (_SLOPE * by_logit * slopes).astype(np.float32)
            by_f = 2 * by_product[:2, :, None] * f + by_product[2, :, None] * f[::-1]
            by_head = heads.T @ by_f.reshape(heads.shape) + 2 * _PULL * (head - eye)
            by_rest = 2 * rest**2 * np.vdot(by_product, pairs.rest) + 2 * _REST_PULL * theta[0]
            pull = _PULL * np.square(head - eye).sum() + _REST_PULL * theta[0] ** 2 + _BIAS_PULL * bias**2
            gradient = np.r_[by_rest, by_logit.sum() + 2 * _BIAS_PULL * bias, by_head.ravel()]
            return pull - np.log(likelihood).sum(), gradient

        start = start or self.identity
        theta = np.r_[np.log(start.rest), start.bias, start.head.ravel()]
        options = {"maxiter": _STEPS, "ftol": 1e-5}
        return unpack(minimize(loss, theta, jac=True, method="L-BFGS-B", options=options).x)

    def linear_map(self, weights: Weights) -> LinearMap:
        """The map in the user's coordinates, scaled to keep the data's mean square length."""
        before, after = (self.products(self._sample, w)[0].mean() for w in (self.identity, weights))
        gain = float(np.sqrt(before / after)) if after > 0 else 1.0
        change = gain * (weights.head - weights.rest * self.identity.head)
        return LinearMap(self.origin, self.axes, change.astype(np.float32), gain * weights.rest)


def _squares(x: Array) -> Array:
    return np.einsum("ij,ij->i", x, x, dtype=np.float64)


def _products(a: Array, b: Array) -> Array:
    return np.stack([np.einsum("ij,ij->i", *two) for two in ((a, a), (b, b), (a, b))])


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _cosine(products: Array) -> tuple[Array, Array]:
    """The cosine, and its derivatives by the three products."""
    aa, bb, ab = products[0] + _TINY, products[1] + _TINY, products[2]
    inverse = 1 / np.sqrt(aa * bb)
    cosine = ab * inverse
    return cosine, np.stack([-cosine / (2 * aa), -cosine / (2 * bb), inverse])


def _leading_axes(z: Array, rng: np.random.Generator) -> Array:
    """Principal axes by subspace iteration, whose cost is linear in the dimension."""
    span = rng.standard_normal((z.shape[1], min(z.shape[1], _AXES + _SPARE_AXES)), np.float32)
    for _ in range(_POWER_STEPS):
        span = np.linalg.qr(z.T @ (z @ span)).Q
    inside = z @ span
    return span @ np.ascontiguousarray(np.linalg.eigh(inside.T @ inside).eigenvectors[:, ::-1][:, :_AXES])
