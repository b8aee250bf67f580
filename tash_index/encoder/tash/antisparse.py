"""The paper's problem (7), min ½‖Da − z‖² + λ‖a‖∞, by Douglas-Rachford splitting (that is, ADMM).

A learned D is ill-conditioned, which slows gradient methods. Splitting solves the quadratic term
exactly in every step, for the same two matrix products. On a state w, with G = (DDᵀ + ρI)⁻¹D:

    a = clip(w, ±t),  where Σ max(|w| − t, 0) = λ/ρ       the proximal map of the ℓ∞ norm
    w ← w + α(a − w) − αGᵀ(D(2a − w) − z)

At the fixed point w = a + Dᵀ(z − Da)/ρ. So w has the signs of a, and those of Dᵀz where a is zero.
Vectors are rows here: `targets` is Zᵀ and a solution is Aᵀ.
"""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, aligned_zeros
from ...kernels import antisparse
from ...kernels.matmul import PANEL, FixedMatrix, pack

_RELAXATION = 1.85  # α
_MOST_FUSED_BITS = 2048  # beyond, forming DᵀG would slow loading


class Solution(NamedTuple):
    state: Array  # float32 (n, nbits)
    levels: Array  # float32 (n,)

    def values(self) -> Array:
        """The anti-sparse vectors."""
        return np.clip(self.state, -self.levels[:, None], self.levels[:, None])


def usual_penalty(targets: Array, nbits: int, lam: float) -> float:
    """ρ sets the speed of convergence, not the solution. This one balances the two terms of w."""
    size = np.sqrt(
        np.mean(np.square(targets), dtype=np.float64) * targets.shape[1] * min(targets.shape[1], nbits)
    )
    return float(np.clip(2.3 * lam / size, 1e-3, 1e3)) if size else 1.0


def gain_matrix(dictionary: Array, penalty: float) -> Array:
    """G, as float32 (dim, nbits)."""
    wide = dictionary.astype(np.float64)
    return np.linalg.solve(wide @ wide.T + penalty * np.eye(len(wide)), wide).astype(np.float32)


class Solver:
    """Runs a fixed number of steps in a fixed order, so that a row's result never depends on its batch."""

    def __init__(self, dictionary: Array, gain: Array, lam: float, penalty: float) -> None:
        self._dim, self._nbits = dictionary.shape
        inner, outer = dictionary.T, -_RELAXATION * gain
        fused = self._nbits < 2 * self._dim and self._nbits <= _MOST_FUSED_BITS
        if fused:  # DᵀG is smaller than its two factors
            inner, outer = -outer, FixedMatrix(outer).apply(inner)
        self._method = antisparse.Splitting(pack(inner), pack(outer), fused, lam / penalty, _RELAXATION)

    def solve(self, targets: Array, start: Array, steps: int) -> Solution:
        """Advance the (n, nbits) states `start` towards the (n, dim) `targets`, on the calling thread."""
        return self._iterate(targets, start, steps, clip=True)

    def signs(self, targets: Array, start: Array, steps: int) -> Array:
        """True where the state of that solution is positive."""
        return self._iterate(targets, start, steps, clip=False).state > 0

    def _iterate(self, targets: Array, start: Array, steps: int, clip: bool) -> Solution:
        rows = len(targets)
        if targets.shape != (rows, self._dim) or start.shape != (rows, self._nbits):
            raise ValueError(f"expected {self._dim} and {self._nbits} columns in equally many rows")
        state = aligned_zeros((rows, len(self._method.outer) * PANEL), np.float32)
        state[:, : self._nbits] = start
        levels = np.zeros(rows, np.float32)
        room = min(rows, antisparse.ROWS_PER_TILE)
        antisparse.iterate(
            self._method,
            np.require(targets, np.float32, ["C", "A", "W"]),
            steps,
            clip,
            state,
            levels,
            aligned_zeros((room, state.shape[1]), np.float32),
            aligned_zeros((room, len(self._method.inner) * PANEL), np.float32),
        )
        return Solution(state[:, : self._nbits], levels)
