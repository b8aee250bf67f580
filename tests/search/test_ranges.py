"""Range search on codes so short that their estimates of near rows are far too large."""

import numpy as np
import pytest
from support import as_scores, exact_scores

from tash_index import TASHIndex

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 256)).astype(np.float32) / 16
QUERIES = X[:200] + RNG.normal(size=(200, 256)).astype(np.float32) / 64  # each has one near row


@pytest.mark.parametrize(("metric", "radius"), [("l2", 0.2), ("cosine", 0.9), ("ip", 0.75)])
def test_a_tight_radius_finds_the_near_pairs_and_few_others(metric, radius):
    index = TASHIndex(256, 128, nlist=4, metric=metric)
    index.train(X)
    index.add(X)
    limits, distances, found = index.range_search(QUERIES, radius)
    inside = exact_scores(QUERIES, X, metric) < as_scores(radius, metric)
    hits = inside[np.repeat(np.arange(len(QUERIES)), np.diff(limits).astype(int)), found].sum()
    assert hits > 0.8 * inside.sum() > 150 and hits > 0.9 * len(found)
    assert (as_scores(distances, metric) < as_scores(radius, metric)).all()


def test_queries_with_few_and_with_all_rows_share_a_call():
    index = TASHIndex(1, 8, nlist=1, rerank="float32")
    x = np.append(np.linspace(0, 1, 5000), [50, 51])[:, None]
    index.train(x)
    index.add(x)
    limits, distances, found = index.range_search([[50], [0], [-9], [0.5]], 4)
    assert np.diff(limits).tolist() == [2, 5000, 0, 5000]
    assert sorted(found[2:5002]) == list(range(5000)) and (np.diff(distances[2:5002]) >= 0).all()
