"""A linear map learned from labelled pairs.

With z = (x − origin) / scale split into its leading principal coordinates and the rest, the map is
f = [Wᵀz_head, s·z_rest], where W = diag(exp u)·(I + E) stretches the axes and then mixes them. A pair is
alike with probability ε + (1 − 2ε)·σ(slope·score(fᵢ, fⱼ) + b). The parameters minimise the log loss of the
answers and of the labels that they imply, plus a pull towards the identity that is firmest on the many in E.
Call everything under `serial_blas`.
"""

from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array
from ...base.parallel import map_rows
from ...storage import Tree, array_field
from .groups import Groups, unit_rows

_AXES = 48  # more overfit, but up to `_SPARE_AXES` more are used if that leaves no rest
_SPARE_AXES, _POWER_STEPS = 16, 3
_SLOPE, _FIRST_BIAS = 3.0, -1.2  # the slope is fixed: learning it overfits
_SLIPS = 0.02  # ε, which bounds the pull of a wrong answer
_MIX_PULL, _STRETCH_PULL, _REST_PULL, _BIAS_PULL = 10.0, 6.0, 3.0, 0.05
_MOST_STRETCH = 8.0  # as a logarithm
_STEPS = 20
_CHUNK = 256
_TINY = 1e-9


class Items(NamedTuple):
    """Standardised vectors z, split in two."""

    heads: Array  # (n, axes): coordinates along the axes
    rests: Array  # (n, d): what the axes leave out

    def rest_products(self, edges: Array) -> Array:
        return map_rows(lambda some: _products(*self.rests[some.T]).T, edges, _CHUNK).T


class Weights:
    """The parameters as one vector `theta` of b, ln s, u and E, which is zero for the identity."""

    def __init__(self, theta: Array, axes: int) -> None:
        self.theta, self.bias = theta, _FIRST_BIAS + float(theta[0])
        factors = np.exp(np.clip(theta[1 : 2 + axes], -_MOST_STRETCH, _MOST_STRETCH))
        self.rest, self.stretch = float(factors[0]), factors[1:, None]
        self.head = (self.stretch * (np.eye(axes) + theta[2 + axes :].reshape(axes, axes))).astype(np.float32)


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
    """Learns maps for data like `sample`. Only "l2" centres it: the other metrics depend on the origin.

    Pairs are given as `edges`: int (m, 2) rows of some `Items`.
    """

    def __init__(self, sample: Array, metric: str, rng: np.random.Generator) -> None:
        self.metric, self.scale = metric, 1.0
        self.origin = np.zeros(sample.shape[1], np.float32)
        if metric == "l2":
            self.origin = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        if metric != "cosine":
            self.scale = float(np.sqrt(_squares(sample - self.origin).mean())) or 1.0
        z = self._standardised(sample)
        self.axes = _leading_axes(z, rng)
        count = self.axes.shape[1]
        self._pulls = np.repeat([_BIAS_PULL, _REST_PULL, _STRETCH_PULL, _MIX_PULL], [1, 1, count, count**2])
        self.identity = Weights(np.zeros_like(self._pulls), count)
        heads = z @ self.axes
        self._mean, self._moments = heads.mean(axis=0), heads.T @ heads / len(z)
        self._rest_energy = max(float(_squares(z).mean() - self._moments.trace()), 0)

    def _standardised(self, x: Array) -> Array:
        scale = np.sqrt(_squares(x))[:, None] if self.metric == "cosine" else self.scale
        return (x - self.origin) / np.where(np.float32(scale), scale, 1).astype(np.float32)

    def items(self, x: Array) -> Items:
        z = self._standardised(x)
        heads = z @ self.axes
        z -= heads @ self.axes.T
        return Items(heads, z)

    def embed(self, items: Items, weights: Weights) -> Array:
        """Short, centred unit vectors that follow the map."""
        return unit_rows((items.heads - self._mean) @ weights.head)

    def _mapped_products(self, items: Items, edges: Array, weights: Weights) -> Array:
        return _products(*(items.heads @ weights.head)[edges.T]) + weights.rest**2 * items.rest_products(
            edges
        )

    def nearness(self, items: Items, edges: Array, weights: Weights) -> Array:
        """Orders the pairs as the metric would after the map."""
        aa, bb, ab = products = self._mapped_products(items, edges, weights)
        return 2 * ab - aa - bb if self.metric == "l2" else self._score(products)[0]

    def probability(self, items: Items, edges: Array, weights: Weights) -> Array:
        return sigmoid(_SLOPE * self._score(self._mapped_products(items, edges, weights))[0] + weights.bias)

    def _score(self, products: Array) -> tuple[Array, Array]:
        """The metric's similarity on a scale of about -1 to 1, and its derivatives by the three products."""
        aa, bb, ab = products[0] + _TINY, products[1] + _TINY, products[2]
        if self.metric == "ip":
            return ab, np.array([[0], [0], [1]], np.float32)
        if self.metric == "l2":  # 1 − ‖a − b‖² / (‖a‖² + ‖b‖²)
            aa = bb = (aa + bb) / 2
        inverse = 1 / np.sqrt(aa * bb)
        score = ab * inverse
        return score, np.stack([-score / (2 * aa), -score / (2 * bb), inverse])

    def learn(self, items: Items, edges: Array, similar: Array, start: Weights | None = None) -> Weights:
        """Groups depend on the map and the map on them, so without a start there are two passes."""
        weights, rng = start or self.identity, np.random.default_rng(len(edges))
        for _ in range(1 if start else 2):
            implied, chances = Groups(self.embed(items, weights), edges, similar).implied(rng)
            weights = self._fit(items, np.r_[edges, implied], np.r_[similar, chances], weights)
        return weights

    def _fit(self, items: Items, edges: Array, targets: Array, start: Weights) -> Weights:
        from scipy.optimize import minimize

        problem = items.heads[edges.T], items.rest_products(edges), targets.astype(np.float32)
        # Dividing each parameter by the root of its rough curvature saves most of L-BFGS's steps.
        energies = 0.3 * self._moments.diagonal()
        units = (self._pulls + len(edges) * np.r_[0.1, 0.1, energies, energies.repeat(len(energies))]) ** -0.5

        def scaled_loss(theta: Array) -> tuple[float, Array]:
            loss, gradient = self.loss(Weights(theta * units, len(energies)), *problem)
            return loss, gradient * units

        options = {"maxiter": _STEPS, "ftol": 1e-4}
        found = minimize(scaled_loss, start.theta / units, jac=True, method="L-BFGS-B", options=options)
        return Weights(found.x * units, len(energies))

    def loss(self, weights: Weights, heads: Array, rests: Array, targets: Array) -> tuple[float, Array]:
        """The objective and its gradient by `theta`, for pairs with `heads` (2, m, axes)."""
        f, rests = heads @ weights.head, weights.rest**2 * rests
        score, slopes = self._score(_products(*f) + rests)
        sure = sigmoid(_SLOPE * score + weights.bias)
        p = _SLIPS + (1 - 2 * _SLIPS) * sure
        by_logit = (p - targets) / (p * (1 - p)) * (1 - 2 * _SLIPS) * sure * (1 - sure)
        by_product = _SLOPE * by_logit * slopes
        by_f = 2 * by_product[:2, :, None] * f + by_product[2, :, None] * f[::-1]
        by_head = (heads.mT @ by_f).sum(axis=0)
        by_stretch, by_mix = (by_head * weights.head).sum(axis=1), by_head * weights.stretch
        gradient = np.r_[by_logit.sum(), 2 * np.vdot(by_product, rests), by_stretch, by_mix.ravel()]
        misfit = -(targets * np.log(p) + (1 - targets) * np.log1p(-p)).sum(dtype=np.float64)
        return misfit + self._pulls @ weights.theta**2, gradient + 2 * self._pulls * weights.theta

    def linear_map(self, weights: Weights) -> LinearMap:
        """The map in the user's coordinates, scaled to keep the data's mean square length."""
        before, after = (
            np.vdot(w.head, self._moments @ w.head) + w.rest**2 * self._rest_energy
            for w in (self.identity, weights)
        )
        gain = float(np.sqrt(before / after)) if after > 0 else 1.0
        change = gain * (weights.head - weights.rest * self.identity.head)
        return LinearMap(self.origin, self.axes, change.astype(np.float32), gain * weights.rest)


def sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _squares(x: Array) -> Array:
    return np.einsum("ij,ij->i", x, x, dtype=np.float64)


def _products(a: Array, b: Array) -> Array:
    """(3, m): a·a, b·b and a·b."""
    return np.stack([np.einsum("ij,ij->i", *two) for two in ((a, a), (b, b), (a, b))])


def _leading_axes(z: Array, rng: np.random.Generator) -> Array:
    """Principal axes by subspace iteration, whose cost is linear in the dimension."""
    span = rng.standard_normal((z.shape[1], min(z.shape[1], _AXES + _SPARE_AXES)), np.float32)
    for _ in range(_POWER_STEPS):
        span = np.linalg.qr(z.T @ (z @ span)).Q
    inside = z @ span
    axes = span @ np.ascontiguousarray(np.linalg.eigh(inside.T @ inside).eigenvectors[:, ::-1])
    return axes if axes.shape[1] == len(axes) else axes[:, :_AXES].copy()
