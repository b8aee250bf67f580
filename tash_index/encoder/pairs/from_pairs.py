"""A form learned from the labelled pairs alone, for any kind of likeness.

M = diag(exp 2u) + UUᵀ stretches each axis and adds a few directions. A pair at squared distance q is alike
with probability ε + (1 − 2ε)·σ(b − slope·ln q). Through the logarithm only ratios of distances count, so the
small gaps among a search's first results weigh as much as the large ones among strangers. The parameters
minimise the log loss of the answers, plus a pull towards the identity.
"""

import numpy as np
import scipy

from ...base.arrays import Array, squared_lengths
from .blends import Blend
from .linear_map import Basis

_DIRECTIONS = 24
_SLOPE = 3.0  # fixed, because learning it overfits
_SLIPS = 0.02  # ε, which bounds the pull of a wrong answer
_WHITENING_FLOOR = 0.02  # U is learned in whitened units, but axes with less of the variance stay quieter
_STRETCH_PULL, _DIRECTION_PULL = 6.0, 20.0
_MOST_FIRMNESS = 4.0  # how many times firmer the pulls are for very near pairs than for random ones
_LEAST_SQUARE = 5e-4  # of the pairs' mean, so that copies of an item have a finite logarithm
_BIAS_STEP, _STRETCH_STEP, _DIRECTION_STEP = 0.1, 0.3, 0.03  # units that even out the loss's curvature
_MOST_STRETCH = 8.0  # as a logarithm
_STEPS = 15


def blended(form: Array, labels: int, blend: Blend) -> Array:
    """A `form_from_pairs`, learned from this many labels, with its share of the old distance."""
    old = blend.old_beside_pairs + blend.old_per_axis * len(form) / max(labels, 1)
    return form + old * np.eye(len(form))


def form_from_pairs(basis: Basis, gaps: Array, similar: Array) -> Array:
    """(r, r), from the differences `gaps`, float32 (m, r), of each pair's coordinates."""
    from scipy.optimize import minimize

    if similar.all() or not similar.any():
        return np.eye(gaps.shape[1])
    loss = PairLoss(basis.variances, gaps, similar)
    found = minimize(loss, loss.start(), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    return basis.normalised(loss.form(found.x))


def chances_of(squares: Array, labelled_squares: Array, similar: Array) -> Array:
    """The probability that pairs at these squared distances are alike, given those of the labelled pairs."""
    if not len(squares):
        return squares
    known = labelled_squares if len(similar) else squares
    least = _LEAST_SQUARE * float(known.mean()) or 1.0
    return scipy.special.expit(
        _usual_odds(similar) - _SLOPE * (np.log(squares + least) - np.log(known + least).mean())
    )


def _usual_odds(similar: Array) -> float:
    return float(scipy.special.logit((similar.sum() + 0.5) / (len(similar) + 1)))


class PairLoss:
    """A function of one vector `theta`, which holds b, u and whitened U, each divided by its step."""

    def __init__(self, variances: Array, gaps: Array, similar: Array) -> None:
        mean_square = max(float(squared_lengths(gaps).mean()), 1e-12)
        self._gaps = gaps / mean_square**0.5
        self._squares = np.square(self._gaps)
        self._similar = similar.astype(np.float32)
        self._usual_odds = _usual_odds(similar)
        self._whitening = ((variances + _WHITENING_FLOOR) ** -0.5).astype(np.float32)[:, None]
        # Near pairs differ more along the quiet axes, where a form overfits more easily.
        firmness = float(np.clip(2 * variances.sum() / mean_square, 1, _MOST_FIRMNESS))
        self._stretch_pull = _STRETCH_PULL * firmness
        self._direction_pull = _DIRECTION_PULL * firmness

    def start(self) -> Array:
        """U = 0 is a saddle, so start along the directions that leave it fastest."""
        whitened = self._gaps * self._whitening.T
        weights = (self._similar.mean() - self._similar) / (self._squares.sum(axis=1) + _LEAST_SQUARE)
        directions = np.linalg.eigh((whitened.T * weights) @ whitened).eigenvectors[:, -_DIRECTIONS:]
        return np.r_[np.zeros(1 + len(directions)), directions.ravel()]

    def _parameters(self, theta: Array) -> tuple[float, Array, Array]:
        """b, u (r,) and whitened U (r, directions)."""
        axes = len(self._whitening)
        bias, stretch, directions = np.split(theta.astype(self._gaps.dtype), [1, 1 + axes])
        stretch = np.clip(_STRETCH_STEP * stretch, -_MOST_STRETCH, _MOST_STRETCH)
        return _BIAS_STEP * float(bias[0]), stretch, _DIRECTION_STEP * directions.reshape(axes, -1)

    def form(self, theta: Array) -> Array:
        _, stretch, whitened = self._parameters(theta)
        directions = (self._whitening * whitened).astype(np.float64)
        return np.diag(np.exp(2 * stretch)) + directions @ directions.T

    def __call__(self, theta: Array) -> tuple[float, Array]:
        """The loss and its gradient."""
        bias, stretch, whitened = self._parameters(theta)
        weights = np.exp(2 * stretch)
        along = self._gaps @ (self._whitening * whitened)
        squares = self._squares @ weights + squared_lengths(along) + _LEAST_SQUARE
        logs = np.log(squares)
        sure = scipy.special.expit(self._usual_odds + bias - _SLOPE * (logs - logs.mean()))
        chances = _SLIPS + (1 - 2 * _SLIPS) * sure
        misfit = -np.log(np.where(self._similar, chances, 1 - chances)).sum(dtype=np.float64)
        pull = self._stretch_pull * np.vdot(stretch, stretch) + self._direction_pull * np.vdot(
            whitened, whitened
        )

        by_chance = (chances - self._similar) / (chances * (1 - chances))
        by_odds = by_chance * (1 - 2 * _SLIPS) * sure * (1 - sure)
        by_square = -_SLOPE * (by_odds - by_odds.mean()) / squares
        by_stretch = 2 * weights * (by_square @ self._squares) + 2 * self._stretch_pull * stretch
        by_direction = 2 * self._gaps.T @ (by_square[:, None] * along)
        by_whitened = self._whitening * by_direction + 2 * self._direction_pull * whitened
        gradient = np.r_[
            _BIAS_STEP * by_odds.sum(), _STRETCH_STEP * by_stretch, _DIRECTION_STEP * by_whitened.ravel()
        ]
        return float(misfit + pull), gradient.astype(np.float64)
