"""Learning a map from labelled pairs, and judging it on labels that it has not seen.

The new labels are cut into folds, and each fold is predicted from earlier labels alone, because later
questions may have depended on its answers. The measure is the share of similar items among the first results.
Groups chain together even from coin flips, and would then seem to be learned well. So two more checks look at
the answers themselves: whether anything predicts them, and whether the old model does so far better.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ...base.arrays import Array
from .blends import FOR_WHOLE_KINDS, Blend
from .from_groups import find_groups, form_from_groups
from .from_pairs import blended, form_from_pairs
from .groups import Groups
from .linear_map import Basis, LinearMap, unit_rows
from .rankings import Tally, is_gain, pair_distances, rank_answers, rank_members

_FOLDS = 4
_LEAST_GROUPED = 0.25  # of the labelled items; with fewer in groups, those are chance chains and not kinds
_PAIRS_MARGIN = 1.0  # standard errors by which the pairs' map must beat the groups', which is usually better
_MOST_MORE_ERRORS = 2.0  # times as many answers out of order as under the old model
# A strong form's square has far more contrast, which pays where much of each vector is noise. Elsewhere it
# costs the very first results, which held-out labels are too sparse to show, so it needs a wide lead.
_BOLD_MARGIN, _MOST_BOLD_MISSES = 3.0, 0.8  # standard errors, and a share of the plain form's misses
_LEAST_BOLD_LEAD = 0.05  # of all first results: where few are missed, there is more to lose than to gain

# The models that are compared, in the order of a tally's columns.
_OLD, _FROM_GROUPS, _FROM_PAIRS = range(3)
_BOLDER = {_FROM_GROUPS: 3, _FROM_PAIRS: 4}


class Labels(NamedTuple):
    """Labelled pairs, earliest first, of n items that are each in some pair."""

    vectors: Array  # float32 (n, d)
    edges: Array  # int (m, 2): rows of `vectors`
    similar: Array  # bool (m,)


class Verdict(NamedTuple):
    map: LinearMap  # learned from all the labels
    tally: Tally  # of the old model, and of maps learned in the same way from fewer labels
    p_value: float  # the chance that coin flips would be predicted so well
    old_explains_answers: bool
    slips: float  # the estimated share of wrong answers


class _Lesson(NamedTuple):
    """What some of the labels teach."""

    maps: dict[int, LinearMap]  # in each way of learning
    groups: Groups
    embeddings: Array  # (n, k): what `groups` places items by


def _learn(basis: Basis, points: Array, edges: Array, similar: Array, blend: Blend) -> _Lesson:
    """From labelled `edges`, rows of the coordinates `points`."""
    groups, sketch = find_groups(basis, points, edges, similar)
    gaps = points[edges[:, 0]] - points[edges[:, 1]]
    from_pairs = form_from_pairs(basis, gaps, similar)
    plain, strong = (
        [form_from_groups(basis, points, groups, each), blended(from_pairs, len(edges), each)]
        for each in (blend, FOR_WHOLE_KINDS)
    )
    forms = plain + [form @ form for form in strong]
    maps = dict(enumerate(map(basis.linear_map, forms), _FROM_GROUPS))
    return _Lesson(maps, groups, unit_rows(points @ sketch))


def judge(basis: Basis, labels: Labels, seen: int, old_points: Array, blend: Blend) -> Verdict:
    """The old model was fitted to the first `seen` labels, and puts the items at `old_points`, (n, d).

    There must be at least two more labels.
    """
    vectors, edges, similar = labels
    metric = basis.metric
    points = basis.coordinates(vectors)
    whole = _learn(basis, points, edges, similar, blend)
    first_label = np.unique(edges, return_index=True)[1] // 2  # of each item
    arrivals = np.argsort(first_label, kind="stable")
    folds = np.array_split(np.arange(seen, len(edges)), min(_FOLDS, len(edges) - seen))
    predictors = []
    searches = []
    answers = []
    for fold in folds:
        lesson = _learn(basis, points, edges[: fold[0]], similar[: fold[0]], blend)
        mapped = (each.apply(vectors) for each in lesson.maps.values())
        models = [old_points, *(map(unit_rows, mapped) if metric == "cosine" else mapped)]
        distances = np.array([pair_distances(model, edges[fold], metric) for model in models])
        chances = lesson.groups.chances(lesson.embeddings, edges[fold])
        predictors.append(np.c_[chances, distances[[_OLD, _FROM_GROUPS, _FROM_PAIRS]].T])
        if fold[0] == seen:  # the lesson has had no new labels yet
            continue
        # Items that the lesson never saw search among each other. That says more than their own answers do.
        unseen = arrivals[first_label[arrivals] >= fold[0]]
        queries = unseen[first_label[unseen] <= fold[-1]]
        among_members, judged = rank_members(whole.groups, edges, queries, unseen, models, metric)
        rest = ~np.isin(edges[fold, 0], judged)
        searches += [among_members, rank_answers(edges[fold[rest]], similar[fold[rest]], distances[:, rest])]
        answers.append(rank_answers(edges[fold], similar[fold], distances))

    tally = Tally.joined(searches)
    way = _best_way(whole.groups, tally, Tally.joined(answers))
    errors = 1 - Tally.joined(answers).mean_auc
    old_explains_answers = bool(errors[way] > _MOST_MORE_ERRORS * errors[_OLD])
    if old_explains_answers:  # so the groups are not to be trusted
        tally = Tally.joined(answers)
    chance = p_value(predictors, [similar[fold] for fold in folds])
    return Verdict(
        whole.maps[way], tally.of_models([_OLD, way]), chance, old_explains_answers, whole.groups.slips
    )


def _best_way(groups: Groups, searches: Tally, answers: Tally) -> int:
    hits = searches.hits.T
    has_kinds = len(groups.sizes) > 1 and np.mean(groups.group >= 0) >= _LEAST_GROUPED
    pairs_win = not has_kinds or is_gain(hits[_FROM_GROUPS], hits[_FROM_PAIRS], _PAIRS_MARGIN)
    plain = _FROM_PAIRS if pairs_win else _FROM_GROUPS
    bold = _BOLDER[plain]
    # A wrong yes puts an item where the learner guessed, so groups alone would flatter a bold map.
    return bold if _leads_widely(searches, bold, plain) and _leads_widely(answers, bold, plain) else plain


def _leads_widely(tally: Tally, bold: int, plain: int) -> bool:
    hits = tally.hits.T
    results = tally.first.sum()
    misses = results - hits.sum(axis=1)
    allowed = min(_MOST_BOLD_MISSES * misses[plain], misses[plain] - _LEAST_BOLD_LEAD * results)
    return bool(misses[bold] < allowed) and is_gain(hits[plain], hits[bold], _BOLD_MARGIN)


def p_value(predictors: list[Array], truths: list[Array]) -> float:
    """Two rank tests within folds: that the first column predicts the labels, or that any mix does."""
    columns = predictors[0].shape[1]
    excess = np.zeros(columns)
    covariance = np.zeros((columns, columns))
    for values, truth in zip(predictors, truths, strict=True):
        ranks = np.apply_along_axis(_ranks, 0, values) / len(truth) - 0.5
        excess += truth @ ranks
        covariance += ranks.T @ ranks * truth.var() * len(truth) / max(len(truth) - 1, 1)
    first = scipy.special.ndtr(-excess[0] / (covariance[0, 0] ** 0.5 or 1))
    any_mix = scipy.special.chdtrc(columns, max(excess @ np.linalg.pinv(covariance, 1e-9) @ excess, 0))
    return 2 * float(min(first, any_mix))


def _ranks(values: Array) -> Array:
    """From 0.5 up, with ties averaged."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
