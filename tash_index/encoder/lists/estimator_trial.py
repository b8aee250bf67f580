"""Choosing by trial how far to shrink the codes' scales, between unbiased and least squares.

The rows of some lists look for their neighbours among each other. Rows of other lists compete too: with
short codes, a bold estimator lets those crowd out the true neighbours.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, sample_rows, squared_lengths
from ...base.parallel import map_chunks
from .kmeans import Clustering
from .model import BinaryModel, Estimator, scales, trailer

_ESTIMATORS = np.array(list(itertools.product((-1.0, -0.5, 0.0, 0.5, 1.0), (1.0, 0.75, 0.5))))
_ROWS, _ROWS_PER_LIST, _NEIGHBOURS = 3000, 200, 5  # enough to tell recalls a point apart
_STRANGERS = 600
_NEAR_SHARE = 0.25  # of the strangers, which may be neighbours in truth, and are not judged


class _Coded(NamedTuple):
    """Rows as a search scores them."""

    vectors: Array  # float32 (n, d), less the model's origin
    offsets: Array  # float32 (n,), added to their exact scores


def _coded(model: BinaryModel, codes: Array) -> _Coded:
    vectors = model.decode(codes, with_centroids=False) + model.anchors(trailer(codes)["list"])
    return _Coded(vectors, model.score_offsets(codes))


def with_best_estimator(
    model: BinaryModel, x: Array, clustering: Clustering, rng: np.random.Generator
) -> BinaryModel:
    """The model with the estimator that finds most neighbours, and the `spread` of its errors on them."""
    _, rows, lists, _ = clustering
    sizes = np.bincount(lists)
    order = rng.permutation(np.flatnonzero(sizes > 4 * _NEIGHBOURS))
    judged = order[: np.searchsorted(np.cumsum(np.minimum(sizes[order], _ROWS_PER_LIST)), _ROWS) + 1]
    if not len(judged) or len(x) < model.frame.nbits:  # the frame has memorised so few rows
        return model
    places = sample_rows(np.arange(len(rows)), _STRANGERS, rng)
    strangers = x[rows[places]]
    estimators = _ESTIMATORS if model.is_l2 else _ESTIMATORS[::3].copy()  # only distances have an error share
    coded_strangers = [
        _coded(model, codes) for codes in model.encode_under(strangers, lists[places, None], estimators)
    ]

    def judge(part: slice) -> Array:
        """(estimators, 3): the hits, the neighbours, and the sum of their squared standardised errors."""
        number = judged[part.start]
        members = x[rows[lists == number][:_ROWS_PER_LIST]]
        trial = _ListTrial(model, members, number)
        exact = trial.scores(_Coded(strangers - model.origin, np.zeros(len(places))))
        far = (exact > np.quantile(exact, _NEAR_SHARE, axis=1, keepdims=True)) & (lists[places] != number)
        stands_for = len(rows) / len(places) * len(members) / sizes[number]
        codes = model.encode_under(members, np.full((len(members), 1), number, np.int32), estimators)
        return np.array(
            [
                trial.outcome(own, others, far, stands_for)
                for own, others in zip(codes, coded_strangers, strict=True)
            ]
        )

    hits, neighbours, squares = np.sum(map_chunks(judge, len(judged), 1), axis=0).T
    best = hits.argmax()
    spread = float(np.clip(np.sqrt(squares[best] / neighbours[best]), 0.5, 4))
    return replace(model, estimator=Estimator(*estimators[best].tolist()), spread=spread)


class _ListTrial:
    """The members of one list as queries."""

    def __init__(self, model: BinaryModel, members: Array, number: int) -> None:
        self._model = model
        self._anchor = model.anchors(np.array([number]))
        self._queries = members - model.origin - (self._anchor if model.is_l2 else 0)
        squares = squared_lengths(self._queries).astype(np.float64)
        if not model.is_l2:  # the part along the centroid is estimated exactly
            squares -= np.square(self._queries @ self._anchor[0] / max(model.radii[number], 1e-15))
        self._errors = model.code_error * np.sqrt(np.maximum(squares, 0))[:, None]
        self._exact = self.scores(_Coded(members - model.origin, np.zeros(len(members))))
        self._truth = _nearest_others(self._exact)[0]

    def scores(self, rows: _Coded) -> Array:
        """(members, rows), in the units of estimates but for a constant for each member."""
        residuals = rows.vectors - self._anchor
        products = self._queries @ residuals.T
        return rows.offsets + squared_lengths(residuals) - 2 * products if self._model.is_l2 else -products

    def outcome(self, codes: Array, strangers: _Coded, far: Array, stands_for: float) -> list[float]:
        """A stranger that seems near but is `far`, bool (members, strangers), counts `stands_for` times."""
        estimates = self.scores(_coded(self._model, codes))
        found, limits = _nearest_others(estimates)
        intruders = stands_for * np.count_nonzero((self.scores(strangers) < limits) & far) / len(codes)
        hits = np.count_nonzero(found & self._truth) / (1 + intruders / _NEIGHBOURS)
        errors = (estimates - self._exact) / np.maximum(self._errors * scales(codes), 1e-300)
        errors = np.clip(errors[self._truth], -20, 20)
        return [hits, len(errors), np.square(errors - errors.mean()).sum()]


def _nearest_others(scores: Array) -> tuple[Array, Array]:
    """For square `scores`: which others are each row's nearest, and the (n, 1) limits that they meet."""
    others = scores + np.diag(np.full(len(scores), np.inf))
    limits = np.partition(others, _NEIGHBOURS - 1, axis=1)[:, _NEIGHBOURS - 1, None]
    return others <= limits, limits
