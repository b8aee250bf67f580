"""A frame W of `nbits` columns that codes a unit vector u as bits b in {-1, +1}, with u ≈ Wb."""

from functools import cached_property, partial
from typing import Self

import numpy as np

from ...base.arrays import Array, aligned_zeros
from ...base.parallel import serial_blas
from ...base.per_thread import PerThread
from ...kernels.binary import Factors, choose_bits
from ...kernels.matmul import pack
from ...kernels.project import GROUP, Projection, Projector, project_rows
from ...kernels.route import LIST_LANES
from ...kernels.tables import CHUNK_BITS
from .int7 import Int7, make_projector

_LEAST_RIDGE = 1e-6  # of the frame's energy per direction; float32 cannot resolve less


class Frame:
    def __init__(self, columns: Int7, basis: Int7 | None, ridge: float) -> None:
        """`columns` are strongest first, as coordinates in `basis` if given; `ridge` is the encoder's μ."""
        self.columns, self.basis, self.ridge = columns, basis, ridge
        self.nbits = len(columns.scales)
        self.width = self.nbits + -self.nbits % LIST_LANES
        # Bit i of byte j belongs to column i · nbits / 8 + j, so every byte has strong and weak ones.
        self.storage_order = np.arange(self.nbits).reshape(8, -1).T.ravel()

    @classmethod
    def rounded(cls, columns: Array, ridge: float) -> Self:
        """From float (nbits, d) columns."""
        energy = float(np.square(columns).sum()) / min(columns.shape)
        return cls(Int7.rounded(columns), None, max(ridge, _LEAST_RIDGE * energy, 1e-12))

    def stored_columns(self, factor: float) -> Int7:
        """The columns times `factor`, in the order of a code's bits and padded to whole chunks."""
        values, scales = self.columns
        return Int7(values[self.storage_order], factor * scales[self.storage_order]).padded(CHUNK_BITS)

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
        return Factors(
            whiten=whiten, feedback=feedback, colour=colour, gram=rows, diagonal=diagonal, ridge=self.ridge
        )

    @cached_property
    def projector(self) -> Projector:
        origin = np.zeros((self.basis or self.columns).values.shape[1], np.float32)
        return make_projector(origin, self.basis, [self.columns])

    @cached_property
    def projections(self) -> PerThread[Projection]:
        return PerThread(partial(Projection.for_rows, self.projector, GROUP))

    def project(self, x: Array) -> Array:
        """Wᵀx for each row of float32 (n, d) `x`: float32 (n, width), zero past `nbits`."""
        targets = np.empty((len(x), self.width), np.float32)
        project_rows(self.projector, self.projections.own, x, targets)
        return targets

    def choose(self, targets: Array) -> tuple[Array, Array]:
        """The bits b and the gradients Wᵀ(u - Wb) for targets Wᵀu, each float32 (n, width)."""
        bits = np.empty_like(targets)
        gradients = targets.copy()
        choose_bits(self.factors, gradients, bits)
        return bits, gradients
