"""The coarse quantizer: k-means centroids, held as int8 digits around a centre."""

from typing import NamedTuple, Self

import numpy as np

from ...base import checks, progress
from ...base.arrays import Array, sample_rows, squared_lengths, typical_rows
from ...base.parallel import map_chunks, map_rows
from ...kernels.route import Routes, add_by_list
from ...storage import Tree, array_field
from .int7 import Digits, follow, make_routes

# Lloyd rounds as rows per centroid: early rounds only need to find the rough layout.
_SCHEDULE = (8, 16, 16, 16, 32, 32, 64, 128)
_LEAST_SAMPLE = 10_000
_CHUNK = 960
_TRIAL_ROWS = 50_000
_TOLERATED_ROUNDING = 0.02  # of the squared residual


class Centroids:
    """Each centroid is the centre plus a spoke. A vector belongs to the nearest or, if `spherical`, to
    the one at the least angle; the centre is then zero."""

    def __init__(
        self, centre: Array, planes: tuple[Digits, ...], basis: Digits | None, spherical: bool, fine: bool
    ) -> None:
        """`fine` rounds every vector to two bytes per value, not only those that need it."""
        self.centre, self.planes, self.basis, self.spherical = centre, planes, basis, spherical
        self.spokes = np.sum([plane.floats(basis) for plane in planes], axis=0)
        self.count, self.fine = len(self.spokes), fine
        self.nearest = self.routes(None)

    @classmethod
    def rounded(
        cls,
        centre: Array,
        spokes: Array,
        squared_residual: float,
        basis: Digits | None,
        spherical: bool,
        fine: bool = False,
    ) -> Self:
        """Only clusters that are tiny beside their spacing need a second plane of digits."""
        coarse = Digits.rounded(spokes)
        rest = spokes - coarse.floats()
        enough = squared_lengths(rest).mean() <= _TOLERATED_ROUNDING * squared_residual
        return cls(
            centre,
            (coarse,) if enough else (coarse, Digits.rounded(rest)),
            basis,
            spherical,
            fine or not enough,
        )

    def routes(self, columns: Digits | None) -> Routes:
        squares = squared_lengths(self.spokes)
        offsets, sharpness = (
            (0 * squares, np.maximum(squares, 1e-30) ** -0.5) if self.spherical else (squares, 1.0)
        )
        routes = make_routes(self.centre, self.basis, self.planes, columns, offsets, sharpness)
        return routes._replace(spherical=self.spherical, fine=self.fine)

    def tree(self) -> Tree:
        planes = dict(zip(("coarse", "fine"), (plane._asdict() for plane in self.planes), strict=False))
        return {"centre": self.centre, "spokes": planes, "spherical": self.spherical, "fine": self.fine}

    @classmethod
    def restore(cls, tree: Tree, d: int, basis: Digits | None, count: int | None = None) -> Self:
        rank, spokes = d if basis is None else len(basis.gains), tree["spokes"]
        coarse = Digits.restore(spokes["coarse"], count, rank)
        count = checks.integer(len(coarse.gains), "nlist", 1, checks.MAX_NLIST)
        planes = (coarse, Digits.restore(spokes["fine"], count, rank)) if "fine" in spokes else (coarse,)
        centre = array_field(tree, "centre", np.float32, d)
        return cls(centre, planes, basis, bool(tree["spherical"]), bool(tree["fine"]))

    def assign(self, x: Array) -> Array:
        """The int32 number of each row's centroid, on the calling thread."""
        return follow(self.nearest, x, 1).probes[:, 0]

    def assign_rows(self, x: Array, rows: Array) -> Array:
        return map_rows(lambda some: self.assign(x[some]), rows, _CHUNK)

    def residuals(self, x: Array, lists: Array) -> Array:
        return x - self.centre - self.spokes[lists]


class Clustering(NamedTuple):
    centroids: Centroids
    rows: Array  # the last round's sample
    lists: Array  # and the cluster that each of its rows helped to place
    squared_residual: float  # a typical one


def neighbours_lists(
    x: Array, clustering: Clustering, queries: Array, is_l2: bool, rng: np.random.Generator
) -> Array:
    """For each query, the lists of its best matches in a sample: about those of its ten best in `x`."""
    centroids, rows, lists, _ = clustering
    chosen = sample_rows(np.arange(len(rows)), _TRIAL_ROWS, rng)
    depth = min(max(round(10 * len(chosen) / len(x)), 2), len(chosen))
    factors = -2 * (queries - centroids.centre * is_l2)

    def scores(part: slice) -> Array:
        sample = x[rows[chosen[part]]] - centroids.centre
        return factors @ sample.T + squared_lengths(sample) * is_l2

    table = np.hstack(map_chunks(scores, len(chosen), 4 * _CHUNK))
    return lists[chosen[[np.argpartition(line, depth - 1)[:depth].copy() for line in table]]]


def rows_wanted(count: int) -> int:
    """The most rows that `kmeans` looks at in one round."""
    return max(_LEAST_SAMPLE, max(_SCHEDULE) * count)


def kmeans(x: Array, usable: Array, count: int, spherical: bool, rng: np.random.Generator) -> Clustering:
    """`count` centroids of the `usable` rows of float32 `x`, which are at least as many."""
    mean = typical_rows(x[sample_rows(usable, 4096, rng)]).mean(axis=0, dtype=np.float64).astype(np.float32)
    centre = np.zeros_like(mean) if spherical else mean
    spokes = x[rng.choice(usable, count, replace=False)] - centre
    squared_residual = np.inf
    for number in progress.rounds("Clustering", len(_SCHEDULE)):
        rows = sample_rows(usable, max(_LEAST_SAMPLE, _SCHEDULE[number] * count), rng)
        lists = Centroids.rounded(centre, spokes, squared_residual, None, spherical).assign_rows(x, rows)
        totals, sizes = np.zeros(spokes.shape), np.bincount(lists, minlength=count)
        add_by_list(x, rows, lists, centre, totals)
        spokes[sizes > 0] = totals[sizes > 0] / sizes[sizes > 0, None]
        some = slice(None, None, len(rows) // 1024 + 1)
        squared_residual = float(np.median(squared_lengths(x[rows[some]] - centre - spokes[lists[some]])))
        if number < len(_SCHEDULE) - 2:
            # Nearly empty clusters move into crowded ones, to shorten the lists that most queries scan.
            small = np.flatnonzero(sizes < sizes.mean() / 4)
            crowding = np.square(sizes[lists], dtype=np.float64)
            donors = rng.choice(len(rows), len(small), p=crowding / crowding.sum())
            spokes[small] = 0.75 * spokes[lists[donors]] + 0.25 * (x[rows[donors]] - centre)
    return Clustering(
        Centroids.rounded(centre, spokes, squared_residual, None, spherical), rows, lists, squared_residual
    )
