"""Training fits an automatic `nbits` to the number of directions in which neighbours differ."""

import numpy as np
import pytest
from support import exact_scores, recall

from tash_index import TASHIndex, build, clone_index, read_index
from tash_index.batch import build_index
from tash_index.encoder.lists.dimension import local_dimension

D, LEAST_BITS = 320, 192


def rows(count, dimension, seed=0):
    """Spread evenly in a subspace."""
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((D, dimension))).Q
    return (np.random.default_rng(seed).standard_normal((count, dimension)) @ axes.T).astype(np.float32)


NARROW, WIDE = rows(1500, 20), rows(1500, D)


def dimension_of(x):
    return local_dimension(x, np.random.default_rng(0))


@pytest.mark.parametrize("dimension", [4, 150, D])
def test_the_dimension_of_a_subspace(dimension):
    assert dimension_of(rows(1500, dimension) + 100) == pytest.approx(dimension, rel=0.15, abs=4)


def test_a_few_strong_axes_or_a_hub_do_not_hide_the_others():
    assert dimension_of(WIDE + 3 * rows(1500, 4, seed=1)) > 0.75 * D
    assert dimension_of(np.vstack([WIDE[:1000], 0.4 * WIDE[1000]])) > 0.75 * D


def test_clusters_do_not_hide_the_dimension_within_them():
    assert dimension_of(WIDE + 50 * NARROW[np.arange(1500) % 3]) > 0.85 * D


@pytest.mark.parametrize("x", [WIDE[:1], WIDE[:20], np.repeat(WIDE[:50], 4, axis=0), np.zeros((99, D))])
def test_too_few_distinct_rows_say_nothing(x):
    assert dimension_of(x) == 0


def test_only_an_open_nbits_is_fitted():
    assert (build(NARROW).nbits, build(WIDE).nbits) == (LEAST_BITS, D)
    for given in ({"nbits": LEAST_BITS, "nlist": "auto"}, {"nlist": 8}):
        index = TASHIndex(D, rerank="sq8", **given)
        index.train(WIDE)
        assert index.nbits == LEAST_BITS


def test_a_saved_index_is_fitted_again_and_still_takes_its_earlier_codes_and_clones():
    earlier = build(NARROW)
    index = clone_index(earlier)
    codes = index.sa_encode(NARROW[:10])
    index.reset()
    index.add(WIDE)
    index.retrain()
    assert index.nbits == D and index.encode(WIDE[:1]).shape == (1, D // 8)

    index.add_sa_codes(codes)
    index.merge_from(earlier, add_id=1510)
    x, queries = np.vstack([WIDE, NARROW[:10], NARROW]), rows(100, D, seed=1)
    assert recall(clone_index(index).search(queries, 10)[1], exact_scores(queries, x, "l2")) >= 0.93


def test_a_batch_build_is_fitted_too(tmp_path):
    np.save(tmp_path / "x.npy", WIDE)
    report = build_index(tmp_path / "x.npy", tmp_path / "index.arrow")
    assert report.layout.nbits == read_index(tmp_path / "index.arrow").nbits == D
