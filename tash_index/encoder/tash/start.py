"""Where training starts: the principal axes, the default d and λ, and the first dictionary."""

import numpy as np

from ...base.arrays import Array, sample_rows
from ...base.parallel import cross_product
from .training import nearest_orthonormal, product

_LAM_SHARE = 0.35
_ROTATION_ROWS = 8192
_MOST_ROTATIONS = 50
_ROTATION_BUDGET = _MOST_ROTATIONS * 128 * 128  # iterations times the entries of D


def principal_axes(x: Array, least: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """At least `least` orthonormal columns that span the rows of `x`, and the energy along each, falling."""
    rows, width = x.shape
    if max(rows, least) >= width:
        energies, axes = np.linalg.eigh(cross_product(x, x))
    else:  # few wide rows: work inside their span
        spare = rng.standard_normal((width, max(least - rows, 0)))
        span = np.linalg.qr(np.hstack([x.T, spare])).Q
        inside = x @ span
        energies, turn = np.linalg.eigh(inside.T @ inside)
        axes = span @ turn
    return np.ascontiguousarray(axes[:, ::-1]), np.maximum(energies[::-1], 0)


def tight_frame(dim: int, nbits: int, rng: np.random.Generator) -> Array:
    """A random (dim, nbits) matrix with orthonormal rows, or columns if it is tall."""
    frame = np.linalg.qr(rng.standard_normal((max(dim, nbits), min(dim, nbits)))).Q
    return frame if dim > nbits else frame.T


def useful_axes(energies: Array, nbits: int) -> int:
    """How many axes an ideal code of `nbits` would spend bits on (reverse water-filling)."""
    if not energies[0]:
        return len(energies)
    bits = np.log2(np.maximum(energies / energies[0], 1e-30)) / 2
    spent_above = np.cumsum(bits) - bits * np.arange(1, len(bits) + 1)  # before each axis gets its first
    return int(np.count_nonzero(spent_above < nbits))


def usual_lam(variances: Array, nbits: int) -> float:
    """A solution is zero where ‖Dᵀz‖₁ ≤ λ, and that norm is about 0.8·√nbits·‖z‖ for a tight frame."""
    return _LAM_SHARE * float(np.sqrt(nbits * variances.sum()))


def starting_frame(targets: Array, nbits: int, rotations: int | None, rng: np.random.Generator) -> Array:
    """A tight frame, turned by iterative quantisation (ITQ). That helps short codes and costs long ones."""
    frame = tight_frame(targets.shape[1], nbits, rng)
    if rotations is None:
        rotations = min(_MOST_ROTATIONS, _ROTATION_BUDGET // frame.size) if len(targets) > len(frame) else 0
    sample = np.ascontiguousarray(sample_rows(targets, _ROTATION_ROWS, rng))
    return turn_towards_signs(sample, frame, rotations) if sample.any() else frame


def turn_towards_signs(x: Array, frame: Array, iterations: int) -> Array:
    """ITQ: alternately take the signs of `x @ frame`, and the frame that best maps `x` to them."""
    for _ in range(iterations):
        frame = nearest_orthonormal(cross_product(x, np.copysign(np.float32(1), product(x, frame))))
    return frame
