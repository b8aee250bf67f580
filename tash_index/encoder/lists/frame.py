"""A frame W of `nbits` columns that codes a unit vector u as bits b in {-1, +1}, with u ≈ Wb."""

from functools import cached_property
from typing import Self

import numpy as np

from ...base.arrays import Array, aligned_zeros
from ...base.parallel import serial_blas
from ...kernels.binary import Factors, choose_bits
from ...kernels.matmul import FixedMatrix, pack
from ...kernels.route import LIST_LANES, Routes
from ...kernels.tables import CHUNK_BITS
from .int7 import Digits, follow, make_routes

_LEAST_RIDGE = 1e-6  # of the frame's energy per direction; float32 cannot resolve less


class Frame:
    def __init__(self, columns: Digits, basis: Digits | None, ridge: float) -> None:
        """`columns` are strongest first, as coordinates in `basis` if given; `ridge` is the encoder's μ."""
        self.columns, self.basis, self.ridge = columns, basis, ridge
        self.nbits = len(columns.gains)
        self.width = self.nbits + -self.nbits % LIST_LANES
        # Bit i of byte j belongs to column i · nbits / 8 + j, so every byte has strong and weak ones.
        self.storage_order = np.arange(self.nbits).reshape(8, -1).T.ravel()

    @classmethod
    def rounded(cls, columns: Array, ridge: float) -> Self:
        """From float (nbits, d) columns."""
        energy = float(np.square(columns).sum()) / min(columns.shape)
        return cls(Digits.rounded(columns), None, max(ridge, _LEAST_RIDGE * energy, 1e-12))

    def stored_columns(self, factor: float) -> Digits:
        """The columns times `factor`, in the order of a code's bits and padded to whole chunks."""
        digits, gains = self.columns
        return Digits(digits[self.storage_order], factor * gains[self.storage_order]).padded(CHUNK_BITS)

    @cached_property
    def factors(self) -> Factors:
        """Built on first use: an index that is only searched never pays for them."""
        from scipy.linalg import cholesky, lapack

        columns = self.columns.floats(self.basis).astype(np.float64)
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
        return FixedMatrix(self.columns.floats(self.basis)[self.storage_order])

    def decode(self, packed: Array) -> Array:
        """Wb for each row of uint8 (n, nbits / 8) codes."""
        return self._decoder.apply(
            2 * np.unpackbits(packed, axis=1, bitorder="little").astype(np.float32) - 1
        )

    @cached_property
    def routes(self) -> Routes:
        origin = np.zeros((self.basis or self.columns).digits.shape[1], np.float32)
        return make_routes(origin, self.basis, columns=self.columns.padded(LIST_LANES))

    def project(self, x: Array) -> Array:
        """Wᵀx for each row: float32 (n, width), zero past `nbits`."""
        return follow(self.routes, x).weights

    def choose(self, targets: Array) -> tuple[Array, Array]:
        """The bits b and the gradients Wᵀ(u - Wb) for targets Wᵀu, each shaped as `targets`."""
        errors, bits, gradients = np.empty((3, *targets.shape), np.float32)
        choose_bits(targets, self.factors, errors, bits, gradients)
        return bits, gradients
