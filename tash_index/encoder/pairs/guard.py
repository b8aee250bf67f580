"""Judging a learned map on labels that it has not seen.

Each fold of the new labels is predicted from earlier labels alone, because later questions may have
depended on its answers. Actively chosen pairs are by design the ones that the learner finds hardest, so
their raw AUC would favour any other model. Instead a logistic curve on both models' scores is fitted to the
held-out labels, and each model's AUC is taken on random pairs with that curve's probabilities.
"""

from typing import NamedTuple

import numpy as np

from ...base.arrays import Array
from .groups import Groups
from .linear_map import Items, PairModel, Weights, sigmoid

_FOLDS = 4
_FAMILIAR = 0.05  # the weight of a held-out pair of two items that the model has been fitted to
_NEWTON_STEPS, _RIDGE = 15, 0.3


class Verdict(NamedTuple):
    p_value: float  # the chance that coin flips would be predicted so well
    auc_before: float
    auc_after: float
    weights: Weights  # the last fold's, a good start for learning from all labels


def judge(model: PairModel, items: Items, edges: Array, similar: Array, seen: int, old: Array) -> Verdict:
    """`edges` are the labelled pairs, earliest first, then random ones.

    The old model was fitted to the first `seen` of them, and `old` is its nearness for each.
    """
    random = np.arange(len(similar), len(edges))
    weights, held_out, predictors, truths, trust = None, [], [], [], []
    for fold in np.array_split(np.arange(seen, len(similar)), min(_FOLDS, len(similar) - seen)):
        earlier, scored = (edges[: fold[0]], similar[: fold[0]]), np.r_[fold, random]
        weights = model.learn(items, *earlier, weights)
        scores = np.c_[old[scored], model.nearness(items, edges[scored], weights)]
        mean, spread = scores[len(fold) :].mean(axis=0), scores[len(fold) :].std(axis=0)
        in_fold, at_random = np.split((scores - mean) / np.where(spread, spread, 1), [len(fold)])
        held_out.append(in_fold)
        trust.append(np.where(np.isin(edges[fold], earlier[0]).all(axis=1), _FAMILIAR, 1))

        points = model.embed(items, weights)
        forecast = model.probability(items, edges[fold], weights)
        forecast += Groups(points, *earlier).chances(points, edges[fold])
        predictors.append(np.c_[forecast, in_fold])
        truths.append(similar[fold])
    assert weights is not None
    chances = _logistic(np.concatenate(held_out), similar[seen:], np.concatenate(trust), at_random)
    before, after = (auc(scores, chances) for scores in at_random.T)
    return Verdict(p_value(predictors, truths), before, after, weights)


def p_value(predictors: list[Array], truths: list[Array]) -> float:
    """Two rank tests within folds: that the first column predicts the labels, or that any mix does."""
    from scipy.special import chdtrc, ndtr

    columns = predictors[0].shape[1]
    excess, covariance = np.zeros(columns), np.zeros((columns, columns))
    for values, truth in zip(predictors, truths, strict=True):
        ranks = np.apply_along_axis(_ranks, 0, values) / len(truth) - 0.5
        excess += truth @ ranks
        covariance += ranks.T @ ranks * truth.var() * len(truth) / max(len(truth) - 1, 1)
    first = ndtr(-excess[0] / (covariance[0, 0] ** 0.5 or 1))
    return 2 * float(min(first, chdtrc(columns, excess @ np.linalg.pinv(covariance, 1e-9) @ excess)))


def _ranks(values: Array) -> Array:
    """From 0.5 up, with ties averaged."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2


def auc(scores: Array, chances: Array) -> float:
    """How often a similar pair outscores a dissimilar one, given each pair's chance of being similar."""
    yes = float(chances.sum())
    comparisons = yes * (len(scores) - yes)
    return float(_ranks(scores) @ chances - yes**2 / 2) / comparisons if comparisons else 0.5


def _logistic(x: Array, y: Array, trust: Array, unseen: Array) -> Array:
    """Ridge logistic regression's probabilities for the rows of `unseen`."""
    x, theta = np.c_[x, np.ones(len(x))], np.zeros(x.shape[1] + 1)
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(x @ theta)
        curvature = (x.T * (trust * p * (1 - p))) @ x + _RIDGE * np.eye(len(theta))
        step = np.linalg.solve(curvature, x.T @ (trust * (y - p)) - _RIDGE * theta)
        theta += step / max(1, np.abs(step).max() / 2)
    return sigmoid(unseen @ theta[:-1] + theta[-1])
