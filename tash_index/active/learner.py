"""`ActiveLearner`: asks about the pairs that teach an index most."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array
from ..base.parallel import serial_blas
from ..collection.collection import Collection, Source
from ..encoder.pairs.linear_map import Basis
from ..index import TASHIndex, access
from ..operations.refinement import RefineReport
from ..operations.refinement.items import basis_of
from ..operations.refinement.models import with_answers
from .strategies import Candidates, Criteria, Strategy
from .view import View

_FIRST_ROUND, _ROUND = 50, 200  # early answers change most what is worth asking
_MOST_PROPOSED = 10_000


class ActiveLearner:
    """Proposes pairs of ids to label, and refines the index from the answers.

    Answers and abstentions live in the index and its file, so a new learner goes on where another stopped.
    An index without a rerank store needs its `vectors`, in the order of `index.ids`. `strategy` chooses
    among candidates, which set items against the groups found so far or, without `groups`, are searches'
    results and random pairs. `index` is a `TASHIndex`, or one of `tash_index.faiss`'s indexes.
    """

    def __init__(
        self,
        index: Any,
        *,
        vectors: Any = None,
        strategy: Strategy | None = None,
        groups: bool = True,
        seed: int = 0,
    ) -> None:
        self.index = index
        self._core: TASHIndex = getattr(index, "tash_index", index)
        if not isinstance(self._core, TASHIndex):
            raise TypeError(f"ActiveLearner takes a TASHIndex, not a {type(index).__name__}")
        if strategy is not None and not callable(strategy):
            raise TypeError(f"strategy must be a function of (candidates, count), not {strategy!r}")
        self.strategy = strategy or Criteria()
        self._use_groups = groups
        self._seed = checks.integer(seed, "seed", 0)
        self._proposed = np.empty((0, 2), np.int64)
        self._basis: Basis | None = None
        self._items_at_basis = 0
        if vectors is not None:
            vectors = checks.vectors(vectors, index.d, "vectors")
            if index is not self._core:
                vectors = index.transformed(vectors)
        self._vectors = vectors
        with access.writing(self._core) as collection:
            self._ids = None if vectors is None else self._core.ids
            self._source(collection)

    @property
    def labels(self) -> tuple[Array, Array]:
        """The index's labelled pairs, int64 (m, 2), and whether each is similar."""
        with access.reading(self._core) as collection:
            return collection.supervision.labels()[:2]

    def propose(self, count: int = _ROUND) -> Array:
        """int64 (count, 2) ids that were never labelled, skipped or proposed; fewer if no more are left."""
        count = checks.integer(count, "count", 0, _MOST_PROPOSED)
        with access.writing(self._core) as collection, serial_blas():
            source = self._source(collection)
            asked = np.concatenate([collection.supervision.pairs, self._proposed])
            start = len(asked)
            if count and collection.ntotal > 1:
                view = self._view(collection, source, np.random.default_rng([self._seed, start]))
                while wanted := min(_ROUND, start + count - len(asked)):
                    candidates = view.candidates(asked, wanted)
                    if not len(candidates.pairs):
                        break
                    asked = np.concatenate([asked, self._choose(candidates, wanted)])
            self._proposed = np.concatenate([self._proposed, asked[start:]])
        return asked[start:].copy()

    def record(self, pairs: Any, similar: Any) -> int:
        """Store answers in the index without re-encoding it. They guide proposals at once.

        Returns how many were left out, because an item is no longer in the index.
        """
        with access.writing(self._core) as collection:
            taught, missing = with_answers(collection, pairs, similar)
            collection.supervision = taught.supervision
        return missing

    def skip(self, pairs: Any) -> None:
        """Store in the index that these pairs must not be asked again."""
        self.record(pairs, [None] * len(pairs))

    def teach(self, pairs: Any = (), similar: Any = ()) -> RefineReport:
        """Refine the index from these answers and all earlier ones. An answer of None is an abstention."""
        self._check_items()
        return self._core.refine(pairs, similar, vectors=self._vectors)

    def run(self, oracle: Callable[[Array], Any], budget: int, *, batch: int = _ROUND) -> RefineReport:
        """Ask `oracle(pairs)` about `budget` pairs, at most `batch` at a time, then refine once.

        If the oracle raises, the index is still refined from the earlier answers.
        """
        budget = checks.integer(budget, "budget", 0)
        batch = checks.integer(batch, "batch", 1, _MOST_PROPOSED)
        missing = 0
        if not callable(oracle):
            raise TypeError(f"oracle must be a function from pairs to answers, not {oracle!r}")
        try:
            with progress.shown(bool(self._core.verbose)), progress.bar("Asking", budget) as advance:
                while budget:
                    with access.reading(self._core) as collection:
                        known = len(collection.supervision.pairs)
                    pairs = self.propose(min(budget, batch, max(_FIRST_ROUND, known // 2)))
                    if not len(pairs):
                        break
                    missing += self.record(pairs, oracle(pairs.copy()))
                    budget -= len(pairs)
                    advance(len(pairs))
        finally:
            report = self.teach()
        return replace(report, missing=missing)

    def _check_items(self) -> None:
        if self._ids is not None and not np.array_equal(self._ids, self._core.ids):
            raise ValueError("the index's items have changed: make a new ActiveLearner with their vectors")

    def _source(self, collection: Collection) -> Source:
        self._check_items()
        return collection.originals("ActiveLearner", self._vectors)

    def _view(self, collection: Collection, source: Source, rng: np.random.Generator) -> View:
        if self._basis is None or collection.ntotal > 2 * self._items_at_basis:
            self._basis = basis_of(collection, source)
            self._items_at_basis = collection.ntotal
        return View(collection, source, self._basis, self._use_groups, rng)

    def _choose(self, candidates: Candidates, wanted: int) -> Array:
        pool = candidates.pairs.copy()
        count = min(wanted, len(pool))
        chosen = checks.ids(self.strategy(candidates, count), "a strategy's choices")
        if chosen.shape != (count,) or len(np.intersect1d(chosen, np.arange(len(pool)))) != count:
            raise ValueError(f"the strategy must return {count} distinct positions among the candidates")
        return pool[chosen]
