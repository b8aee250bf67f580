"""Distances from the paper's codes: a rough one from Hamming distance, and a fine one from a decoder.

A least-squares decoder W turns the signs b into a direction, and each row keeps its length along it:
x ≈ v = mean + s·Wb, with the error e = x − v. A far query's squared distance to x is ‖q − v‖² + ‖e‖²
on average, and a query equal to x is at ‖q − v‖² − ‖e‖². Adding ‖e‖²/2 ranked neighbours best.
That would let other rows overtake a near copy of the query, so rows whose bits nearly all agree with
the query's get back up to the usual ‖e‖².

For inner products the model codes x/‖x‖, so that norms may vary freely, and the decoded vector is
w·v with w = ‖x‖/√(‖v‖² + ‖e‖²/2). After its bits a code holds, as float32:

    L2:             the reach √(‖v − mean‖² + ‖e‖²/2), and s
    ip and cosine:  the reach ‖x‖, then w·s and w
"""

from typing import NamedTuple, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array, sample_rows, typical_rows
from ..base.parallel import cross_product, map_rows, serial_blas
from ..kernels.matmul import FixedMatrix
from ..storage import Tree
from .tash import TASH
from .tash.model import TashModel, bounded_field
from .tash.training import CHUNK_ROWS

_ERROR_SHARE = 0.5
_NEAR_COPY_BITS = 1 / 16  # of the code; the discount fades out here
_LARGEST_DISCOUNT = 0.65  # of a distance
_TRAINING_ROWS = 30_000
_LARGEST = 1e18  # above the length of any accepted vector, with a square that fits float32
_TINY = 1e-30


class Queries(NamedTuple):
    """A row's fine score is `constants + level·factors + slope·(weights·b)`; see `Rescoring.scores`."""

    bits: Array  # uint8 (n, nbits / 8)
    terms: Array  # float32 (n, 3): the rough score's coefficients, as `kernels.hamming.scan` takes them
    weights: Array  # float32 (n, nbits)
    factors: Array  # float64 (n,)
    constants: Array  # float64 (n,)
    lengths: Array  # float64 (n,); 1 under L2

    def take(self, chosen: Array | slice) -> "Queries":
        return Queries(*(part[chosen] for part in self))


def numbers_per_row(angular: bool) -> int:
    return 3 if angular else 2


def check_numbers(numbers: Array) -> None:
    """Raise ValueError unless `Rescoring.encode` could have made these."""
    if not ((numbers >= 0) & (numbers <= _LARGEST)).all():
        raise ValueError("a code holds a length that is negative, NaN or impossibly large")


def _dots(a: Array, b: Array) -> Array:
    """Row by row, in an order that does not depend on the batch."""
    return (a * b).sum(axis=1).astype(np.float64)


def _directions(x: Array) -> tuple[Array, Array]:
    """Rows scaled to unit length (zero stays zero), and their float64 lengths."""
    lengths = np.sqrt(np.square(x, dtype=np.float64).sum(axis=1))
    return (x / np.where(lengths, lengths, 1)[:, None]).astype(np.float32), lengths


def _signs(bits: Array) -> Array:
    return np.unpackbits(bits, axis=1, bitorder="little") * np.float32(2) - np.float32(1)


def _fit_decoder(tash: TashModel, x: Array) -> Array:
    """Wᵀ by ridge regression on unit residuals, drawn towards the paper's own decoder PᵀD."""
    signs = _signs(map_rows(tash.encode, x, CHUNK_ROWS, "Fitting the decoder"))
    gram, wanted = cross_product(signs, signs), cross_product(signs, _directions(x - tash.mean)[0])
    prior = tash.dictionary.T.astype(np.float64) @ tash.projection
    prior /= max(np.sqrt((prior * (gram @ prior)).sum() / len(x)), 1)
    ridge = tash.nbits / 16
    return np.linalg.solve(gram + ridge * np.eye(tash.nbits), wanted + ridge * prior).astype(np.float32)


class Rescoring:
    """A TASH model with its decoder. Takes checked float32 rows and works on the calling thread."""

    def __init__(self, tash: TashModel, decoder: Array, angular: bool, usual_error: float = 0.0) -> None:
        self.tash, self.angular, self._usual_error = tash, angular, usual_error
        self._decoder = decoder
        self._expand, self._project = FixedMatrix(decoder), FixedMatrix(decoder.T)

    @classmethod
    def train(cls, x: Array, nbits: int, angular: bool, seed: int) -> Self:
        sample = typical_rows(sample_rows(x, _TRAINING_ROWS, np.random.default_rng(seed)))
        coded = _directions(sample)[0] if angular else sample
        tash = TASH(nbits, seed=seed).fit(coded).model_
        with serial_blas():
            trained = cls(tash, _fit_decoder(tash, coded), angular)
        probe = sample_rows(sample, 2 * CHUNK_ROWS, np.random.default_rng(seed))
        trained._usual_error = trained._mean_error(*trained.encode(probe))
        return trained

    def tree(self) -> Tree:
        return {"tash": self.tash.tree(), "decoder": self._decoder, "usual_error": self._usual_error}

    @classmethod
    def restore(cls, tree: Tree, d: int, nbits: int, angular: bool) -> Self:
        tash = TashModel(tree["tash"])
        if (len(tash.mean), tash.nbits) != (d, nbits):
            raise ValueError(f"the model does not map {d} dimensions to {nbits} bits")
        usual_error = checks.real(tree["usual_error"], "usual_error", 0, _LARGEST**2)
        return cls(tash, bounded_field(tree, "decoder", nbits, d), angular, usual_error)

    def encode(self, x: Array) -> tuple[Array, Array]:
        """Each row's packed bits and its float32 numbers."""
        if self.angular:
            x, lengths = _directions(x)
        bits, centred = self.tash.encode(x), x - self.tash.mean
        rays = self._expand.apply(_signs(bits))
        overlaps = np.maximum(_dots(centred, rays), 0)
        slopes = overlaps / np.maximum(_dots(rays, rays), _TINY)
        kept = slopes * overlaps
        errors = _ERROR_SHARE * np.maximum(_dots(centred, centred) - kept, 0)
        if self.angular:
            decoded = self.tash.mean + slopes[:, None].astype(np.float32) * rays
            levels = lengths / np.sqrt(np.maximum(_dots(decoded, decoded) + errors, _TINY))
            numbers = [lengths, levels * slopes, levels]
        else:
            numbers = [np.sqrt(kept + errors), slopes]
        return bits, np.minimum(np.stack(numbers, axis=1), _LARGEST).astype(np.float32)

    def decode(self, bits: Array, numbers: Array) -> Array:
        return self._offsets_from_mean(bits, numbers) + self.tash.mean * (
            numbers[:, 2:] if self.angular else 1
        )

    def score_offsets(self, bits: Array, numbers: Array) -> Array:
        """What `scores` adds to the exact score of each decoded row, near copies of the query aside."""
        if self.angular:
            return np.zeros(len(bits), np.float32)
        return (_ERROR_SHARE * self._errors(bits, numbers)).astype(np.float32)

    def misfit(self, bits: Array, numbers: Array) -> float:
        """The rows' mean squared error as a multiple of that of the training rows."""
        rounding = 1e-4 * (1 if self.angular else self.tash.scale**2)
        return (self._mean_error(bits, numbers) + rounding) / (self._usual_error + rounding)

    def prepare(self, queries: Array) -> Queries:
        """Rough scores take the cosine between centred vectors h bits apart to be 1 − 2(h/nbits)²."""
        ones = np.ones(len(queries))
        coded, lengths = _directions(queries) if self.angular else (queries, ones)
        centred = coded - self.tash.mean
        squares = _dots(centred, centred)
        steep = 2 / self.tash.nbits**2
        if self.angular:
            terms = [0 * ones, -ones, np.minimum(steep * np.sqrt(squares) * self.tash.scale, 1)]
            fine = (
                -self._project.apply(queries),
                -(queries * self.tash.mean.astype(np.float64)).sum(1),
                0 * ones,
            )
        else:
            terms = [ones, -2 * np.sqrt(squares), 2 * steep * np.sqrt(squares)]
            fine = -2 * self._project.apply(centred), ones, squares
        return Queries(self.tash.encode(coded), np.stack(terms, axis=1).astype(np.float32), *fine, lengths)

    def scores(self, queries: Queries, numbers: Array, set_sums: Array, distances: Array) -> Array:
        """Fine scores (n, m), from m rows' `numbers` and what `kernels.hamming.compare` found for them."""
        dots = 2 * set_sums - queries.weights.sum(axis=1, dtype=np.float64)[:, None]
        levels = numbers[..., 2] if self.angular else np.square(numbers[..., 0], dtype=np.float64)
        scores = queries.constants[:, None] + levels * queries.factors[:, None] + numbers[..., 1] * dots
        nearness = 1 - distances / np.float32(_NEAR_COPY_BITS * self.tash.nbits)
        near = np.nonzero(nearness > 0)
        aligned = queries.lengths[near[0]] * numbers[near][:, 0] if self.angular else 0  # the largest product
        usual = self._usual_error * (aligned / 2 if self.angular else 1)
        scores[near] -= nearness[near] * np.clip(_LARGEST_DISCOUNT * (scores[near] + aligned), 0, usual)
        most = np.finfo(np.float32).max / 2
        return np.clip(scores, -most if self.angular else 0, most).astype(np.float32)

    def _offsets_from_mean(self, bits: Array, numbers: Array) -> Array:
        return self._expand.apply(_signs(bits)) * numbers[:, 1:2]

    def _errors(self, bits: Array, numbers: Array) -> Array:
        """‖e‖² for each row, recovered from its reach."""
        if self.angular:
            levels = np.maximum(numbers[:, 2:], _TINY)
            reaches, known = numbers[:, 0] / levels[:, 0], self.decode(bits, numbers) / levels
        else:
            reaches, known = numbers[:, 0], self._offsets_from_mean(bits, numbers)
        return np.maximum(np.square(reaches, dtype=np.float64) - _dots(known, known), 0) / _ERROR_SHARE

    def _mean_error(self, bits: Array, numbers: Array) -> float:
        return float(self._errors(bits, numbers).mean()) if len(bits) else self._usual_error
