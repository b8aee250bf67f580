"""The parts of the learned maps, against plain definitions."""

import numpy as np
import pytest
from scipy.special import log_softmax

from tash_index.encoder.pairs.blends import FOR_WHOLE_KINDS
from tash_index.encoder.pairs.from_clicks import gradient
from tash_index.encoder.pairs.from_groups import find_groups, form_from_groups
from tash_index.encoder.pairs.from_pairs import PairLoss
from tash_index.encoder.pairs.groups import Groups, cluster
from tash_index.encoder.pairs.guard import p_value
from tash_index.encoder.pairs.linear_map import Basis, unit_rows
from tash_index.encoder.pairs.rankings import is_gain, rank_answers, tally

METRICS = pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])


def test_the_pair_loss_has_the_gradient_that_it_says():
    rng = np.random.default_rng(0)
    loss = PairLoss(np.full(30, 1 / 30), rng.standard_normal((300, 30)) / 4, rng.random(300) < 0.4)
    theta = loss.start() + rng.standard_normal(len(loss.start()))
    for direction in (*np.eye(3, len(theta)), unit_rows(rng.standard_normal(len(theta)))):
        above, below = (loss(theta + step * direction)[0] for step in (0.001, -0.001))
        assert loss(theta)[1] @ direction == pytest.approx((above - below) / 0.002, rel=0.01)


@METRICS
def test_the_click_gradient_is_that_of_the_softmax_loss(metric):
    rng = np.random.default_rng(0)
    queries, direction = rng.standard_normal((2, 5, 4))
    points = unit_rows(rng.standard_normal((9, 4)))
    wanted = np.arange(5)
    excused = np.eye(5, 9, 2, bool)

    def loss(moved):
        moved = unit_rows(moved) if metric == "cosine" else moved
        nearness = -np.square(moved[:, None] - points).sum(axis=2) if metric == "l2" else moved @ points.T
        return -log_softmax(np.where(excused, -np.inf, 3 * nearness), axis=1)[wanted, wanted].sum()

    slope = (loss(queries + 1e-5 * direction) - loss(queries - 1e-5 * direction)) / 2e-5
    multiple = 6 if metric == "l2" else 3
    assert multiple * np.vdot(
        gradient(queries, points, wanted, excused, 3, metric), direction
    ) == pytest.approx(slope)


@pytest.mark.parametrize("d", [20, 400])
def test_the_map_measures_by_the_form_within_the_axes(d):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 20), np.float32) @ rng.standard_normal((20, d), np.float32) + 1
    basis = Basis(x, "l2", rng)
    factor = rng.standard_normal((len(basis.variances),) * 2)
    form = factor @ factor.T + np.eye(len(factor))
    learned = basis.linear_map(form)
    mapped = learned.apply(x)
    np.testing.assert_allclose(mapped, (x - learned.origin) @ learned.matrix(), atol=1e-3)
    gaps = np.diff(basis.coordinates(x), axis=0)
    ratios = np.square(np.diff(mapped, axis=0)).sum(axis=1) / (gaps @ form * gaps).sum(axis=1)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-3)


def test_groups_teach_a_telling_axis_that_is_far_down_the_spectrum():
    rng = np.random.default_rng(0)
    kind = np.arange(900) % 2
    x = rng.standard_normal((900, 120), np.float32)
    x[:, -1] = kind - 0.5  # the quietest of all
    basis = Basis(x, "l2", rng)
    points = basis.coordinates(x)
    groups, _ = find_groups(basis, points, np.c_[np.arange(898), np.arange(2, 900)], np.ones(898, bool))
    gains = np.linalg.norm(
        basis.linear_map(form_from_groups(basis, points, groups, FOR_WHOLE_KINDS)).matrix(), axis=1
    )
    assert gains[-1] > 10 * gains[:-1].max()


def test_a_tally_counts_the_first_results_and_the_pairs_in_order():
    rng = np.random.default_rng(0)
    truth = rng.integers(-1, 2, size=(4, 150))
    truth[0] = np.abs(truth[0])
    truth[1, 20:] = -1
    truth[3] = 1  # says nothing of any order
    distances = rng.random(truth.shape)
    first, hits, auc = tally(truth, [distances])
    assert len(first) == 3 and first[0] == 10 and first[1] == np.ceil(np.sum(truth[1] == 1) / 3)
    for row in range(3):
        known = truth[row][distances[row].argsort()]
        assert hits[row, 0] == known[known >= 0][: int(first[row])].sum()
        in_order = distances[row, truth[row] == 1, None] < distances[row, truth[row] == 0]
        assert auc[row, 0] == pytest.approx(in_order.mean())


def test_an_item_with_many_labelled_results_is_ranked_by_itself():
    edges = np.c_[np.arange(20) % 2, np.arange(20) + 2]
    similar = np.arange(20) < 6
    distances = np.arange(20) + 100 * edges[:, 0]  # all of one item's results are nearer than the other's
    first, hits, auc = rank_answers(edges, similar, distances[None])
    assert first.tolist() == hits[:, 0].tolist() == auc[:, 0].tolist() == [1, 1]


def test_between_equally_good_models_a_gain_is_as_rare_as_its_margin_says():
    rng = np.random.default_rng(0)
    edges = np.arange(600).reshape(-1, 2)
    gains = []
    for _ in range(400):
        similar = rng.random(300) < 0.15
        hits = rank_answers(edges, similar, rng.standard_normal((2, 300)) - similar).hits
        gains.append(is_gain(*hits.T, margin=1))
    assert 0.08 < np.mean(gains) < 0.22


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
    pairs = rng.integers(60, size=(500, 2))
    chances = Groups(points, chains, np.ones(57, bool)).chances(points, pairs)
    np.testing.assert_allclose(chances, y[pairs[:, 0]] == y[pairs[:, 1]], atol=0.05)
