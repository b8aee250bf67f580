"""The labelled pairs that an index has been given."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .arrays import Array
from .storage import Tree, array_field


@dataclass(frozen=True, eq=False)
class Supervision:
    pairs: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))  # ids
    similar: Array = field(default_factory=lambda: np.empty(0, bool))

    def without(self, ids: Array) -> Self:
        """What is left once these ids are removed from the index."""
        if not len(self.pairs):
            return self
        kept = ~np.isin(self.pairs, ids).any(axis=1)
        return replace(self, pairs=self.pairs[kept], similar=self.similar[kept])

    def merged(self, other: Self, add_id: int) -> Self:
        """With the labels of an index that is merged into this one, whose ids grow by `add_id`."""
        pairs = np.concatenate([self.pairs, other.pairs + add_id])
        return replace(self, pairs=pairs, similar=np.concatenate([self.similar, other.similar]))

    def tree(self) -> Tree:
        return {"pairs": self.pairs, "similar": self.similar}

    @classmethod
    def restore(cls, tree: Tree, d: int) -> Self:
        pairs = array_field(tree, "pairs", np.int64, None, 2)
        return cls(pairs, array_field(tree, "similar", bool, len(pairs)))
