"""How far beyond a radius the codes put the rows that lie just inside it.

A short code ranks best when its estimates are shrunk towards `base`, the score that a row would get with
no bits at all. On average a row with the true score t then gets base - g(base - t), for a gain g below 1.
That spoils no ranking, but it pushes the nearest rows out of a tight radius.
"""

import numpy as np

from ..base.arrays import Array, squared_lengths
from ..collection.collection import Collection
from ..encoder.lists.model import scales, trailer
from ..stores.lists.store import InvertedStore

# Rows outside a radius outnumber those inside, so noise lets in more than it shuts out. Their number is
# taken to grow e-fold with each 1/8 of the span of scores.
_CROWDING = 8.0
_LEAST_COSINE = 0.3  # as in the encoder
_NOISE_COVERED = 1.5  # standard errors, which found 0.98 of exact copies of text embeddings at 128 bits
_CLEARANCE = 3.0  # standard errors: noise alone seldom puts a row so far ahead of the k-th


def allowances(
    collection: Collection, x: Array, scores: Array, nearest: Array, bound: np.float32
) -> Array | int:
    """float32 (n,): what to add to `bound` for each of the (n, d) queries.

    `scores` are the (n, k) best of a search, ascending, and `nearest` the (n,) rows with the first of them.
    """
    store = collection.store
    if collection.vectors is not None or not isinstance(store, InvertedStore) or not np.isfinite(bound):
        return 0
    model = store.quantizer.model
    # A row's squared error is about d times the noise at most, which says more where codes are long.
    least_cosine = max(1 - 2 * x.shape[1] * model.noise, _LEAST_COSINE**2) ** 0.5
    if 1 - least_cosine ** (1 + model.estimator.power) <= model.noise**0.5:  # as the last step would find
        return 0
    queries = collection.space.apply_to_queries(x) - model.origin
    codes = store.first_codes(store.codes(nearest))
    lists = trailer(codes)["list"]
    anchors = model.anchors(lists)
    # |Wb| is the cosine between a residual and its code, and s|Wb| the residual's length times its power.
    decoded = np.sqrt(squared_lengths(model.decode(codes, with_centroids=False)), dtype=np.float64)
    cosines = np.clip(decoded / scales(codes), least_cosine, 1)
    lengths = decoded / cosines**model.estimator.power
    gains = cosines ** (1 + model.estimator.power)
    if model.is_l2:
        distances = np.sqrt(squared_lengths(queries - anchors))
        bases = distances**2 + lengths**2
        spans = 2 * distances * lengths
        uncounted = (1 - model.estimator.error_share) * (1 - cosines**2) * lengths**2
    else:
        bases = -np.einsum("ij,ij->i", queries, anchors)
        along = bases / np.maximum(model.radii[lists], 1e-30)
        spans = np.sqrt(np.maximum(squared_lengths(queries) - along**2, 0)) * lengths
        uncounted = np.zeros_like(spans)
    shrinkage = (1 - gains) * np.minimum(bases - bound, spans) - uncounted
    in_a_crowd = shrinkage - _CROWDING * model.noise / gains * spans
    # Well short of the crowd, a wider cut lets in no strangers, so it can take in the noise too.
    errors = np.sqrt(model.noise) * spans
    in_the_clear = np.minimum(
        shrinkage + _NOISE_COVERED * errors, scores[:, -1] - _CLEARANCE * errors - bound
    )
    allowance = np.maximum(np.maximum(in_a_crowd, in_the_clear), 0)
    # Where noise outweighs shrinkage, as with long codes, a range holds just what `search` puts in it.
    return np.where(shrinkage > errors, allowance, 0).astype(np.float32)
