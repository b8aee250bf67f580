"""The coarse quantizer: k-means centroids, held as int8 digits around the data's centre.

The rounded centroids *are* the centroids, so rounding costs no accuracy. Only clusters that are tiny
beside their spacing need a second plane of digits to be told apart.
"""

from typing import NamedTuple, Self

import numpy as np

from .. import progress
from ..arrays import Array, sample_rows
from ..kernels.matmul import pack
from ..kernels.route import Routes, add_by_list, route
from ..kernels.select import LANES
from ..parallel import map_rows

# Lloyd rounds as rows per centroid: early rounds only need to find the rough layout.
_SCHEDULE = (16, 16, 32, 32, 32, 64, 64, 64, 128)
_LEAST_SAMPLE = 20_000
_CHUNK = 960
_TOLERATED_ROUNDING = 0.01  # of the squared residual


def to_digits(rows: Array) -> tuple[Array, Array]:
    """int8 digits and a float32 gain per row, whose product approximates `rows`."""
    gains = (np.abs(rows).max(axis=1) / 127).astype(np.float32)
    return np.rint(rows / np.maximum(gains, 1e-35)[:, None]).astype(np.int8), gains


class Centroids:
    def __init__(self, centre: Array, digits: Array, gains: Array) -> None:
        """float32 (d,), int8 (planes, lists, d) and float32 (planes, lists)."""
        self.centre, self.digits, self.gains = centre, digits, gains
        _, self.count, d = digits.shape
        self._padding = -self.count % LANES
        self._panels = pack(np.pad(digits, ((0, 0), (0, self._padding), (0, 0))).reshape(-1, d).T)
        spokes = self.spokes(slice(None))
        self.squared_radii = np.einsum("ij,ij->i", spokes, spokes)
        self._nearest = self.routes(centre, self.squared_radii, by_length=False)

    @classmethod
    def rounded(cls, centre: Array, spokes: Array, squared_residual: float) -> Self:
        digits, gains = to_digits(spokes)
        rest = spokes - digits * gains[:, None]
        if np.einsum("ij,ij->", rest, rest) <= _TOLERATED_ROUNDING * squared_residual * len(spokes):
            return cls(centre, digits[None], gains[None])
        finer, finer_gains = to_digits(rest)
        return cls(centre, np.stack([digits, finer]), np.stack([gains, finer_gains]))

    def spokes(self, lists: Array | slice) -> Array:
        """float32 centroids less the centre."""
        result = self.digits[0, lists] * self.gains[0, lists, None]
        if len(self.digits) == 2:
            result += self.digits[1, lists] * self.gains[1, lists, None]
        return result

    def routes(self, origin: Array, offsets: Array, by_length: bool) -> Routes:
        padded = np.pad(offsets.astype(np.float32), (0, self._padding), constant_values=np.inf)
        return Routes(
            origin, self._panels, np.pad(self.gains, ((0, 0), (0, self._padding))), padded, by_length
        )

    def assign(self, x: Array) -> Array:
        """The int32 number of each row's nearest centroid, on the calling thread."""
        lists = np.empty((len(x), 1), np.int32)
        route(x, self._nearest, 1, lists, np.empty((len(x), 1), np.float32))
        return lists[:, 0]

    def assign_rows(self, x: Array, rows: Array) -> Array:
        return map_rows(lambda some: self.assign(x[some]), rows, _CHUNK)

    def residuals(self, x: Array, lists: Array) -> Array:
        return x - self.centre - self.spokes(lists)


class Clustering(NamedTuple):
    centroids: Centroids
    rows: Array  # the last round's sample
    lists: Array  # and the cluster that each of its rows helped to place


def kmeans(x: Array, usable: Array, count: int, rng: np.random.Generator) -> Clustering:
    """`count` centroids of the `usable` rows of float32 `x`, which are at least as many."""
    centre = x[sample_rows(usable, _LEAST_SAMPLE, rng)].mean(axis=0, dtype=np.float64).astype(np.float32)
    spokes = x[rng.choice(usable, count, replace=False)] - centre
    squared_residual = np.inf
    for number in progress.rounds("Clustering", len(_SCHEDULE)):
        rows = sample_rows(usable, max(_LEAST_SAMPLE, _SCHEDULE[number] * count), rng)
        lists = Centroids.rounded(centre, spokes, squared_residual).assign_rows(x, rows)
        totals, sizes = np.zeros(spokes.shape), np.bincount(lists, minlength=count)
        add_by_list(x, rows, lists, centre, totals)
        spokes[sizes > 0] = totals[sizes > 0] / sizes[sizes > 0, None]
        some = slice(None, None, len(rows) // 1024 + 1)
        squared_residual = float(
            np.median(np.square(x[rows[some]] - centre - spokes[lists[some]]).sum(axis=1))
        )
        if number < len(_SCHEDULE) - 2:
            # Nearly empty clusters move into crowded ones, to shorten the lists that most queries scan.
            small = np.flatnonzero(sizes < sizes.mean() / 4)
            crowding = np.square(sizes[lists], dtype=np.float64)
            donors = rng.choice(len(rows), len(small), p=crowding / crowding.sum())
            spokes[small] = 0.75 * spokes[lists[donors]] + 0.25 * (x[rows[donors]] - centre)
    return Clustering(Centroids.rounded(centre, spokes, squared_residual), rows, lists)
