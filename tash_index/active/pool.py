"""Where candidate questions come from: random pairs, or items set against the groups found so far."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from ..base.arrays import Array, sample_rows
from ..collection.answers import pair_keys
from ..encoder.pairs.groups import Groups

_DOUBT_PER_QUESTION = 0.6  # newcomers are drawn until their chances of a "no" add up to this
_NEWCOMERS_PER_QUESTION = 2  # drawn, of each kind
_SURE, _SETTLED = 0.9, 0.97  # memberships: enough to stand for a group, and to need no more questions
_HOPELESS = 0.3  # an item with no likelier group would take many questions to place
_LIKELY_MERGE = 0.05  # low, because each merge that is missed splits a kind for good
_LONERS = 1000
_LONER_SLOPE, _EVEN_COSINE = 10.0, 0.7  # the chance that two loners are alike, as a logistic curve


class Questions(NamedTuple):
    pairs: Array  # int64 (m, 2) ids
    chances: Array  # (m,), of a yes

    def take(self, chosen: Array | slice) -> "Questions":
        return Questions(self.pairs[chosen], self.chances[chosen])

    @classmethod
    def joined(cls, *kinds: "Questions") -> "Questions":
        return cls(*(np.concatenate(parts) for parts in zip(*kinds, strict=True)))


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
    """Sets items against members of groups. The item in question comes first in each pair."""

    def __init__(self, groups: Groups, ids: Array, points: Array, rng: np.random.Generator) -> None:
        """`ids` and `points`, their embeddings, are in the order of `groups.items`."""
        self._groups = groups
        self._ids = ids
        self._points = points
        self._rng = rng

    def _members(self, wanted: Array) -> Array:
        """An id from each wanted group: the surest of three, so that no one item is shown every time."""
        groups = self._groups
        order = np.argsort(groups.group, kind="stable")
        starts = np.searchsorted(groups.group[order], wanted)
        drawn = order[starts + self._rng.integers(groups.sizes[wanted], size=(3, len(wanted)))]
        return self._ids[np.choose(groups.membership[drawn, wanted].argmax(axis=0), drawn)]

    def _against_likeliest(self, ids: Array, membership: Array) -> Questions:
        return Questions(np.c_[ids, self._members(membership.argmax(axis=1))], membership.max(axis=1))

    def follow_ups(self) -> Questions:
        """For labelled items whose group is still open."""
        sureness = self._groups.membership.max(axis=1)
        unsettled = (sureness < _SETTLED) & (sureness >= _HOPELESS)
        return self._against_likeliest(self._ids[unsettled], self._groups.membership[unsettled])

    def newcomers(
        self, ids: Array, result_for: Callable[[Array], Array], embed: Callable[[Array], Array], count: int
    ) -> Questions:
        """For `count` questions about items without labels.

        Half are what `result_for` finds in a search for a member, and are set against that member. The others
        are any of `ids`, so that the groups spread over the whole collection. There are few, unless most are
        easy: groups of hard cases alone mislead the map.
        """
        groups = self._groups
        drawn = _NEWCOMERS_PER_QUESTION * count
        members = sample_rows(np.flatnonzero(groups.membership.max(axis=1) > _SURE), drawn, self._rng)
        found = result_for(self._ids[members])
        chances = np.einsum("ij,ij->i", groups.place(embed(found)), groups.membership[members])
        results = Questions(np.c_[found, self._ids[members]], chances)

        strangers = self._rng.choice(ids, drawn)
        both = Questions.joined(results, self._against_likeliest(strangers, groups.place(embed(strangers))))
        both = both.take(self._rng.permutation(np.flatnonzero(~np.isin(both.pairs[:, 0], self._ids))))
        enough = np.count_nonzero(np.cumsum(1 - both.chances) < _DOUBT_PER_QUESTION * count)
        return both.take(slice(enough + 1))

    def founders(self) -> Questions:
        """Items that fit no group, each with the nearest such item: a "yes" founds a group."""
        lone = np.flatnonzero(self._groups.membership.sum(axis=1) < 0.5)
        lone = self._rng.permutation(lone)[:_LONERS]
        cosines = np.where(np.tri(len(lone), k=-1), self._points[lone] @ self._points[lone].T, -1)
        nearest = cosines.argmax(axis=1) if len(lone) else lone
        chances = scipy.special.expit(_LONER_SLOPE * (cosines.max(axis=1, initial=-1) - _EVEN_COSINE))
        return Questions(self._ids[np.c_[lone, lone[nearest]]], chances)

    def merges(self) -> Questions:
        """Members of two groups that may be one. Given even chances, since each answer settles many pairs."""
        odds = self._groups.merge_odds()
        likely = np.flatnonzero(scipy.special.expit(odds.max(axis=1)) > _LIKELY_MERGE)
        pairs = np.c_[self._members(likely), self._members(odds[likely].argmax(axis=1))]
        return Questions(pairs, np.full(len(likely), 0.5))
