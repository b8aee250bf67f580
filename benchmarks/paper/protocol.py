"""The paper's protocol: who is a neighbour, and how codes are scored against that."""

from collections.abc import Callable
from dataclasses import dataclass

import faiss
import numpy as np

from tash_index.base.arrays import Array

Encoder = Callable[[Array], Array]  # float32 rows to packed bits

_QUERIES = 1000
_RADIUS_SAMPLES = 100
_RADIUS_NEIGHBOUR = 50
_LEAST_ROWS = 200


@dataclass(frozen=True)
class Split:
    """Centred vectors in units of ε. `database` is also the training set."""

    queries: Array
    database: Array
    relevant: list[Array]  # for each query, the rows nearer than ε


def split(x: Array, seed: int = 0) -> Split:
    """1,000 random queries (a tenth of a small file). ε is the mean distance to the 50th neighbour."""
    if len(x) < _LEAST_ROWS:
        raise ValueError(f"the protocol needs at least {_LEAST_ROWS} vectors, not {len(x)}")
    x = x[np.random.default_rng(seed).permutation(len(x))].astype(np.float32, copy=False)
    x -= x.mean(axis=0, dtype=np.float64).astype(np.float32)
    queries, database = np.split(x, [min(_QUERIES, len(x) // 10)])
    squares = faiss.knn(database[:_RADIUS_SAMPLES], database, _RADIUS_NEIGHBOUR)[0][:, -1]
    radius = np.sqrt(np.maximum(squares, 0)).mean()
    if not radius:
        raise ValueError("ε is zero: the vectors are nearly all duplicates")
    x /= radius
    exact = faiss.IndexFlatL2(x.shape[1])
    exact.add(database)
    limits, _, rows = exact.range_search(queries, 1.0)
    if not len(rows):
        raise ValueError("no query has a neighbour within ε")
    return Split(queries, database, np.split(rows, limits[1:-1].astype(np.int64)))


@dataclass(frozen=True)
class Counts:
    """Rows within each Hamming radius of each query, (queries, nbits + 1): all, and the relevant ones."""

    retrieved: Array
    hits: Array

    def precision_recall(self) -> tuple[Array, Array]:
        """One curve, pooled over the queries and swept over the radius."""
        retrieved, hits = self.retrieved.sum(axis=0), self.hits.sum(axis=0)
        reached = retrieved > 0
        return hits[reached] / retrieved[reached], hits[reached] / hits[-1]

    def pooled_map(self) -> float:
        """The toolkit's "mAP": the area under the pooled curve. An empty radius has precision zero."""
        retrieved, hits = self.retrieved.sum(axis=0), self.hits.sum(axis=0)
        return float(np.trapezoid(hits / np.maximum(retrieved, 1), hits / hits[-1]))

    def query_map(self) -> float:
        """The usual mAP: each query's own average precision, with tied rows retrieved together."""
        answerable = self.hits[:, -1] > 0
        retrieved, hits = self.retrieved[answerable], self.hits[answerable]
        gains = np.diff(hits, axis=1, prepend=0) / hits[:, -1:]
        return float((gains * hits / np.maximum(retrieved, 1)).sum(axis=1).mean())

    def by_number_retrieved(self, numbers: Array) -> tuple[Array, Array]:
        """Pooled precision and recall of each query's first rows, with ties in random order."""
        curves = zip(self.retrieved, self.hits, strict=True)
        found = sum(np.interp(numbers, np.r_[0, rows], np.r_[0, hits]) for rows, hits in curves)
        return found / (numbers * len(self.hits)), found / self.hits[:, -1].sum()


def count(data: Split, encode: Encoder) -> Counts:
    queries, database = encode(data.queries), encode(data.database)
    radii, word = 8 * queries.shape[1] + 1, f"u{np.gcd(queries.shape[1], 8)}"
    columns = np.ascontiguousarray(database.view(word).T)
    retrieved, hits = [], []
    for code, relevant in zip(queries.view(word), data.relevant, strict=True):
        distances = np.bitwise_count(columns ^ code[:, None]).sum(axis=0, dtype=np.uint16)
        retrieved.append(np.bincount(distances, minlength=radii))
        hits.append(np.bincount(distances[relevant], minlength=radii))
    return Counts(np.cumsum(retrieved, axis=1), np.cumsum(hits, axis=1))
