"""The answers that an index has been given about pairs of items, and what undoing a refinement needs."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..encoder.pairs.linear_map import LinearMap
from ..encoder.space import as_tree
from ..storage import Tree, array_field

UNDO_DEPTH = 5
_YES, _NO, _SKIPPED = 1, 0, -1


class Model(NamedTuple):
    """A model that a refinement replaced."""

    map: LinearMap | None
    store: Tree  # an empty store's `model` and `content`; nothing if the index was untrained
    trained_rows: int
    successor_rows: int  # `trained_rows` of the model that replaced it; any other value shows a retraining


class Checkpoint(NamedTuple):
    """The state before one refinement."""

    offered: int
    learned: int
    model: Model | None  # None if the guard kept it


@dataclass(frozen=True, eq=False)
class Supervision:
    """A log of answers in numbered batches. A later label for a pair overrides an earlier one."""

    pairs: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))  # ids
    answers: Array = field(default_factory=lambda: np.empty(0, np.int8))  # 1 alike, 0 not, -1 skipped
    batches: Array = field(default_factory=lambda: np.empty(0, np.int64))  # from 1
    offered: int = 0  # the last batch that a refinement has considered
    learned: int = 0  # the last batch that `map` was fitted to
    map: LinearMap | None = None
    history: tuple[Checkpoint, ...] = ()

    @property
    def last_batch(self) -> int:
        return max(self.offered, int(self.batches.max(initial=0)))

    def labels(self) -> tuple[Array, Array, Array]:
        """Each labelled pair once, with its latest answer (bool) and that answer's batch."""
        given = np.flatnonzero(self.answers != _SKIPPED)[::-1]
        latest = np.sort(given[np.unique(pair_keys(self.pairs[given]), return_index=True)[1]])
        return self.pairs[latest], self.answers[latest] == _YES, self.batches[latest]

    def _only(self, kept: Array) -> Self:
        return replace(self, pairs=self.pairs[kept], answers=self.answers[kept], batches=self.batches[kept])

    def answered(self, pairs: Array, answers: Array) -> Self:
        """With a new batch from `checked_answers`."""
        return replace(
            self,
            pairs=np.concatenate([self.pairs, pairs]),
            answers=np.concatenate([self.answers, answers]),
            batches=np.concatenate([self.batches, np.full(len(pairs), self.last_batch + 1)]),
        )

    def without(self, ids: Array) -> Self:
        """What is left once these ids are removed from the index."""
        return self._only(np.isin(self.pairs, ids).sum(axis=1) == 0) if len(self.pairs) else self

    def merged(self, other: Self, add_id: int) -> Self:
        """With the labels of an index that is merged into this one, whose ids grow by `add_id`."""
        return self.answered(other.pairs + add_id, other.answers)

    def refined(self, new_map: LinearMap | None = None, replaced: Model | None = None) -> Self:
        """After a refinement, which adopted `new_map` if there is one."""
        history = (*self.history, Checkpoint(self.offered, self.learned, replaced))
        if len(history) > UNDO_DEPTH:  # the oldest two become one, so the way back to the start stays open
            history = (history[0]._replace(model=history[0].model or history[1].model), *history[2:])
        result = replace(self, offered=self.last_batch, history=history)
        return result if new_map is None else replace(result, learned=self.last_batch, map=new_map)

    def undone(self) -> Self:
        """As before the latest refinement. Abstentions, and answers given since, stay."""
        offered, learned, model = self.history[-1]
        kept = (self.batches <= offered) | (self.batches > self.offered) | (self.answers == _SKIPPED)
        earlier = self.map if model is None else model.map
        return replace(
            self._only(kept), offered=offered, learned=learned, map=earlier, history=self.history[:-1]
        )

    def tree(self) -> Tree:
        return as_tree(vars(self) | {"history": {str(n): step for n, step in enumerate(self.history)}})

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        pairs = array_field(tree, "pairs", np.int64, None, 2)
        answers = array_field(tree, "answers", np.int8, len(pairs))
        batches = array_field(tree, "batches", np.int64, len(pairs))
        if (np.abs(answers.astype(int)) > 1).any() or (batches < 1).any() or np.equal(*pairs.T).any():
            raise ValueError("the labels hold an impossible pair, answer or batch")

        def counts(branch: Tree, *names: str) -> Any:
            return [checks.integer(branch[name], name, 0) for name in names]

        def restore_map(branch: Tree) -> LinearMap | None:
            return None if branch["map"] is None else LinearMap.restore(branch["map"], d)

        def checkpoint(branch: Tree) -> Checkpoint:
            if (model := branch["model"]) is not None:  # the store checks its own part when it is used
                rows = counts(model, "trained_rows", "successor_rows")
                model = Model(restore_map(model), dict(model["store"]), *rows)
            return Checkpoint._make([*counts(branch, "offered", "learned"), model])

        history = tuple(checkpoint(tree["history"][str(n)]) for n in range(len(tree["history"])))
        offered, learned = counts(tree, "offered", "learned")
        return cls(pairs, answers, batches, offered, learned, restore_map(tree), history)


def pair_keys(pairs: Array) -> Array:
    """One sortable value per pair of int64 ids, the same for either order."""
    return np.ascontiguousarray(np.sort(pairs, axis=1)).view("V16").ravel()


def checked_answers(pairs: Any, similar: Any) -> tuple[Array, Array]:
    """int64 (m, 2) ids and int8 (m,) answers. None, NaN or a masked value means that a pair was skipped."""
    pairs = checks.ids(pairs, "pairs")
    pairs = pairs.reshape(0, 2) if pairs.shape == (0,) else pairs
    if pairs.shape[1:] != (2,):
        raise ValueError(f"pairs must have shape (m, 2), not {pairs.shape}")
    given = np.ma.asarray(similar)
    if given.shape != (len(pairs),):
        raise ValueError(
            f"similar must have one answer for each of the {len(pairs)} pairs, not {given.shape}"
        )
    meanings, values = {True: _YES, False: _NO, None: _SKIPPED}, given.tolist()
    try:
        answers = np.array([meanings[value if value == value else None] for value in values], np.int8)
    except KeyError as error:
        raise ValueError(f"an answer must be True or 1, False or 0, or None to skip, not {error}") from None
    if (same := pairs[:, 0] == pairs[:, 1]).any():
        raise ValueError(f"pair {same.argmax()} compares id {pairs[same.argmax(), 0]} with itself")
    alike = pairs[answers == _YES]
    if (both := np.isin(pair_keys(alike), pair_keys(pairs[answers == _NO]))).any():
        raise ValueError(f"the pair {alike[both.argmax()].tolist()} is labelled both similar and not similar")
    return pairs, answers
