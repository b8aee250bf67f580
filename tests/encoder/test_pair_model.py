"""The parts of the learned map, against plain definitions."""

import numpy as np
import pytest

from tash_index.encoder.pairs.groups import Groups, cluster, unit_rows
from tash_index.encoder.pairs.guard import auc, p_value
from tash_index.encoder.pairs.linear_map import PairModel, Weights


@pytest.fixture(params=["l2", "ip", "cosine"])
def problem(request):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((80, 72), np.float32) + 1
    model = PairModel(x, request.param, rng)
    weights = Weights(0.1 * rng.standard_normal(len(model.identity.theta)), 48)
    return x, model, rng.integers(80, size=(300, 2)), weights


def test_the_gradient_matches_finite_differences(problem):
    (x, model, edges, weights), rng = problem, np.random.default_rng(1)
    items = model.items(x)
    data = items.heads[edges.T].astype(float), items.rest_products(edges), rng.random(len(edges))
    theta, gradient = weights.theta, model.loss(weights, *data)[1]
    for direction in (*np.eye(3, len(theta)), unit_rows(rng.standard_normal(len(theta)))):
        above, below = (model.loss(Weights(theta + h * direction, 48), *data)[0] for h in (0.01, -0.01))
        assert gradient @ direction == pytest.approx((above - below) / 0.02, rel=0.01)


def test_the_matrix_measures_pairs_as_the_model_does(problem):
    x, model, edges, weights = problem
    learned = model.linear_map(weights)
    mapped = (x - learned.origin) @ learned.matrix()
    a, b = (unit_rows(mapped) if model.metric == "cosine" else mapped)[edges.T]
    exact = (-np.square(a - b) if model.metric == "l2" else a * b).sum(axis=1)
    assert np.corrcoef(exact, model.nearness(model.items(x), edges, weights))[0, 1] > 0.99999


def test_auc_counts_pairs_and_halves_ties():
    rng = np.random.default_rng(0)
    scores, similar = rng.integers(5, size=60), rng.random(60) < 0.3
    wins = (np.sign(scores[similar, None] - scores[~similar]) + 1) / 2
    assert auc(scores, similar) == pytest.approx(wins.mean())


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_coin_flips_are_significant_no_more_often_than_the_level_says(share):
    rng = np.random.default_rng(0)
    predictors = list(rng.standard_normal((2, 60, 3)) ** 3)
    p_values = np.array([p_value(predictors, list(rng.random((2, 60)) < share)) for _ in range(1000)])
    assert 0.005 < np.mean(p_values < 0.03) < 0.04
    assert p_value(predictors, [values[:, 1] > values[:, 2] for values in predictors]) < 1e-6


def test_a_wrong_yes_between_two_groups_is_outvoted():
    edges = np.array([[0, 1], [1, 2], [3, 4], [4, 5], [2, 3], [0, 5], [1, 4]])
    parts = cluster(7, edges, np.array([1.2, 1.2, 1.2, 1.2, 1.0, -1, -1]))
    assert sorted(np.flatnonzero(parts == part).tolist() for part in set(parts)) == [
        [0, 1, 2],
        [3, 4, 5],
        [6],
    ]


def test_chains_of_answers_imply_the_pairs_never_asked():
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    points = unit_rows(np.eye(8)[y] + 0.2 * rng.standard_normal((60, 8)))
    chains = np.c_[np.arange(57), np.arange(3, 60)]
    pairs, chances = Groups(points, chains, np.ones(57, bool)).implied(rng)
    assert len(pairs) > 10 * len(chains)
    np.testing.assert_allclose(chances, y[pairs[:, 0]] == y[pairs[:, 1]], atol=0.05)
