"""The self-join against exact float64 distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import assert_same, clustered, recall

from tash_index.operations import join

X = clustered(2000)
RNG = np.random.default_rng(0)
SETS = {
    "clustered": X,
    "far from the origin": X + np.float32(1000),
    "copies": np.vstack([X[:1500], np.repeat(X[:5], 100, axis=0)]),
    "lengths of all sizes": X * np.exp(3 * RNG.standard_normal((len(X), 1), np.float32)),
    "one dimension": X[:, :1].copy(),
    "all the same": np.ones((600, 5), np.float32),
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize(("k", "target"), [(3, 0.9), (40, 0.98)])
def test_the_recall_is_met_with_exact_ascending_distances(name, k, target):
    x = SETS[name]
    scores, found = join.self_join(x, k, target, 0)
    exact = cdist(x, x, "sqeuclidean")
    np.fill_diagonal(exact, np.inf)
    np.testing.assert_allclose(scores, np.take_along_axis(exact, found, 1), rtol=1e-5)
    assert (np.diff(scores, axis=1) >= 0).all()
    assert recall(found, exact) >= target


def test_threads_do_not_change_the_result(set_threads):
    results = []
    for threads in (1, 4):
        set_threads(threads)
        results.append(join.self_join(SETS["copies"], 10, 0.95, 0))
    assert_same(*results)


def test_it_declines_a_target_it_cannot_measure_and_too_much_work(monkeypatch):
    assert join.self_join(X, 10, 0.9999, 0) is None
    monkeypatch.setattr(join, "_MOST_WORK", 1000)
    assert join.self_join(X, 10, 0.95, 0) is None
