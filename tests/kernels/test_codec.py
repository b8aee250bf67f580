import numpy as np
import pytest

from tash_index import TASHIndex
from tash_index.encoder.lists.model import scales, trailer
from tash_index.kernels import codec


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize(("d", "nbits"), [(3, 8), (70, 88)])
def test_the_fused_kernels_agree_with_the_separate_steps(metric, d, nbits):
    x = np.random.default_rng(0).normal(1, 1, (300, d)).astype(np.float32)
    index = TASHIndex(d, nbits, nlist=5, metric=metric)
    index.train(x)
    index.add(x)
    model, x = index._collection.store._model, index._collection.space.apply(x)
    codes = model.encode(x)
    lists = trailer(codes)["list"].copy()
    assert metric == "ip" or np.array_equal(lists, model.centroids.assign(x))
    assert np.array_equal(codes, model.assemble(model.choose_bits(x, lists), model.estimator))
    decoded = model.decode(codes)
    np.testing.assert_allclose(
        decoded, model.expand(codes, model.directions(codes))[0] + model.origin, atol=1e-5
    )
    assert np.array_equal([index.reconstruct(row) for row in range(len(x))], decoded)
    assert codec.mean_scale(codes) == pytest.approx(scales(codes).mean(), rel=1e-5)
