"""Scores against stored bytes, which are summed in integers, agree with float64 NumPy."""

import numpy as np
import pytest
from support import exact_scores

from tash_index.encoder.space import Space
from tash_index.stores.exhaustive import ExhaustiveSearcher
from tash_index.stores.rerank import RerankStore, choose_centre


def scored(x, queries, metric):
    """The kernel's scores and NumPy's, of the rows as they are stored, both in the kernel's order."""
    space = Space(metric, x.shape[1])
    store = RerankStore("sq8", space, choose_centre("sq8", x))
    store.append(store.encode(x))
    every = np.arange(len(x))
    scores, rows = ExhaustiveSearcher(store).best(
        space.apply(queries), np.tile(every, (len(queries), 1)), len(x)
    )
    return scores, np.take_along_axis(
        exact_scores(queries, store.decode(store.codes(every)), metric), rows, 1
    )


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("d", [63, 64, 65, 127, 200, 4096, 4097])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (3, 1e-12), (3, 1e12), (1000, 1)])
def test_any_dimension_offset_and_scale(metric, d, offset, scale):
    x = np.float32((np.random.default_rng(d).standard_normal((25, d)) + offset) * scale)
    scores, expected = scored(x[:20], x[20:], metric)
    np.testing.assert_allclose(scores, expected, rtol=2e-5, atol=2e-4 * expected.std())
    assert (np.diff(expected) > -1e-3 * expected.std() - 1e-6 * abs(expected[:, 1:]) * (metric == "ip")).all()


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("d", [100, 4096])
def test_integers_are_exact_up_to_the_largest_sums(metric, d):
    x = np.random.default_rng(0).integers(256, size=(8, d)).astype(np.float32)
    x[:2, 1:], x[:2, 0] = 255, 0
    queries = np.vstack([x, x[:1] * 125, -x[:1] * 125])
    scores, expected = scored(x, queries, metric)
    np.testing.assert_array_equal(scores, expected.astype(np.float32))


def test_rows_with_offsets_of_their_own_keep_their_small_distances():
    rng = np.random.default_rng(0)
    x = np.float32(rng.standard_normal((40, 96)) + 5000 * (np.arange(40) % 2)[:, None])
    scores, expected = scored(x[:30], x[30:], "l2")
    np.testing.assert_allclose(scores, expected, rtol=1e-3)
