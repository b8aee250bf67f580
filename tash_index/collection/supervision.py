"""All that an index has been taught, and what undoing a refinement needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from ..base.arrays import Array
from ..encoder.pairs.linear_map import LinearMap
from ..encoder.space import QueryMap, ScoreScale, as_tree
from ..storage import Tree
from .answers import AnswerLog, ClickLog, count_field

UNDO_DEPTH = 5


class Model(NamedTuple):
    """The items' map and codes, as a refinement replaced them."""

    map: LinearMap | None
    scale: ScoreScale | None
    store: Tree  # an empty store's `model` and `content`; nothing if the index was untrained
    trained_rows: int
    successor_rows: int  # `trained_rows` of the model that replaced it; any other value shows a retraining

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        """The store checks its own part when it is used."""
        return cls(
            _restored_map(tree, d),
            ScoreScale.restore(tree.get("scale")),
            dict(tree["store"]),
            count_field(tree, "trained_rows"),
            count_field(tree, "successor_rows"),
        )


class ClickState(NamedTuple):
    offered: int = 0
    learned: int = 0
    query_map: QueryMap | None = None

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        query_map = QueryMap.restore(tree["query_map"], d)
        return cls(count_field(tree, "offered"), count_field(tree, "learned"), query_map)


class Checkpoint(NamedTuple):
    """The state before one refinement."""

    offered: int
    learned: int
    model: Model | None  # None if the refinement kept it
    clicks: ClickState

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        return cls(
            count_field(tree, "offered"),
            count_field(tree, "learned"),
            None if tree["model"] is None else Model.restore(tree["model"], d),
            ClickState.restore(tree["clicks"], d) if "clicks" in tree else ClickState(),
        )


@dataclass(frozen=True, eq=False)
class Supervision(AnswerLog):
    """The answers about pairs of ids and the `map` learned from them, with the clicks and the history."""

    map: LinearMap | None = None
    clicks: ClickLog = field(default_factory=ClickLog)
    history: tuple[Checkpoint, ...] = ()

    @property
    def label_count(self) -> int:
        """Distinct labelled pairs, of items or of a query and an item."""
        return len(self.labels()[0]) + len(self.clicks.labels()[0])

    def without(self, ids: Array) -> Self:
        """What is left once these ids are removed from the index."""
        left = self
        if len(self.pairs):
            left = self.only(np.isin(self.pairs, ids).sum(axis=1) == 0)
        if len(self.clicks.pairs):
            left = replace(left, clicks=self.clicks.only(~np.isin(self.clicks.pairs[:, 1], ids)))
        return left

    def emptied(self) -> Self:
        """What is left once every item is removed."""
        return self.without(np.append(self.pairs, self.clicks.pairs[:, 1]))

    def renumbered(self, new_ids: Callable[[Array], Array]) -> Self:
        """With `new_ids`, which takes a flat array of ids, applied to every item's id."""
        queries, ids = self.clicks.pairs.T
        clicks = replace(self.clicks, pairs=np.c_[queries, new_ids(ids.copy())])
        return replace(self, pairs=new_ids(self.pairs.ravel()).reshape(-1, 2), clicks=clicks)

    def merged(self, other: Self, add_id: int) -> Self:
        """With the labels of an index that is merged into this one, whose ids grow by `add_id`."""
        other = other.renumbered(lambda ids: ids + add_id)
        clicks = self.clicks.clicked(other.clicks.queries, other.clicks.pairs, other.clicks.answers)
        return replace(self.answered(other.pairs, other.answers), clicks=clicks)

    def checkpointed(self, replaced: Model | None, query_map: QueryMap | None) -> Self:
        """With the present state in the history, since a refinement is about to change it."""
        clicks = ClickState(self.clicks.offered, self.clicks.learned, query_map)
        history = (*self.history, Checkpoint(self.offered, self.learned, replaced, clicks))
        if len(history) > UNDO_DEPTH:  # the oldest two become one, so the way back to the start stays open
            history = (history[0]._replace(model=history[0].model or history[1].model), *history[2:])
        return replace(self, history=history)

    def undone(self) -> Self:
        """As before the latest refinement."""
        before = self.history[-1]
        return replace(
            self.rolled_back(before.offered, before.learned),
            map=self.map if before.model is None else before.model.map,
            clicks=self.clicks.rolled_back(before.clicks.offered, before.clicks.learned),
            history=self.history[:-1],
        )

    def tree(self) -> Tree:
        tree = vars(self) | {"history": {str(n): step for n, step in enumerate(self.history)}}
        del tree["clicks"]
        return as_tree(tree | {"clicks": vars(self.clicks)} if self.clicks.last_batch else tree)

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        clicks = ClickLog.restore(tree["clicks"], d) if "clicks" in tree else ClickLog()
        history = tuple(Checkpoint.restore(tree["history"][str(n)], d) for n in range(len(tree["history"])))
        restored = cls(*cls.restored_fields(tree), _restored_map(tree, d), clicks, history)
        if np.equal(*restored.pairs.T).any():
            raise ValueError("the labels compare an item with itself")
        return restored


def _restored_map(tree: Tree, d: int) -> LinearMap | None:
    return None if tree["map"] is None else LinearMap.restore(tree["map"], d)
