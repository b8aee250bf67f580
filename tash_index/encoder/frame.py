"""A frame W of `nbits` columns that codes a unit vector u as bits b in {-1, +1}, with u ≈ Wb."""

from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Array, aligned_zeros
from ..kernels.binary import Factors, choose_bits
from ..kernels.matmul import PANEL, FixedMatrix, pack
from ..kernels.route import project
from ..kernels.tables import CHUNK_BITS
from ..parallel import serial_blas
from .centroids import to_digits

_LEAST_RIDGE = 1e-6  # of the frame's energy per direction; float32 cannot resolve less


class Frame:
    def __init__(self, digits: Array, gains: Array, ridge: float) -> None:
        """Column j is int8 `digits[j]` times float32 `gains[j]`; `ridge` is the encoder's μ."""
        self.digits, self.gains, self.ridge = digits, gains, ridge
        self.nbits = len(digits)
        padding = -self.nbits % CHUNK_BITS
        self.panels = pack(np.pad(digits, ((0, padding), (0, 0))).T)
        self.padded_gains = np.pad(gains, (0, padding))
        self.width = self.nbits + -self.nbits % PANEL

    @classmethod
    def rounded(cls, columns: Array, ridge: float) -> Self:
        """From float (nbits, d) columns."""
        energy = float(np.square(columns).sum()) / min(columns.shape)
        return cls(*to_digits(columns), max(ridge, _LEAST_RIDGE * energy, 1e-12))

    def columns(self) -> Array:
        """float32 (nbits, d)."""
        return self.digits * self.gains[:, None]

    @cached_property
    def factors(self) -> Factors:
        """Built on first use: an index that is only searched never pays for them."""
        from scipy.linalg import cholesky, lapack

        columns = self.columns().astype(np.float64)
        with serial_blas():
            gram = columns @ columns.T
            ridged = gram + self.ridge * np.eye(self.nbits)
            upper = cholesky(ridged[::-1, ::-1], lower=True, check_finite=False)[::-1, ::-1]
            inverse = lapack.dtrtri(upper)[0]
        padding = self.width - self.nbits
        rows = aligned_zeros((self.width, self.width), np.float32)
        rows[: self.nbits, : self.nbits] = gram
        diagonal = np.pad(np.diag(gram), (0, padding), constant_values=np.inf).astype(np.float32)
        whiten, feedback, colour = (pack(np.pad(m, (0, padding))) for m in (inverse.T, -upper, upper.T))
        return Factors(whiten, feedback, colour, rows, diagonal, np.float32(self.ridge))

    @cached_property
    def _decoder(self) -> FixedMatrix:
        return FixedMatrix(self.columns())

    def combine(self, bits: Array) -> Array:
        """Wb for each row of float (n, nbits) `bits`."""
        return self._decoder.apply(bits)

    def project(self, x: Array) -> Array:
        """Wᵀx for each row: float32 (n, width), zero past `nbits`."""
        out = np.empty((len(x), self.width), np.float32)
        project(x, self.panels, self.padded_gains, out)
        return out

    def choose(self, targets: Array) -> tuple[Array, Array]:
        """The bits b and the gradients Wᵀ(u - Wb) for targets Wᵀu, each shaped as `targets`."""
        errors, bits, gradients = np.empty((3, *targets.shape), np.float32)
        choose_bits(targets, self.factors, errors, bits, gradients)
        return bits, gradients
