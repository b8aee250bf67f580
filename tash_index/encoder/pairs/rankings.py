"""Held-out labels as rankings, and how well a model orders them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ...base.arrays import Array, squared_lengths
from ...base.metrics import Metric
from .groups import Groups

_UNKNOWN = -1
_MOST_FIRST = 10  # the results that users see
_FIRST_SHARE = 1 / 3  # of a ranking's similar pairs; a short ranking has fewer first results than a search
_LEAST_GROUP = 5  # smaller groups arise from chance meetings
_MOST_QUERIES, _MOST_RESULTS = 1000, 2000  # bounds the work; more would hardly steady the figures
_LEAST_OWN_PAIRS, _MOST_OWN_PAIRS = 5, 32  # in a ranking of one item's labelled pairs
_POOLED_DEPTH = 0.5  # the rank by which a weight has fallen to 1/e, as a share of the similar pairs


class Tally(NamedTuple):
    """For n rankings, each with pairs of both kinds, under each of several models."""

    first: Array  # (n,): how many results count as the first
    hits: Array  # (n, models): how many of those are similar
    auc: Array  # (n, models): how often a similar pair comes before a dissimilar one

    @property
    def mean_auc(self) -> Array:
        """(models,); zero if there are no rankings."""
        return self.first @ self.auc / (self.first.sum() or 1)

    def of_models(self, models: list[int]) -> "Tally":
        return Tally(self.first, self.hits[:, models], self.auc[:, models])

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        return cls(*(np.concatenate(parts) for parts in zip(*tallies, strict=True)))


def tally(truth: Array, distances: Sequence[Array] | Array) -> Tally:
    """`truth`, (n, m), is 1, 0 or -1 for unknown. Each model has (n, m) `distances`."""
    mixed = _has_both_kinds(truth)
    truth = truth[mixed]
    yeses = np.count_nonzero(truth == 1, axis=1)
    noes = np.count_nonzero(truth == 0, axis=1)
    first = np.minimum(np.ceil(_FIRST_SHARE * yeses), _MOST_FIRST)
    hits = np.empty((len(truth), len(distances)))
    auc = np.empty_like(hits)
    ranks = np.arange(truth.shape[1])
    for model, apart in enumerate(distances):
        order = np.argsort(np.where(truth == _UNKNOWN, np.inf, apart[mixed]), axis=1)
        is_similar = np.take_along_axis(truth, order, axis=1) == 1
        hits[:, model] = np.count_nonzero(is_similar & (ranks < first[:, None]), axis=1)
        overtaken = is_similar @ ranks - yeses * (yeses - 1) / 2
        auc[:, model] = 1 - overtaken / (yeses * noes)
    return Tally(first, hits, auc)


def _has_both_kinds(truth: Array) -> Array:
    return (truth == 1).any(axis=1) & (truth == 0).any(axis=1)


def is_gain(before: Array, after: Array, margin: float) -> bool:
    """Whether the rankings' hits have risen in all by more than `margin` standard errors."""
    gains = after - before
    return bool(gains.sum() > margin * np.linalg.norm(gains))


def pair_distances(points: Array, edges: Array, metric: Metric) -> Array:
    """(m,), lower being nearer, for (m, 2) rows of `points`. For cosine those must have unit length."""
    a, b = points[edges.T]
    return squared_lengths(a - b) if metric == "l2" else -np.einsum("ij,ij->i", a, b)


def rank_answers(edges: Array, similar: Array, distances: Array) -> Tally:
    """Ranks m labelled pairs by (models, m) `distances`: an item's own if it has many, else together."""
    is_owned = np.bincount(edges[:, 0])[edges[:, 0]] >= _LEAST_OWN_PAIRS
    order = np.flatnonzero(is_owned)[np.argsort(edges[is_owned, 0], kind="stable")]
    owners = edges[order, 0]
    columns = (np.arange(len(order)) - np.searchsorted(owners, owners)) % _MOST_OWN_PAIRS
    rows = np.cumsum(columns == 0) - 1

    def laid_out(values: Array) -> Array:
        table = np.full((np.count_nonzero(columns == 0), _MOST_OWN_PAIRS), float(_UNKNOWN))
        table[rows, columns] = values[order]
        return table

    own = tally(laid_out(similar), [laid_out(apart) for apart in distances])
    return Tally.joined([own, _pooled(similar[~is_owned], distances[:, ~is_owned])])


def _pooled(similar: Array, distances: Array) -> Tally:
    """One ranking, with a row for each pair, so that the error of a gain can be told.

    A pair counts among the first results by a weight that fades with its rank, which is steadier than a cut.
    """
    whole = tally(similar[None].astype(np.int8), distances[:, None])
    if not len(whole.first):
        return whole
    ranks = distances.argsort(axis=1).argsort(axis=1).T
    weights = np.exp(-ranks / (_POOLED_DEPTH * similar.sum()))
    first = weights[:, 0]
    usual = similar @ first / first.sum()
    # Each model's weights have the same sum. So this leaves the totals alone, and centres the rows' gains.
    hits = (similar - usual)[:, None] * weights + usual * first[:, None]
    return Tally(first, hits, whole.auc.repeat(len(first), axis=0))


def rank_members(
    groups: Groups, edges: Array, queries: Array, results: Array, models: Sequence[Array], metric: Metric
) -> tuple[Tally, Array]:
    """Searches among the items `results` for each of `queries`, and judges by the groups that they are in.

    Items are rows of each model's points, and each is in some of the labelled `edges`. Also returns the
    queries that could be judged.
    """
    is_member = np.append(groups.sizes >= _LEAST_GROUP, False)[groups.group]
    queries = queries[is_member[queries]][:_MOST_QUERIES]
    results = results[is_member[results]][:_MOST_RESULTS]
    # Two groups may be halves of one kind, unless answers have set them apart.
    relations = np.where(groups.votes_between < 0, 0, _UNKNOWN).astype(np.int8)
    np.fill_diagonal(relations, 1)
    truth = relations[groups.group[queries, None], groups.group[results]]
    truth[queries[:, None] == results] = _UNKNOWN
    # A search's result that was asked about is a member only after a yes, which would flatter that search.
    asked = scipy.sparse.coo_array((np.ones(len(edges), bool), edges.T), shape=(len(is_member),) * 2).tocsr()
    truth[(asked + asked.T)[queries][:, results].toarray()] = _UNKNOWN

    def distances(points: Array) -> Array:
        if metric != "l2":
            return -points[queries] @ points[results].T
        found = points[results] - points[0]  # near the origin, for precision
        return squared_lengths(found) - 2 * (points[queries] - points[0]) @ found.T

    return tally(truth, [distances(points) for points in models]), queries[_has_both_kinds(truth)]
