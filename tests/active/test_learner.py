"""Choosing pairs: the supplement's distance and MMD, and `ActiveLearner`."""

import itertools

import numpy as np
import pytest
from test_refine import QUERIES, D, N, X, Y, filled, labels, precision

from tash_index import TASHIndex, clone_index, faiss
from tash_index.active import ActiveLearner, Candidates, Criteria, at_random
from tash_index.active.mmd import pair_distance, pair_kernel
from tash_index.encoder.pairs.linear_map import unit_rows


def oracle(pairs):
    return Y[pairs[:, 0]] == Y[pairs[:, 1]]


def distinct(pairs):
    return {frozenset(pair) for pair in pairs.tolist()}


def random_pairs(count, seed):
    return unit_rows(np.random.default_rng(seed).standard_normal((2, count, 5)))


def candidates(pool, labelled, probability=None):
    count = pool.shape[1]
    probability = np.full(count, 0.5) if probability is None else probability
    return Candidates(np.zeros((count, 2)), probability, pool, labelled, np.random.default_rng(0))


@pytest.mark.parametrize("binary", [False, True])
def test_the_pair_distance_is_a_metric_on_unordered_pairs(binary):
    x = np.sign(random_pairs(40, 0)) if binary else random_pairs(40, 0)
    distances = pair_distance(x, x)
    unordered = [{tuple(a), tuple(b)} for a, b in zip(*x, strict=True)]
    np.testing.assert_array_equal(distances > 0, [[p != q for q in unordered] for p in unordered])
    assert distances.min() == 0
    np.testing.assert_allclose(distances, distances.T)
    np.testing.assert_allclose(distances, pair_distance(x, x[::-1]))
    assert (distances[:, None, :] <= distances[:, :, None] + distances[None] + 1e-12).all()


def test_the_kernel_takes_the_better_matching():
    (a, b), (c, d) = x, t = random_pairs(9, 0), random_pairs(7, 1)
    np.testing.assert_allclose(pair_kernel(x, t), np.maximum(a @ c.T + b @ d.T, a @ d.T + b @ c.T))


def squared_mmd(pool, labelled, chosen):
    """From its definition, between the labelled and chosen pairs and the rest of the pool."""
    both = np.concatenate([pool, labelled], axis=1)
    rest = np.isin(np.arange(both.shape[1]), np.setdiff1d(np.arange(pool.shape[1]), chosen))
    weights = np.where(rest, -1 / rest.sum(), 1 / (~rest).sum())
    return weights @ pair_kernel(both, both) @ weights


@pytest.mark.parametrize("count", [1, 3])
def test_greedy_mmd_against_brute_force(count):
    ranks = []
    for seed in range(10):
        pool, labelled = random_pairs(10, seed), random_pairs(4, 100 + seed)
        chosen = Criteria(0, 1, 0)(candidates(pool, labelled), count)
        every = [squared_mmd(pool, labelled, some) for some in itertools.combinations(range(10), count)]
        ranks.append(np.sum(every < squared_mmd(pool, labelled, chosen) - 1e-12))
    assert np.median(ranks) == 0 and max(ranks) <= (0 if count == 1 else 6)  # of 120


def test_uncertainty_picks_even_chances_and_diversity_avoids_copies():
    pool = random_pairs(3, 0)[:, [0, 0, 1, 1, 2, 2]]
    view = candidates(pool, pool[:, :1], np.array([0.1, 0.5, 0.99, 0.6, 0.2, 0.8]))
    assert Criteria(1, 0, 0)(view, 2).tolist() == [1, 3]
    assert sorted(Criteria(0, 0, 1)(view, 2) // 2) == [1, 2]


@pytest.mark.parametrize("groups", [True, False])
def test_a_run_improves_search_and_is_undone_in_one_step(groups):
    active = filled()
    report = ActiveLearner(active, groups=groups).run(oracle, budget=300)
    assert report.labels == 300 and precision(active) > precision(filled()) + 0.3
    active.undo_refine()
    assert len(ActiveLearner(active).labels[0]) == 0 and precision(active) == precision(filled())


def test_active_labels_teach_more_than_random_ones():
    gains = []
    for seed in range(3):
        active, passive = filled(), filled()
        ActiveLearner(active, seed=seed).run(oracle, budget=200)
        passive.refine(*labels(200, seed))
        gains.append(precision(active) - precision(passive))
    assert np.mean(gains) > 0


@pytest.mark.parametrize("groups", [True, False])
def test_a_likeness_without_classes_is_learned_too(groups):
    def alike(pairs):
        return np.linalg.norm(X[pairs[:, 0], 4:6] - X[pairs[:, 1], 4:6], axis=1) < 1.2

    def share_alike(index):
        found = index.search(QUERIES, 10)[1]
        return np.mean(np.linalg.norm(X[found, 4:6] - QUERIES[:, None, 4:6], axis=2) < 1.2)

    index = filled()
    ActiveLearner(index, groups=groups).run(alike, budget=400)
    assert share_alike(index) > share_alike(filled()) + 0.15


@pytest.mark.parametrize("seed", range(3))
def test_a_coin_flipping_oracle_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    assert ActiveLearner(filled(), seed=seed).run(lambda p: rng.random(len(p)) < 0.5, 400).kept_old_model


def test_no_pair_is_asked_twice_even_by_a_new_learner_on_a_saved_index():
    index, asked = TASHIndex(D), []
    index.add_with_ids(X[:24], np.r_[np.arange(20), np.arange(4)])

    def moody(pairs):
        asked.extend(pairs)
        return [None if a % 3 == 0 else Y[a] == Y[b] for a, b in pairs]

    for _ in range(3):
        index = clone_index(index)
        report = ActiveLearner(index).run(moody, budget=80, batch=30)
    assert len(asked) == len(distinct(np.array(asked))) == 20 * 19 // 2
    assert report.labels == sum(a % 3 != 0 for a, _ in asked)
    assert ActiveLearner(index).propose(5).shape == (0, 2)


def test_open_and_skipped_questions_are_not_repeated():
    learner = ActiveLearner(filled())
    first = learner.propose(60)
    learner.teach(first, oracle(first))
    second, third = learner.propose(450), learner.propose(50)
    assert len(distinct(np.r_[first, second, third])) == 560 and second.dtype == np.int64
    fresh = ActiveLearner(clone_index(learner.index))
    skipped = fresh.propose(50)
    fresh.skip(skipped)
    assert not distinct(skipped) & distinct(ActiveLearner(clone_index(fresh.index)).propose(200))


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_oracles_exception_loses_no_answer(error):
    learner, answered = ActiveLearner(filled()), []

    def tiring(pairs):
        if len(answered) >= 150:
            raise error
        answered.extend(pairs.tolist())
        return oracle(pairs)

    with pytest.raises(error):
        learner.run(tiring, budget=1000)
    assert learner.labels[0].tolist() == answered and precision(learner.index) > precision(filled())


def test_the_strategy_is_replaceable_and_checked():
    def lowest_ids(pool, count):
        return np.argsort(pool.pairs.max(axis=1))[:count]

    assert ActiveLearner(filled(), strategy=lowest_ids).propose(10).max() < N / 5
    assert len(ActiveLearner(filled(), strategy=at_random).propose(10)) == 10
    with pytest.raises(ValueError, match="10 distinct positions"):
        ActiveLearner(filled(), strategy=lambda pool, count: [0] * count).propose(10)


def test_an_index_of_codes_alone_needs_vectors_that_still_match():
    index = filled(rerank=None)
    with pytest.raises(ValueError, match="vectors="):
        ActiveLearner(index)
    learner = ActiveLearner(index, vectors=X)
    assert not learner.run(oracle, budget=200).kept_old_model
    index.remove_ids([0])
    index.add(QUERIES[:1])
    with pytest.raises(ValueError, match="items have changed"):
        learner.propose(5)


def test_proposals_follow_additions_and_removals():
    learner = ActiveLearner(index := TASHIndex(D))
    assert learner.propose(5).shape == (0, 2)
    index.add(X)
    learner.run(oracle, budget=100)
    index.remove_ids(np.arange(N // 2))
    assert learner.propose(100).min() >= N // 2


@pytest.mark.parametrize("groups", [True, False])
def test_many_questions_are_about_what_searches_return(groups):
    index = filled()
    learner = ActiveLearner(index, groups=groups, strategy=at_random)
    for count in (50, 50, 100):
        pairs = learner.propose(count)
        learner.record(pairs, oracle(pairs))
    found = index.search(X, 11)[1]
    returned = [a in found[b] or b in found[a] for a, b in pairs]
    assert np.mean(returned) > 0.15  # 0.03 of random pairs are


def test_an_oracle_that_agrees_with_the_distances_changes_nothing():
    limit = np.median(np.linalg.norm(X[1:] - X[:-1], axis=1)) * 0.75
    report = ActiveLearner(filled()).run(
        lambda p: np.linalg.norm(X[p[:, 0]] - X[p[:, 1]], axis=1) < limit, 600
    )
    assert report.kept_old_model


def test_answers_about_items_removed_meanwhile_are_counted_and_the_rest_kept():
    learner = ActiveLearner(filled())
    pairs = learner.propose(50)
    learner.index.remove_ids(pairs[0, :1])
    gone = np.count_nonzero((pairs == pairs[0, 0]).any(axis=1))
    assert learner.record(pairs, oracle(pairs)) == gone and len(learner.labels[0]) == 50 - gone


@pytest.mark.parametrize("width", [D, D + 4])
def test_vectors_pass_through_a_faiss_transform(width):
    x, queries = (np.pad(rows, ((0, 0), (0, width - D))) for rows in (X, QUERIES))
    index = faiss.IndexPreTransform(faiss.PCAMatrix(width, D, 0, True), faiss.IndexPQ(D, 8, 8))
    index.train(x)
    index.add(x)
    before = precision(index, queries=queries)
    assert not ActiveLearner(index, vectors=x).run(oracle, budget=300).kept_old_model
    assert precision(index, queries=queries) > before + 0.25
