"""Groups of items that the answers chain together.

If a is like b and b is like c, then a is probably like c. So one answer that places an item in a group
stands for many pairs. Answers are votes, not facts: a wrong one is outvoted, and membership stays a
probability that also heeds where the item lies.
"""

import heapq

import numpy as np

from ...base.arrays import Array
from .linear_map import unit_rows

_MOST_GROUPS = 64
_FIRST_SLIPS, _FIRST_CHECKS = 0.02, 20  # the share of wrong answers presumed, and on how much evidence
_MOST_SLIPS = 0.2
_SHARPNESS = 10.0  # the log odds per unit of cosine to a group's centre
_OUTSIDE = 0.3  # the cosine at which a group of all items would be as likely as no group
_TIE_BREAK = 0.3  # among equal votes, nearer items join first


class Groups:
    """The largest groups among the items that `edges`, int (m, 2) rows of unit `embeddings`, have labels for.

    `items` are those rows; `group` and `membership` have an entry for each. Group -1 is none of them.
    `votes_between`, (groups, groups), is the yeses less the noes about members of two groups.
    `slips` is the estimated share of wrong answers.
    """

    def __init__(self, embeddings: Array, edges: Array, similar: Array) -> None:
        self.items, local = np.unique(edges, return_inverse=True)
        local = local.reshape(-1, 2)
        points = embeddings[self.items]
        votes = np.where(similar, 1.0, -1.0)
        nearness = np.einsum("ij,ij->i", *points[local.T])
        parts = cluster(len(points), local, np.where(similar, votes + _TIE_BREAK * nearness, votes))
        self.slips = _slips(parts, local, similar)
        self._vote = float(np.log(1 / self.slips - 1))  # the log odds that one answer adds

        sizes = np.bincount(parts)
        count = min(_MOST_GROUPS, int(np.count_nonzero(sizes > 1)))
        largest = np.argsort(-sizes, kind="stable")[:count]
        ranks = np.full(len(sizes), -1)
        ranks[largest] = np.arange(count)
        self.group = ranks[parts]
        self.sizes = sizes[largest]

        members = (self.group[:, None] == np.arange(count)).astype(np.float32)
        tally = np.zeros((len(points), count + 1), np.float32)  # the last column takes group -1
        np.add.at(tally, (local, self.group[local[:, ::-1]]), votes[:, None])
        self._centres = unit_rows(members.T @ points)
        self.votes_between = members.T @ tally[:, :-1]
        self.membership = self.place(points, tally[:, :-1])

    def _log_odds(self, points: Array, votes: Array | float) -> Array:
        """Of each group against none."""
        shares = self.sizes / self.sizes.sum()
        return _SHARPNESS * (points @ self._centres.T - _OUTSIDE) + np.log(shares) + self._vote * votes

    def place(self, points: Array, votes: Array | float = 0) -> Array:
        """(n, groups): the probability of each group. The remainder is that of belonging to none."""
        odds = self._log_odds(points, votes)
        return np.exp(odds - np.logaddexp.reduce(odds, axis=1, keepdims=True, initial=0))

    def chances(self, embeddings: Array, edges: Array) -> Array:
        """The probability that each pair, of labelled items or others, shares a group."""
        membership = self.place(embeddings)
        membership[self.items] = self.membership
        return np.einsum("ij,ij->i", *membership[edges.T])

    def merge_odds(self) -> Array:
        """(groups, groups): the log odds that a group is part of a larger one. Refusing takes more votes."""
        odds = self._log_odds(self._centres, self.votes_between / 2) + np.log(self.sizes)[:, None]
        return np.where(np.tri(len(odds), k=-1, dtype=bool), odds, -np.inf)


def _slips(parts: Array, edges: Array, similar: Array) -> float:
    """The share of wrong answers, from how often those inside a part disagree."""
    inside = np.equal(*parts[edges.T])
    checks = inside.sum() - np.count_nonzero(parts != np.arange(len(parts)))  # beyond a spanning tree
    slips = (np.sum(inside & ~similar) / 2 + _FIRST_SLIPS * _FIRST_CHECKS) / (checks + _FIRST_CHECKS)
    return float(np.clip(slips, _FIRST_SLIPS, _MOST_SLIPS))


def cluster(count: int, edges: Array, weights: Array) -> Array:
    """Keeps joining the two parts of largest positive total weight. Gives each node the root of its part."""
    links: list[dict[int, float]] = [{} for _ in range(count)]
    for (a, b), weight in zip(edges.tolist(), weights.tolist(), strict=True):
        links[a][b] = links[b][a] = weight
    queue = [(-weight, a, b) for a in range(count) for b, weight in links[a].items() if a < b and weight > 0]
    heapq.heapify(queue)
    parent = np.arange(count)
    while queue:
        key, a, b = heapq.heappop(queue)
        if links[a].get(b) != -key:  # outdated
            continue
        a, b = (a, b) if len(links[a]) >= len(links[b]) else (b, a)
        parent[b] = a
        del links[a][b], links[b][a]
        while links[b]:
            other, weight = links[b].popitem()
            del links[other][b]
            total = links[a][other] = links[other][a] = links[a].get(other, 0) + weight
            if total > 0:
                heapq.heappush(queue, (-total, a, other))
    while (parent[parent] != parent).any():
        parent = parent[parent]
    return parent
