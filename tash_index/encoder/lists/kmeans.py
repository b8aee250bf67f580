"""k-means on growing samples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...base import progress
from ...base.arrays import Array, sample_rows, squared_lengths, typical_rows
from ...base.parallel import map_chunks, map_rows
from ...kernels.clusters import add_by_list
from .centroids import Centroids, Routing

# Lloyd rounds as rows per centroid: early rounds only need to find the rough layout.
_SCHEDULE = (8, 16, 16, 16, 32, 32, 64, 128)
_NESTED_SCHEDULE = (16, 16, 32, 32, 64)  # inside one coarse cluster; `polish` follows
_POLISHING_SCHEDULE = (32, 64, 128)
_LEAST_SAMPLE = 10_000
_CHUNK = 960
_TRIAL_ROWS = 50_000
_CENTROIDS_PER_NEST = 128  # enough to fill the matrix product's tiles


class Clustering(NamedTuple):
    centroids: Centroids
    rows: Array  # the last round's sample
    lists: Array  # and the cluster that each of its rows helped to place
    squared_residual: float  # a typical one


def rows_wanted(count: int) -> int:
    """The most rows that clustering looks at in one round."""
    return max(_LEAST_SAMPLE, max(_SCHEDULE) * count)


def assign_rows(routing: Routing, x: Array, rows: Array) -> Array:
    """int32 (m,): the nearest list of each of these rows of `x`."""
    return map_rows(lambda some: routing.nearest(x[some])[0][:, 0], rows, _CHUNK)


def choose_centre(x: Array, usable: Array, spherical: bool, rng: np.random.Generator) -> Array:
    mean = typical_rows(x[sample_rows(usable, 4096, rng)]).mean(axis=0, dtype=np.float64).astype(np.float32)
    return np.zeros_like(mean) if spherical else mean


def _lloyd(
    x: Array,
    usable: Array,
    start: Clustering,
    samples: list[int],
    routing_of: Callable[[Centroids], Routing],
    rng: np.random.Generator,
) -> Clustering:
    """One round for each of the `samples`, a number of rows."""
    centroids, rows, lists, squared_residual = start
    centre = centroids.centre
    means = centroids.centred.copy()
    for number in progress.rounds("Clustering", len(samples)):
        rows = sample_rows(usable, samples[number], rng)
        lists = assign_rows(routing_of(centroids), x, rows)
        totals = np.zeros(means.shape)
        sizes = np.bincount(lists, minlength=len(means))
        add_by_list(x, rows, lists, centre, totals)
        means[sizes > 0] = totals[sizes > 0] / sizes[sizes > 0, None]
        some = slice(None, None, len(rows) // 1024 + 1)
        squared_residual = float(np.median(squared_lengths(x[rows[some]] - centre - means[lists[some]])))
        if number < len(samples) - 2:
            # Nearly empty clusters move into crowded ones, to shorten the lists that most queries scan.
            small = np.flatnonzero(sizes < sizes.mean() / 4)
            crowding = np.square(sizes[lists], dtype=np.float64)
            donors = rng.choice(len(rows), len(small), p=crowding / crowding.sum())
            means[small] = 0.75 * means[lists[donors]] + 0.25 * (x[rows[donors]] - centre)
        centroids = Centroids.rounded(
            centre, means, squared_residual, centroids.spherical, centroids.basis, centroids.fine
        )
    return Clustering(centroids, rows, lists, squared_residual)


def kmeans(
    x: Array, usable: Array, count: int, spherical: bool, rng: np.random.Generator, nested: bool = False
) -> Clustering:
    """`count` centroids of the `usable` rows of float32 (n, d) `x`, which are at least as many."""
    centre = choose_centre(x, usable, spherical, rng)
    seeds = Centroids.rounded(centre, x[rng.choice(usable, count, replace=False)] - centre, np.inf, spherical)
    if nested:
        samples = [share * count for share in _NESTED_SCHEDULE]
    else:
        samples = [max(_LEAST_SAMPLE, share * count) for share in _SCHEDULE]
    start = Clustering(seeds, usable[:0], usable[:0], np.inf)
    return _lloyd(x, usable, start, samples, lambda centroids: centroids.routing, rng)


def cluster_each(
    x: Array, parts: list[Array], counts: Array, centre: Array, spherical: bool, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Cluster each of the `parts`, rows of `x`, on its own into as many centroids as `counts` says.

    Returns all the centroids less `centre`, and the rows that placed them, with their lists.
    """
    generators = rng.spawn(len(parts))

    def cluster(at: slice) -> Clustering:
        return kmeans(x, parts[at.start], int(counts[at.start]), spherical, generators[at.start], nested=True)

    with progress.hidden():
        found = map_chunks(cluster, len(parts), 1)
    firsts = np.cumsum(counts) - counts
    return (
        np.concatenate([part.centroids.centre - centre + part.centroids.centred for part in found]),
        np.concatenate([part.rows for part in found]),
        np.concatenate(
            [part.lists + first for part, first in zip(found, firsts, strict=True)], dtype=np.int32
        ),
    )


def split_by_list(rows: Array, lists: Array) -> list[Array]:
    """The `rows` of each list that has any."""
    order = np.argsort(lists, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(lists[order])) + 1)


def nested_kmeans(
    x: Array, usable: Array, count: int, spherical: bool, rng: np.random.Generator
) -> Clustering:
    """About `count` centroids, found inside coarse clusters, at a small part of the cost of `kmeans`."""
    coarse = kmeans(x, usable, -(-count // _CENTROIDS_PER_NEST), spherical, rng).centroids
    sample = sample_rows(usable, max(_NESTED_SCHEDULE) * count, rng)
    parts = split_by_list(sample, assign_rows(coarse.routing, x, sample))
    counts = np.ceil([len(part) * count / len(sample) for part in parts]).astype(np.int64)
    means, rows, lists = cluster_each(x, parts, counts, coarse.centre, spherical, rng)
    some = slice(None, None, len(rows) // 1024 + 1)
    squared_residual = float(np.median(squared_lengths(x[rows[some]] - coarse.centre - means[lists[some]])))
    return Clustering(
        Centroids.rounded(coarse.centre, means, squared_residual, spherical), rows, lists, squared_residual
    )


def polish(
    x: Array,
    usable: Array,
    start: Clustering,
    routing_of: Callable[[Centroids], Routing],
    rng: np.random.Generator,
) -> Clustering:
    """Further rounds over all clusters, which smooth the borders that `nested_kmeans` leaves."""
    samples = [share * start.centroids.count for share in _POLISHING_SCHEDULE]
    return _lloyd(x, usable, start, samples, routing_of, rng)


def neighbours_lists(
    x: Array, clustering: Clustering, queries: Array, is_l2: bool, rng: np.random.Generator
) -> Array:
    """For each query, the lists of its best matches in a sample: about those of its ten best in `x`."""
    centroids, rows, lists, _ = clustering
    chosen = sample_rows(np.arange(len(rows)), _TRIAL_ROWS, rng)
    depth = min(max(round(10 * len(chosen) / len(x)), 2), len(chosen))
    factors = -2 * (queries - centroids.centre if is_l2 else queries)

    def scores(part: slice) -> Array:
        sample = x[rows[chosen[part]]] - centroids.centre
        return factors @ sample.T + (squared_lengths(sample) if is_l2 else 0)

    table = np.hstack(map_chunks(scores, len(chosen), 4 * _CHUNK))
    return lists[chosen[[np.argpartition(line, depth - 1)[:depth].copy() for line in table]]]
