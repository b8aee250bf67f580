"""Learning a frame for unit residuals: start from TASH, then alternate coding with least squares."""

import numpy as np

from ...base import progress
from ...base.arrays import Array, sample_rows, squared_lengths
from ...base.parallel import cross_product, map_rows
from ...kernels.matmul import FixedMatrix
from ..tash import TASH
from .frame import Frame

_ROUNDS, _ROUNDS_IF_LONG, _LONG_BITS = 8, 3, 768  # long codes gain nothing from more, and pay dearly
_ROWS, _LAST_ROWS = 8_000, 30_000
_ROWS_PER_BIT = 8
_RIDGE_PER_ERROR = 1.3
_CHUNK = 192
# The best step of a uniform quantizer with 1, 2, 3... bits for a unit Gaussian.
_STEPS = np.array([1.596, 0.9957, 0.586, 0.3352, 0.1881, 0.1041, 0.0569, 0.0308, 0.0165, 0.0088])


def rows_wanted(nbits: int) -> int:
    return max(_LAST_ROWS, _ROWS_PER_BIT * nbits)


def train_frame(
    whole: Array, axes: Array | None, nbits: int, rng: np.random.Generator
) -> tuple[Frame, float]:
    """The frame for float32 (n, d) unit vectors, and its error variance along a typical one of them.

    With (d, rank) `axes`, the columns are coordinates on those. Call it under `serial_blas`.
    """
    count, d = whole.shape
    least = _ROWS_PER_BIT * nbits
    if axes is None and 2 * max(count, nbits) < d:
        return _train_on_few(whole, nbits, rng)
    whole = _topped_up(whole, least, d, rng)
    units = whole if axes is None else map_rows(FixedMatrix(axes).apply, whole, _CHUNK)
    columns, ridge = _fit(units, nbits, rng)
    frame = Frame.rounded(columns, ridge)
    some = slice(None, None, len(units) // 512 + 1)
    decoded = _bits(frame, units[some].copy()) @ (columns if axes is None else columns @ axes.T)
    return frame, _noise(whole[some], decoded)


def _train_on_few(whole: Array, nbits: int, rng: np.random.Generator) -> tuple[Frame, float]:
    """For few rows of many values. A frame spans at most `nbits` directions, so it is learned within the
    span of the rows and of some random ones, and the cost does not grow with d²."""
    count, d = whole.shape
    spare = rng.standard_normal((d, max(nbits - count, 0)), np.float32)
    axes = np.linalg.qr(np.hstack([whole.T, spare])).Q
    units = _topped_up(whole @ axes, _ROWS_PER_BIT * nbits, d, rng)
    columns, ridge = _fit(units, nbits, rng)
    some = units[:: len(units) // 512 + 1].copy()
    decoded = _bits(Frame.rounded(columns, ridge), some) @ columns
    outside = 1 - float(squared_lengths(some).mean())
    return Frame.rounded(columns @ axes.T, ridge), _noise(some, decoded) + outside**2 / (d - axes.shape[1])


def _noise(units: Array, decoded: Array) -> float:
    """The variance of some rows' coding errors along the other rows."""
    half = len(units) // 2
    return float(np.square((units - decoded)[:half] @ units[half:].T).mean())


def _fit(units: Array, nbits: int, rng: np.random.Generator) -> tuple[Array, float]:
    """float32 (nbits, d) columns for the (n, d) `units`, and the encoder's ridge."""
    d = units.shape[1]
    columns = _tash_start(units, nbits, rng) if nbits <= 1.5 * d else _water_filling_start(units, nbits, rng)
    ridge = 0.3 * 3.0 ** (-max(nbits / d - 1, 0)) / d
    rounds = _ROUNDS if nbits <= _LONG_BITS else _ROUNDS_IF_LONG
    for number in progress.rounds("Refining the codes", rounds):
        rows = _LAST_ROWS if number == rounds - 1 else _ROWS
        sample = sample_rows(units, max(rows, _ROWS_PER_BIT * nbits), rng)
        if number < rounds - 2:  # weak columns come last, to mop up what strong ones leave
            columns = columns[np.argsort(-np.linalg.norm(columns, axis=1), kind="stable")]
        bits = _bits(Frame.rounded(columns, ridge), sample)
        columns = _least_squares(bits, sample)
        some = slice(None, None, len(sample) // 512 + 1)
        errors = sample[some] - bits[some] @ columns
        along_columns = np.square(errors @ columns.T).sum() / len(errors) / np.square(columns).sum()
        ridge = _RIDGE_PER_ERROR * float(along_columns)
    return columns, ridge


def _bits(frame: Frame, units: Array) -> Array:
    return map_rows(lambda rows: frame.choose(frame.project(rows))[0][:, : frame.nbits], units, _CHUNK)


def _least_squares(bits: Array, units: Array) -> Array:
    from scipy.linalg import cho_factor, cho_solve

    gram = cross_product(bits, bits) + 0.01 * np.eye(bits.shape[1])
    return cho_solve(cho_factor(gram, check_finite=False), cross_product(bits, units)).astype(np.float32)


def _topped_up(units: Array, least: int, d: int, rng: np.random.Generator) -> Array:
    """Too few rows would be memorised. Add Gaussian ones, the more isotropic the fewer there are.

    `units` may be coordinates in a part of the `d` dimensions, and the added rows then reach outside it.
    """
    count, width = units.shape
    if count >= least:
        return units
    made = rng.standard_normal((least - count, width), np.float32) / np.float32(np.sqrt(count + d))
    if count:
        basis = sample_rows(units, 1024, rng)
        mixed = rng.standard_normal((len(made), len(basis)), np.float32) @ basis
        made += mixed * np.float32(np.sqrt(count / (count + d) / len(basis)))
    lengths = np.sqrt(squared_lengths(made) + np.float32((d - width) / (count + d)))
    return np.concatenate([units, made / np.maximum(lengths, 1e-20)[:, None]])


def _tash_start(units: Array, nbits: int, rng: np.random.Generator) -> Array:
    sample = sample_rows(units, max(4000, 4 * nbits), rng)
    tash = TASH(
        nbits, dim=min(nbits // 2, units.shape[1]), rounds=2, rotations=0, seed=int(rng.integers(1 << 31))
    )
    signs = np.where(tash.fit(sample).transform(sample) > 0, np.float32(1), np.float32(-1))
    return _least_squares(signs, sample)


def _water_filling_start(units: Array, nbits: int, rng: np.random.Generator) -> Array:
    """A binary-weighted quantizer on each principal axis. Long codes need these unequal columns."""
    sample = sample_rows(units, _ROWS, rng)
    variances, axes = np.linalg.eigh(cross_product(sample, sample) / len(sample))
    variances = np.maximum(variances, 1e-9)
    levels = np.arange(-(-nbits // len(axes)) + len(_STEPS))
    benefits = variances[:, None] * 0.25**levels * np.where(levels, 1.35, 1)
    axis, level = np.divmod(np.argsort(-benefits, axis=None, kind="stable")[:nbits], len(levels))
    depth = np.minimum(np.bincount(axis)[axis], len(_STEPS))
    lengths = np.sqrt(variances[axis]) * _STEPS[depth - 1] * 2.0 ** (depth - np.minimum(level, depth) - 2)
    return (axes.T[axis] * lengths[:, None]).astype(np.float32)
