"""Lists for inner product over vectors of varied length.

The best matches are mostly long vectors, so lists should not mix long and short ones. Rows are clustered
by direction and by the logarithm of their length; a query then ranks the lists by its product with each
list's mean, plus a *bonus* of how much a member may add to that.
"""

from typing import NamedTuple, Self

import numpy as np

from ...base import checks
from ...base.arrays import Array, sample_rows, squared_lengths, typical_rows
from ...base.parallel import map_chunks, map_rows
from ...kernels.clusters import add_by_list
from ...kernels.norms import log_polar
from ...storage import Tree, array_field
from .centroids import Centroids
from .kmeans import Clustering, kmeans, neighbours_lists, rows_wanted

_LENGTH_COLUMNS = 16  # one would dwarf the others when they are rounded to bytes
_OPTIMISMS = (0.0, 0.025, 0.05, 0.075, 0.1, 0.14, 0.2, 0.3, 0.45, 0.7, 1.0)
_TRIAL_QUERIES = 300
_CHUNK = 8192


def _log_polar(x: Array, least_length: float) -> Array:
    out = np.empty((len(x), x.shape[1] + _LENGTH_COLUMNS), np.float32)
    log_polar(x, least_length, out)
    return out


class Shells(NamedTuple):
    sorter: Centroids  # of the rows' log-polar forms: decides a row's list
    least_length: float  # shorter rows count as this long
    bonuses: Array  # float32 (lists,), for a query of unit length

    def assign(self, x: Array) -> Array:
        """int32 (n, 1): the list of each row of float32 (n, d) `x`."""
        return self.sorter.routing.nearest(_log_polar(x, self.least_length))[0]

    def tree(self) -> Tree:
        return {"sorter": self.sorter.tree(), "least_length": self.least_length, "promises": self.bonuses}

    @classmethod
    def restore(cls, tree: Tree, d: int, count: int) -> Self:
        return cls(
            Centroids.restore(tree["sorter"], d + _LENGTH_COLUMNS, None, count),
            checks.real(tree["least_length"], "least_length", 1e-18, 1e18),
            array_field(tree, "promises", np.float32, count),
        )


def cluster_in_shells(
    x: Array, usable: Array, count: int, rng: np.random.Generator
) -> tuple[Clustering, Shells]:
    usable = sample_rows(usable, rows_wanted(count), rng)
    some = x[sample_rows(usable, 4096, rng)]
    lengths = np.sqrt(squared_lengths(some))
    least_length = max(float(np.quantile(lengths[lengths > 0], 0.02)), 1e-18) if lengths.any() else 1.0

    sorter, places, lists, _ = kmeans(
        map_rows(lambda rows: _log_polar(x[rows], least_length), usable, _CHUNK),
        np.arange(len(usable)),
        count,
        False,
        rng,
    )
    rows, centre = usable[places], typical_rows(some).mean(axis=0, dtype=np.float64).astype(np.float32)
    totals, sizes = np.zeros((count, x.shape[1])), np.bincount(lists, minlength=count)
    add_by_list(x, rows, lists, centre, totals)
    centred = (totals / np.maximum(sizes, 1)[:, None]).astype(np.float32)
    parts = map_chunks(
        lambda at: squared_lengths(x[rows[at]] - centre - centred[lists[at]]), len(rows), _CHUNK
    )
    squares = np.concatenate(parts)
    typical = float(np.median(squares))
    clustering = Clustering(Centroids.rounded(centre, centred, typical, False), rows, lists, typical)
    spreads = np.sqrt(np.bincount(lists, squares, count) / np.maximum(sizes, 1)).astype(np.float32)
    return clustering, Shells(sorter, least_length, _best_optimism(x, clustering, spreads, rng) * spreads)


def favouring_long(clustering: Clustering, count: int, nbits: int, rng: np.random.Generator) -> Array:
    """Places in the clustering's rows, drawn by squared length: long rows are the ones that queries find."""
    centroids, _, lists, _ = clustering
    odds = squared_lengths(centroids.centre + centroids.centred).astype(np.float64)[lists] + 1e-60
    odds = np.minimum(odds, np.sort(odds)[-min(2 * nbits, len(odds))])  # or a few would be memorised
    return np.sort(rng.choice(len(odds), count, p=odds / odds.sum()))


def _best_optimism(x: Array, clustering: Clustering, spreads: Array, rng: np.random.Generator) -> np.float32:
    """The share of each list's spread with which sample queries reach their best matches soonest."""
    centroids, _, lists, _ = clustering
    sizes = np.bincount(lists, minlength=centroids.count)
    queries = sample_rows(x, _TRIAL_QUERIES, rng)
    wanted = neighbours_lists(x, clustering, queries, False, rng)
    products, reaches = queries @ centroids.centred.T, np.sqrt(squared_lengths(queries))[:, None] * spreads

    def rows_scanned(optimism: float) -> float:
        order = np.argsort(-products - optimism * reaches, axis=1)
        scanned = np.empty(order.shape)
        np.put_along_axis(scanned, order, sizes[order].cumsum(axis=1), axis=1)
        return float(np.take_along_axis(scanned, wanted, axis=1).mean())

    return np.float32(min(_OPTIMISMS, key=rows_scanned))
