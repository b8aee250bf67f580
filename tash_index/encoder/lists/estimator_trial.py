"""Choosing by trial how far to shrink the codes' scales, between unbiased and least squares.

The rows of some lists look for their neighbours among each other.
"""

import itertools
from dataclasses import replace

import numpy as np

from ...base.arrays import Array, squared_lengths
from ...base.parallel import map_chunks
from .kmeans import Clustering
from .model import BinaryModel, Estimator, scales

_ROWS_PER_LIST, _NEIGHBOURS = 300, 5
_ROWS, _ROWS_IF_RERANKED = 4000, 1500  # the first tells recalls a point apart; a rerank forgives more


def _candidates(model: BinaryModel, reranked: bool) -> Array:
    """float64 (m, 2). Rescoring compares estimates across lists, which a shrunken product does not allow."""
    if model.is_l2:
        return np.array(
            list(
                itertools.product((0.0, 0.5), (1.0, 0.75))
                if reranked
                else itertools.product((-1.0, -0.5, 0.0, 0.5), (1.0, 0.75, 0.5))
            )
        )
    powers = (-1.0, -0.5, 0.0, 0.5) if not reranked else (-1.0,) if model.shells else (-0.5,)
    return np.array([(power, 1.0) for power in powers])


def with_best_estimator(
    model: BinaryModel, x: Array, clustering: Clustering, reranked: bool, rng: np.random.Generator
) -> BinaryModel:
    """The model with the estimator that finds most neighbours, and the `spread` of its errors on them."""
    _, rows, lists, _ = clustering
    sizes = np.minimum(np.bincount(lists), _ROWS_PER_LIST)
    order = rng.permutation(np.flatnonzero(sizes > 4 * _NEIGHBOURS))
    judged = order[: np.searchsorted(np.cumsum(sizes[order]), _ROWS_IF_RERANKED if reranked else _ROWS) + 1]
    if not len(judged) or len(x) < model.frame.nbits:  # the frame has memorised so few rows
        return model
    estimators = _candidates(model, reranked)

    def judge(part: slice) -> Array:
        number = judged[part.start]
        return _outcomes(model, x[rows[lists == number][:_ROWS_PER_LIST]], number, estimators)

    hits, neighbours, squares = np.sum(map_chunks(judge, len(judged), 1), axis=0).T
    best = hits.argmax()
    spread = float(np.clip(np.sqrt(squares[best] / neighbours[best]), 0.5, 4))
    return replace(model, estimator=Estimator(*estimators[best].tolist()), spread=spread)


def _outcomes(model: BinaryModel, members: Array, number: int, estimators: Array) -> Array:
    """(estimators, 3), with the (n, d) members of one list as queries: the true neighbours found, how many
    there are, and the sum of their squared errors in units of the model's standard error."""
    anchor = model.anchors(np.array([number]))
    residuals = members - model.origin - anchor
    queries = residuals if model.is_l2 else members
    squares = squared_lengths(queries).astype(np.float64)
    if not model.is_l2:  # the part along the centroid is estimated exactly
        squares -= np.square(queries @ anchor[0] / max(model.radii[number], 1e-15))
    errors_per_scale = model.code_error * np.sqrt(np.maximum(squares, 0))[:, None]

    def scores(others: Array, offsets: Array | float) -> Array:
        """(n, n), in the units of estimates but for a constant for each query."""
        products = queries @ others.T
        return offsets + squared_lengths(others) - 2 * products if model.is_l2 else -products

    exact = scores(residuals, 0)
    truth = _nearest_others(exact)
    outcomes = []
    for codes in model.encode_under(members, np.full((len(members), 1), number, np.int32), estimators):
        estimates = scores(model.decode(codes, with_centroids=False), model.score_offsets(codes))
        errors = (estimates - exact)[truth] / np.maximum((errors_per_scale * scales(codes))[truth], 1e-100)
        errors = np.clip(errors, -20, 20)
        hits = np.count_nonzero(_nearest_others(estimates) & truth)
        outcomes.append([hits, len(errors), np.square(errors - errors.mean()).sum()])
    return np.array(outcomes)


def _nearest_others(scores: Array) -> Array:
    """bool (n, n): which others are each row's nearest."""
    others = scores.copy()
    np.fill_diagonal(others, np.inf)
    return others <= np.partition(others, _NEIGHBOURS, axis=1)[:, _NEIGHBOURS, None]
