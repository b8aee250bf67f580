"""Encoding and decoding against plain NumPy."""

import numpy as np
import pytest

from tash_index import TASHIndex
from tash_index.encoder.lists.model import UNBIASED, scales, trailer
from tash_index.kernels.blocks import BIAS_UNIT
from tash_index.kernels.clusters import choose_further
from tash_index.kernels.scan import reciprocal


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize(("d", "nbits"), [(3, 8), (70, 8), (70, 88)])
def test_codes_follow_the_model(metric, d, nbits):
    x = np.random.default_rng(0).normal(1, 1, (300, d)).astype(np.float32)
    index = TASHIndex(d, nbits, nlist=5, metric=metric)
    index.train(x)
    index.add(x)
    store, x = index._collection.store, index._collection.space.apply(x)
    model, codes = store.quantizer.model, store.encode(x)
    lists = trailer(codes)["list"].copy()
    assert metric == "ip" or np.array_equal(lists, model.centroids.routing.nearest(x)[0][:, 0])

    signs = 2.0 * np.unpackbits(codes[:, :-8], axis=1, bitorder="little") - 1
    directions = signs @ model.frame.columns.floats(model.frame.basis)[model.frame.storage_order]
    stored = ((~trailer(codes)["scale"]).astype(np.uint32) << 15).view(np.float32)
    assert np.array_equal(scales(codes), stored)
    anchors = model.anchors(lists)
    stretch = 0 if model.is_l2 else stored * trailer(codes)["bias"] * BIAS_UNIT / model.radii[lists]
    expected = model.origin + anchors + anchors * np.reshape(stretch, (-1, 1)) + stored[:, None] * directions
    np.testing.assert_allclose(model.decode(codes), expected, atol=1e-5)
    assert np.array_equal([index.reconstruct(row) for row in range(len(x))], model.decode(codes))

    # An unbiased scale makes the decoded residual as long as the true one, along the true one.
    unbiased = model.encode_under(x, lists[:, None], np.array([UNBIASED]))[0]
    residuals = model.centroids.residuals(x, lists)
    ratios = scales(unbiased) * (directions * residuals).sum(axis=1) / np.square(residuals).sum(axis=1)
    assert np.median(ratios) == pytest.approx(1, abs=0.02)


def test_each_further_list_is_near_and_off_the_residuals_before_it():
    rng = np.random.default_rng(0)
    x, centre, centred = (rng.standard_normal(shape, np.float32) for shape in ((50, 21), 21, (30, 21)))
    candidates = rng.permuted(np.tile(np.arange(30, dtype=np.int32), (50, 1)), axis=1)[:, :9].copy()
    residuals = (x - centre)[:, None] - centred[candidates]
    losses, chosen, every = np.square(residuals).sum(axis=2), np.zeros(50, int), np.arange(50)
    lists = np.empty((50, 3), np.int32)
    choose_further(x, centre, centred, 2.0, candidates, lists)
    for found in lists.T:
        assert np.array_equal(found, candidates[every, chosen])
        along = np.einsum("nd,ncd->nc", residuals[every, chosen], residuals)
        losses += 2 * along**2 / along[every, chosen, None]
        losses[every, chosen] = np.inf
        chosen = losses.argmin(axis=1)


@pytest.mark.parametrize("copies", [1, 2, 3])
def test_a_reciprocal_divides_the_largest_entries_exactly(copies):
    entries = np.arange(2**31 - 1000, 2**31, dtype=np.uint64)
    np.testing.assert_array_equal(entries * np.uint64(reciprocal(copies)) >> np.uint64(33), entries // copies)
