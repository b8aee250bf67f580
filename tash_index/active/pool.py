"""Where candidate questions come from: random pairs, or items set against the groups found so far."""

from collections.abc import Callable

import numpy as np

from ..base.arrays import Array
from ..collection.supervision import pair_keys
from ..encoder.pairs.groups import Groups
from ..encoder.pairs.linear_map import sigmoid

POOL = 2000
_DOUBT_PER_QUESTION = 0.25  # newcomers are drawn until their chances of a "no" add up to this
_SETTLED = 0.97
_LIKELY_MERGE = 0.3
_LONERS = 1000
_LONER_SLOPE, _EVEN_COSINE = 10.0, 0.7  # the chance that two loners are alike, as a logistic curve


def random_pairs(ids: Array, asked: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` uniformly random pairs of different ids that are not in `asked`, or all that are left."""
    pairs = rng.choice(ids, (2 * count, 2))
    if len(fresh := unasked(pairs, asked)) < count:  # few pairs are left: draw without replacement
        ids = np.unique(ids)
        total = len(ids) * (len(ids) - 1) // 2
        laps, first = np.divmod(rng.choice(total, min(total, len(asked) + count), replace=False), len(ids))
        pairs = ids[np.stack([first, (first + laps + 1) % len(ids)], axis=1)]
        fresh = unasked(pairs, asked)
    return pairs[fresh[:count]]


def unasked(pairs: Array, asked: Array) -> Array:
    """The positions of the pairs that are neither in `asked`, nor repeats, nor one id twice."""
    first = np.unique(pair_keys(np.concatenate([asked, pairs])), return_index=True)[1] - len(asked)
    first = np.sort(first[first >= 0])
    return first[pairs[first, 0] != pairs[first, 1]]


class GroupQuestions:
    """Sets items against members of their likeliest groups. Methods give id pairs and chances of a yes."""

    def __init__(self, groups: Groups, ids: Array, points: Array, rng: np.random.Generator) -> None:
        """`ids` and `points`, their embeddings, are in the order of `groups.items`."""
        self._groups, self._ids, self._points, self._rng = groups, ids, points, rng

    def _members(self, wanted: Array) -> Array:
        """An id from each wanted group: the surest of three, so that no one item is shown every time."""
        groups = self._groups
        order = np.argsort(groups.group, kind="stable")
        starts = np.searchsorted(groups.group[order], wanted)
        drawn = order[starts + self._rng.integers(groups.sizes[wanted], size=(3, len(wanted)))]
        return self._ids[np.choose(groups.membership[drawn, wanted].argmax(axis=0), drawn)]

    def _against_likeliest(self, ids: Array, membership: Array) -> tuple[Array, Array]:
        return np.c_[ids, self._members(membership.argmax(axis=1))], membership.max(axis=1)

    def follow_ups(self) -> tuple[Array, Array]:
        """For labelled items whose group is still open."""
        unsettled = self._groups.membership.max(axis=1) < _SETTLED
        return self._against_likeliest(self._ids[unsettled], self._groups.membership[unsettled])

    def newcomers(self, ids: Array, embed: Callable[[Array], Array], count: int) -> tuple[Array, Array]:
        """For random items. Few, unless most are easy: groups of hard cases alone mislead the map."""
        ids = self._rng.choice(ids, POOL // 2)
        ids = ids[~np.isin(ids, self._ids)]
        pairs, chances = self._against_likeliest(ids, self._groups.place(embed(ids)))
        enough = max(count // 2, int(np.sum(np.cumsum(1 - chances) < _DOUBT_PER_QUESTION * count))) + 1
        return pairs[:enough], chances[:enough]

    def founders(self) -> tuple[Array, Array]:
        """Items that fit no group, each with the nearest such item: a "yes" founds a group."""
        lone = np.flatnonzero(self._groups.membership.sum(axis=1) < 0.5)
        lone = self._rng.permutation(lone)[:_LONERS]
        cosines = np.where(np.tri(len(lone), k=-1), self._points[lone] @ self._points[lone].T, -1)
        nearest = cosines.argmax(axis=1) if len(lone) else lone
        return self._ids[np.c_[lone, lone[nearest]]], sigmoid(
            _LONER_SLOPE * (cosines.max(axis=1, initial=-1) - _EVEN_COSINE)
        )

    def merges(self) -> tuple[Array, Array]:
        """Members of two groups that may be one. Given even chances, since each answer settles many pairs."""
        odds = self._groups.merge_odds()
        likely = np.flatnonzero(sigmoid(odds.max(axis=1)) > _LIKELY_MERGE)
        return np.c_[self._members(likely), self._members(odds[likely].argmax(axis=1))], np.full(
            len(likely), 0.5
        )
