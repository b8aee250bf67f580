"""What the rerank store's rounding costs in recall, and moving to a finer store."""

from dataclasses import replace

import numpy as np

from ..base.arrays import Array, sample_rows
from ..base.metrics import Metric
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, Collection, Source
from ..encoder.space import Space
from ..search.parameters import SearchParameters
from ..search.pipeline import Search
from ..stores.exhaustive import ExhaustiveSearcher
from ..stores.rerank import VALUE_TYPES, RerankStore, choose_centre
from .exact import exact_neighbours, exact_scores

_K, _CANDIDATES = 10, 24  # rounding is judged by how it reorders a query's nearest rows
_QUICK_QUERIES, _SURE_QUERIES = 32, 500  # the second look measures the loss to about 0.002
MOST_LOSS = 0.015  # so that a higher target, set later, is still nearly met
_NOISE_ROWS = 1021


def permitted_loss(target_recall: float) -> float:
    """Half of the misses allowed."""
    return min((1 - target_recall) / 2, MOST_LOSS)


def finer_kind(kind: str) -> str | None:
    kinds = list(VALUE_TYPES)
    return None if kind == kinds[-1] else kinds[kinds.index(kind) + 1]


def truth_source(collection: Collection) -> Source:
    """The stored vectors, each moved at random within its rounding, as the originals were.

    Judged against themselves, rounded vectors would seem to lose nothing. Equal rows are moved alike.
    """
    vectors = collection.vectors
    assert vectors is not None
    rng = np.random.default_rng(0)
    noise = rng.random(
        (min(_NOISE_ROWS, (1 << 22) // collection.layout.d), collection.layout.d), np.float32
    ) - np.float32(0.5)
    mixer = rng.integers(1 << 20, size=vectors.row_bytes, dtype=np.uint32)

    def source(rows: Array) -> Array:
        stored = vectors.codes(rows)
        x = vectors.decode(stored)
        if (steps := vectors.rounding_steps(stored)).any():
            x += noise[np.einsum("ij,j->i", stored, mixer) % len(noise)] * steps[:, None]
        return x

    return lambda rows: map_rows(source, rows, CHUNK)


class Originals:
    """The vectors that were given for some rows, before the rerank store rounded them."""

    def __init__(self, parts: list[tuple[Array, Array]]) -> None:
        """Each part is int64 (n,) rows and their float32 (n, d) vectors."""
        rows, self._x = (
            parts[0] if len(parts) == 1 else (np.concatenate(field) for field in zip(*parts, strict=True))
        )
        self._order = np.argsort(rows, kind="stable")
        self.rows = rows[self._order]

    def source(self, collection: Collection, otherwise: Source) -> Source:
        """Gives an original only where it rounds to what is stored, since rows may have been renumbered."""
        vectors = collection.vectors
        assert vectors is not None

        def source(rows: Array) -> Array:
            places = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
            x = self._x[self._order[places]]
            known = self.rows[places] == rows
            known[known] = (vectors.encode(x[known]) == vectors.codes(rows[known])).all(axis=1)
            if not known.all():
                x[~known] = otherwise(rows[~known])
            return x

        return lambda rows: map_rows(source, rows, CHUNK)


def loss_above(limit: float, collection: Collection, originals: Originals) -> float:
    """The recall that rounding costs around the originals, if that is more than `limit`; else 0."""
    rows = originals.rows[originals.rows < collection.ids.rows]
    rows = rows[collection.ids.are_live(rows)]
    if not len(rows) or collection.ntotal <= _CANDIDATES:
        return 0.0
    source = originals.source(collection, collection.reconstruct)
    search = Search(
        collection, SearchParameters(target_recall=0.8 if collection.layout.nlist else None)
    ).for_items()
    rng = np.random.default_rng(0)
    space = collection.space
    loss = 0.0
    for count, share in ((_QUICK_QUERIES, 0.5), (_SURE_QUERIES, 1.0)):
        own = sample_rows(rows, count, rng)
        missed = 0
        for some in np.array_split(own, -(-len(own) // _QUICK_QUERIES)):
            queries = source(some)
            found = search.nearest(queries, _CANDIDATES + 1)[1]
            # Each query's own row is moved to the end, and dropped.
            found = np.take_along_axis(found, np.argsort(found == some[:, None], axis=1, kind="stable"), 1)[
                :, :-1
            ]
            vectors = space.apply(source(found.ravel())).reshape(*found.shape, -1)
            scores = exact_scores(space.apply(queries), vectors, space.metric)
            kth = np.partition(scores, _K - 1, axis=1)[:, _K - 1 : _K]
            missed += int(np.count_nonzero(scores[:, :_K] > kth))
        loss = missed / (_K * len(own))
        if loss <= share * limit:
            return 0.0
    return loss


def with_finer_rerank(collection: Collection, originals: Originals) -> Collection:
    """Rows whose originals are not known keep the rounding that they have."""
    old = collection.vectors
    assert old is not None
    kind = finer_kind(old.kind) or old.kind
    source = originals.source(collection, collection.reconstruct)
    rows = np.arange(collection.ids.rows)
    sample = source(sample_rows(collection.ids.live_rows(), 4096, np.random.default_rng(0)))
    vectors = RerankStore(kind, collection.space, choose_centre(kind, sample))
    vectors.append(map_rows(lambda some: vectors.encode(source(some)), rows, CHUNK))
    return replace(collection, vectors=vectors, calibration=collection.calibration.outdated())


def choose_rerank(sample: Array, metric: Metric, target_recall: float, k: int = _K) -> str:
    """The smallest rerank store whose rounding loses no more than is permitted on this (n, d) sample."""
    space = Space(metric, sample.shape[1])
    sample = sample_rows(sample, 20_000, np.random.default_rng(0))
    queries, base = np.split(sample, [min(300, len(sample) // 2)])
    *rounded, exact = VALUE_TYPES
    if not len(queries):
        return exact
    k = min(k, len(base))
    truth = exact_neighbours(space.apply(queries), [space.apply(base)], k, metric)
    for kind in rounded:
        store = RerankStore(kind, space, choose_centre(kind, base))
        store.append(store.encode(base))
        found = ExhaustiveSearcher(store).best(space.apply(queries), truth.rows[:, : len(base)], k)[1]
        if 1 - truth.recalls(found, k).mean() <= permitted_loss(target_recall):
            return kind
    return exact
