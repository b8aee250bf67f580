"""Transformed Anti-Sparse Hashing (Wang, Liu, Huang, Wang and Chang), as an estimator."""

from typing import Any, Self

import numpy as np

from .. import checks, progress
from ..arrays import Array, sample_rows
from ..parallel import cross_product, map_rows, serial_blas
from . import antisparse
from .tash_model import LEAST_SCALE, TashModel
from .tash_training import Training, principal_axes, product, tight_frame

_CHUNK_ROWS = 960


class TASH:
    """Learns binary codes whose Hamming distances follow Euclidean ones."""

    def __init__(
        self,
        nbits: int,
        *,
        dim: int | None = None,
        lam: float | None = None,
        beta: float = 5.0,
        rounds: int = 10,
        steps: int = 8,
        max_rows: int = 20_000,
        seed: int = 0,
    ) -> None:
        self.nbits, self.dim, self.lam, self.beta = checks.nbits(nbits), dim, lam, beta
        self.rounds, self.steps, self.max_rows, self.seed = rounds, steps, max_rows, seed

    def fit(self, x: Any, y: Any = None) -> Self:
        rng = np.random.default_rng(self.seed)
        sample = sample_rows(checks.vectors(x), self.max_rows, rng)
        self.mean_ = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = sample - self.mean_
        self.scale_ = (
            float(np.einsum("ij,ij->", centred, centred, dtype=np.float64) / len(sample)) ** 0.5 or 1
        )
        self.scale_ = max(self.scale_, LEAST_SCALE)
        centred /= self.scale_
        dim = min(self.dim or self.nbits // 2, sample.shape[1])
        self.lam_ = 0.25 * self.nbits**0.5 if self.lam is None else self.lam
        with serial_blas():
            axes, energies = principal_axes(centred, dim, rng)
            frame = tight_frame(dim, self.nbits, rng)
            training = Training(product(centred, axes), energies, frame, self.lam_, self.beta)
            for _ in progress.rounds("Training TASH", self.rounds):
                training.update_codes()
                training.update_dictionary()
                training.update_projection()
                training.update_anchor()
            training.update_codes()
            self.projection_ = (training.projection @ axes.T).astype(np.float32)
            self.dictionary_ = training.dictionary.astype(np.float32, order="C")
            gain = antisparse.gain_matrix(self.dictionary_, training.penalty)
            z = training.targets
            start = np.linalg.solve(
                cross_product(z, z) + 1e-3 * np.eye(dim), cross_product(z, training.state)
            )
        self.model_ = TashModel(
            {
                "mean": self.mean_,
                "scale": self.scale_,
                "projection": self.projection_,
                "dictionary": self.dictionary_,
                "gain": gain,
                "start": start.astype(np.float32),
                "lam": self.lam_,
                "penalty": training.penalty,
                "steps": self.steps,
            }
        )
        return self

    def transform(self, x: Any) -> Array:
        """The anti-sparse solutions, float32 (n, nbits)."""
        return map_rows(lambda rows: self.model_.solve(rows).values(), self._checked(x), _CHUNK_ROWS)

    def encode(self, x: Any) -> Array:
        """Their signs, packed as FAISS's binary indexes take them: uint8 (n, nbits / 8)."""
        return map_rows(self.model_.encode, self._checked(x), _CHUNK_ROWS)

    def _checked(self, x: Any) -> Array:
        return checks.vectors(x, len(self.mean_))
