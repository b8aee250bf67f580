"""Logs of answers: about pairs of items, or about a query and an item."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..storage import Tree, array_field

YES, NO, SKIPPED = 1, 0, -1


@dataclass(frozen=True, eq=False)
class AnswerLog:
    """Answers in numbered batches. A later label for a pair overrides an earlier one."""

    pairs: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))
    answers: Array = field(default_factory=lambda: np.empty(0, np.int8))
    batches: Array = field(default_factory=lambda: np.empty(0, np.int64))  # from 1
    offered: int = 0  # the last batch that a refinement has considered
    learned: int = 0  # the last batch that the index's map was fitted to

    @property
    def last_batch(self) -> int:
        return max(self.offered, int(self.batches.max(initial=0)))

    def _keys(self, pairs: Array) -> Array:
        return pair_keys(pairs)

    def labels(self) -> tuple[Array, Array, Array]:
        """Each labelled pair once, with its latest answer (bool) and that answer's batch.

        Within a batch a yes wins: a result that was clicked once was not clicked every time.
        """
        latest_first = np.lexsort((self.answers, self.batches))[::-1]
        given = latest_first[self.answers[latest_first] != SKIPPED]
        latest = np.sort(given[np.unique(self._keys(self.pairs[given]), return_index=True)[1]])
        return self.pairs[latest], self.answers[latest] == YES, self.batches[latest]

    def only(self, kept: Array) -> Self:
        return replace(self, pairs=self.pairs[kept], answers=self.answers[kept], batches=self.batches[kept])

    def answered(self, pairs: Array, answers: Array) -> Self:
        """With a new batch from `checked_answers`."""
        return replace(
            self,
            pairs=np.concatenate([self.pairs, pairs]),
            answers=np.concatenate([self.answers, answers]),
            batches=np.concatenate([self.batches, np.full(len(pairs), self.last_batch + 1)]),
        )

    def considered(self, is_learned: bool) -> Self:
        """After a refinement from these answers."""
        return replace(self, offered=self.last_batch, learned=self.last_batch if is_learned else self.learned)

    def rolled_back(self, offered: int, learned: int) -> Self:
        """As when these were its counts. Abstentions, and answers that no refinement has considered, stay."""
        kept = (self.batches <= offered) | (self.batches > self.offered) | (self.answers == SKIPPED)
        return replace(self.only(kept), offered=offered, learned=learned)

    @staticmethod
    def restored_fields(tree: Tree) -> tuple[Array, Array, Array, int, int]:
        pairs = array_field(tree, "pairs", np.int64, None, 2)
        answers = array_field(tree, "answers", np.int8, len(pairs))
        batches = array_field(tree, "batches", np.int64, len(pairs))
        if (np.abs(answers.astype(int)) > 1).any() or (batches < 1).any():
            raise ValueError("the labels hold an impossible answer or batch")
        return pairs, answers, batches, count_field(tree, "offered"), count_field(tree, "learned")


@dataclass(frozen=True, eq=False)
class ClickLog(AnswerLog):
    """Each pair is a row of `queries` and an id. The queries are distinct, and each is in some pair."""

    queries: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))

    def _keys(self, pairs: Array) -> Array:
        return _row_keys(pairs)

    def only(self, kept: Array) -> Self:
        return super().only(kept)._tidied()

    def clicked(self, queries: Array, pairs: Array, answers: Array) -> Self:
        """With a new batch, whose pairs start with rows of these `queries`."""
        if not len(pairs):
            return self
        used, places = np.unique(pairs[:, 0], return_inverse=True)
        every = np.concatenate([self.queries.reshape(-1, queries.shape[1]), queries[used]])
        _, firsts, numbers = np.unique(_row_keys(every), return_index=True, return_inverse=True)
        log = self.answered(np.c_[len(self.queries) + places, pairs[:, 1]], answers)
        return replace(log, queries=every[firsts], pairs=np.c_[numbers[log.pairs[:, 0]], log.pairs[:, 1]])

    def _tidied(self) -> Self:
        used, places = np.unique(self.pairs[:, 0], return_inverse=True)
        if len(used) == len(self.queries):
            return self
        return replace(self, queries=self.queries[used], pairs=np.c_[places, self.pairs[:, 1]])

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        queries = array_field(tree, "queries", np.float32, None, d if len(tree["pairs"]) else None)
        log = cls(*cls.restored_fields(tree), queries)
        if not np.array_equal(np.unique(log.pairs[:, 0]), np.arange(len(queries))):
            raise ValueError("the clicks do not match their queries")
        return log


def count_field(tree: Tree, name: str) -> int:
    return checks.integer(tree[name], name, 0)


def _row_keys(rows: Array) -> Array:
    """One sortable value per row."""
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()


def pair_keys(pairs: Array) -> Array:
    """One sortable value per pair of int64 ids, the same for either order."""
    return _row_keys(np.sort(pairs, axis=1))


def checked_answers(pairs: Any, similar: Any) -> tuple[Array, Array]:
    """int64 (m, 2) pairs and int8 (m,) answers. None, NaN or a masked value means that a pair was skipped."""
    pairs = checks.ids(pairs, "pairs")
    if pairs.shape == (0,):
        pairs = pairs.reshape(0, 2)
    if pairs.shape[1:] != (2,):
        raise ValueError(f"pairs must have shape (m, 2), not {pairs.shape}")
    given = np.ma.asarray(similar)
    if given.shape != (len(pairs),):
        raise ValueError(
            f"similar must have one answer for each of the {len(pairs)} pairs, not {given.shape}"
        )
    meanings = {True: YES, False: NO, None: SKIPPED}
    try:
        answers = [meanings[value if value == value else None] for value in given.tolist()]
    except KeyError as error:
        raise ValueError(f"an answer must be True or 1, False or 0, or None to skip, not {error}") from None
    return pairs, np.array(answers, np.int8)


def check_item_pairs(pairs: Array, answers: Array) -> None:
    if (same := pairs[:, 0] == pairs[:, 1]).any():
        raise ValueError(f"pair {same.argmax()} compares id {pairs[same.argmax(), 0]} with itself")
    alike = pairs[answers == YES]
    if (both := np.isin(pair_keys(alike), pair_keys(pairs[answers == NO]))).any():
        raise ValueError(f"the pair {alike[both.argmax()].tolist()} is labelled both similar and not similar")


def check_query_rows(pairs: Array, queries: Array) -> None:
    if (outside := (pairs[:, 0] < 0) | (pairs[:, 0] >= len(queries))).any():
        place = outside.argmax()
        raise ValueError(
            f"pair {place} starts with {pairs[place, 0]}, which is not one of the {len(queries):,} rows of "
            "queries: each pair is a query's row and then an item's id"
        )
