"""`ActiveLearner`: asks about the pairs that teach an index most."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks, progress
from ..arrays import Array, sample_rows
from ..collection import Collection, Source
from ..encoder.pair_map import PairModel, Pairs, Weights
from ..ids import IdTable
from ..index import TASHIndex
from ..parallel import serial_blas
from ..refinement import RefineReport, describe, known_answers, pair_model
from ..supervision import pair_keys
from .strategies import Candidates, Criteria, Strategy

_POOL = 2000  # candidates for each `_ROUND` of questions
_FIRST_ROUND, _ROUND = 50, 200
_MOST_COMPARED = 4000  # labelled pairs that a strategy sees
_MOST_PROPOSED = 100_000


class ActiveLearner:
    """Proposes pairs of ids to label, and refines the index from the answers.

    Answers and abstentions live in the index and its file, so a new learner goes on where another stopped.
    An index without a rerank store needs its `vectors`, in the order of `index.ids`.
    """

    def __init__(
        self, index: TASHIndex, *, vectors: Any = None, strategy: Strategy | None = None, seed: int = 0
    ) -> None:
        if not isinstance(index, TASHIndex):
            raise TypeError(f"ActiveLearner takes a TASHIndex, not a {type(index).__name__}")
        if strategy is not None and not callable(strategy):
            raise TypeError(f"strategy must be a function of (candidates, count), not {strategy!r}")
        self.index, self.strategy = index, strategy or Criteria()
        self._seed, self._proposed = checks.integer(seed, "seed", 0), np.empty((0, 2), np.int64)
        self._vectors = None if vectors is None else checks.vectors(vectors, index.d, "vectors")
        self._model: PairModel | None = None
        self._weights: Weights | None = None
        self._modelled_items = 0
        with index._writing() as collection:
            self._ids = None if vectors is None else index.ids
            self._source(collection)

    @property
    def labels(self) -> tuple[Array, Array]:
        """The index's labelled pairs, int64 (m, 2), and whether each is similar."""
        return self.index._collection.supervision.labels()[:2]

    def propose(self, count: int = _ROUND) -> Array:
        """int64 (count, 2) ids that were never labelled, skipped or proposed; fewer if no more are left."""
        count = checks.integer(count, "count", 0, _MOST_PROPOSED)
        with self.index._writing() as collection, serial_blas():
            source, table = self._source(collection), collection.ids
            if not count or collection.ntotal < 2:
                return np.empty((0, 2), np.int64)
            model, weights, labelled = self._fit(collection, source)
            asked = np.concatenate([collection.supervision.pairs, self._proposed])
            rng, start = np.random.default_rng([self._seed, len(asked)]), len(asked)
            while (wanted := min(_ROUND, start + count - len(asked))) and len(
                pool := _pool(table, asked, rng)
            ):
                described = describe(model, table, source, pool)
                embeddings = _embeddings(described, weights)
                labelled = sample_rows(labelled.swapaxes(0, 1), _MOST_COMPARED, rng).swapaxes(0, 1)
                candidates = Candidates(
                    pool, model.probability(described, weights), embeddings, labelled, rng
                )
                chosen = self._choose(candidates, min(wanted, len(pool)))
                asked = np.concatenate([asked, pool[chosen]])
                labelled = np.concatenate([labelled, embeddings[:, chosen]], axis=1)
            self._proposed = np.concatenate([self._proposed, asked[start:]])
        return asked[start:].copy()

    def record(self, pairs: Any, similar: Any) -> None:
        """Store answers in the index without re-encoding it. They guide proposals at once."""
        with self.index._writing() as collection:
            collection.supervision = collection.supervision.answered(
                *known_answers(collection.ids, pairs, similar)
            )

    def skip(self, pairs: Any) -> None:
        """Store in the index that these pairs must not be asked again."""
        self.record(pairs, [None] * len(pairs))

    def teach(self, pairs: Any = (), similar: Any = ()) -> RefineReport:
        """Refine the index from these answers and all earlier ones. An answer of None is an abstention."""
        self._check_items()
        return self.index.refine(pairs, similar, vectors=self._vectors)

    def run(self, oracle: Callable[[Array], Any], budget: int, *, batch: int = _ROUND) -> RefineReport:
        """Ask `oracle(pairs)` about `budget` pairs, at most `batch` at a time, then refine once.

        If the oracle raises, the index is still refined from the earlier answers.
        """
        budget, batch = checks.integer(budget, "budget", 0), checks.integer(batch, "batch", 1, _MOST_PROPOSED)
        if not callable(oracle):
            raise TypeError(f"oracle must be a function from pairs to answers, not {oracle!r}")
        try:
            with progress.shown(bool(self.index.verbose)), progress.bar("Asking", budget) as advance:
                while budget:
                    known = len(self.index._collection.supervision.pairs)
                    pairs = self.propose(min(budget, batch, max(_FIRST_ROUND, known)))
                    if not len(pairs):
                        break
                    self.record(pairs, oracle(pairs.copy()))
                    budget -= len(pairs)
                    advance(len(pairs))
        finally:
            report = self.teach()
        return report

    def _check_items(self) -> None:
        if self._ids is not None and not np.array_equal(self._ids, self.index.ids):
            raise ValueError("the index's items have changed: make a new ActiveLearner with their vectors")

    def _source(self, collection: Collection) -> Source:
        self._check_items()
        return collection.originals("ActiveLearner", self._vectors)

    def _fit(self, collection: Collection, source: Source) -> tuple[PairModel, Weights, Array]:
        """A model of all answers so far, with no guard: it only chooses questions."""
        if self._model is None or collection.ntotal > 2 * self._modelled_items:
            self._model, self._weights = pair_model(collection, source), None
            self._modelled_items = collection.ntotal
        pairs, similar, _ = collection.supervision.labels()
        described = describe(self._model, collection.ids, source, pairs)
        self._weights = self._model.fit(described, similar, self._weights)
        return self._model, self._weights, _embeddings(described, self._weights)

    def _choose(self, candidates: Candidates, count: int) -> Array:
        chosen = checks.ids(self.strategy(candidates, count), "a strategy's choices")
        if chosen.shape != (count,) or len(np.intersect1d(chosen, np.arange(len(candidates.pairs)))) != count:
            raise ValueError(f"the strategy must return {count} distinct positions among the candidates")
        return chosen


def _embeddings(pairs: Pairs, weights: Weights) -> Array:
    mapped = pairs.heads @ weights.head
    return mapped / np.maximum(np.linalg.norm(mapped, axis=2, keepdims=True), 1e-12)


def _pool(table: IdTable, asked: Array, rng: np.random.Generator) -> Array:
    """Up to `_POOL` random pairs of different ids, none of them in `asked`."""
    ids = table.ids_of(table.live_rows())
    pairs = _unasked(rng.choice(ids, (2 * _POOL, 2)), asked)
    if len(pairs) < _POOL:  # few pairs are left, or few distinct ids: draw without replacement
        ids = np.unique(ids)
        total = len(ids) * (len(ids) - 1) // 2
        laps, first = np.divmod(rng.choice(total, min(total, len(asked) + _POOL), replace=False), len(ids))
        pairs = _unasked(ids[np.stack([first, (first + laps + 1) % len(ids)], axis=1)], asked)
    return pairs[:_POOL]


def _unasked(pairs: Array, asked: Array) -> Array:
    first = np.unique(pair_keys(np.concatenate([asked, pairs])), return_index=True)[1] - len(asked)
    pairs = pairs[np.sort(first[first >= 0])]
    return pairs[pairs[:, 0] != pairs[:, 1]]
