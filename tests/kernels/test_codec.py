"""Encoding and decoding against plain NumPy."""

import numpy as np
import pytest

from tash_index import TASHIndex
from tash_index.encoder.lists.model import UNBIASED, scales, trailer
from tash_index.kernels.blocks import BIAS_UNIT
from tash_index.kernels.clusters import choose_second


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


def test_the_second_list_is_near_and_off_the_first_residual():
    rng = np.random.default_rng(0)
    x, centre, centred = (rng.standard_normal(shape, np.float32) for shape in ((50, 21), 21, (30, 21)))
    candidates = rng.permuted(np.tile(np.arange(30, dtype=np.int32), (50, 1)), axis=1)[:, :9].copy()
    residuals = (x - centre)[:, None] - centred[candidates]
    along = np.einsum("nd,ncd->nc", residuals[:, 0], residuals)
    losses = np.square(residuals).sum(axis=2) + 2 * along**2 / along[:, :1]
    expected = np.take_along_axis(candidates, 1 + losses[:, 1:].argmin(axis=1)[:, None], 1)[:, 0]
    choose_second(x, centre, centred, 2.0, candidates)
    assert np.array_equal(candidates[:, 1], expected)
