"""Native FAISS indexes that score as an index's codes do.

Inverted lists under L2 keep their bits, in an `IndexIVFRaBitQ`. That scores a code of signs z with floats
f and g as f + |q - c|² - 2g(q - c)·z/√n, in n dimensions. Put an isometry T in front whose first rows are
Wᵀ/a and whose other rows sum to zero. With z = (b, 1, ..., 1), T(q - c)·z is (q - c)·Wb/a, so g = sa√n and
f = |sWb|² + the row's offset give the score of c + sWb.

Other codes have a second per-row factor, or no list, and are exported as float32 reconstructions.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import faiss
import numpy as np

from ..base.arrays import Array
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, Collection
from ..encoder.lists.model import BinaryModel, scales, trailer
from ..encoder.space import Space

_VALUES_PER_BATCH = 1 << 22


def to_faiss(collection: Collection, nprobe: int, settings: Any = None) -> Any:
    """The live rows under their ids. An untrained index is exported exactly; a rerank store is left out."""
    if collection.store is None or collection.layout.nlist is None:
        transforms, index = _flat(collection)
    else:
        transforms, index = (_signs_in_lists if collection.layout.metric == "l2" else _lists)(collection)
        index.nprobe = min(nprobe, index.nlist)
    return behind([*_space_transforms(collection.space), *transforms], index)


def behind(transforms: Sequence[Any], index: Any) -> Any:
    """A native `index` that first applies these FAISS transforms, in order."""
    if transforms:
        index = faiss.IndexPreTransform(index)
        for transform in reversed(transforms):
            index.prepend_transform(transform)
    return index


def centroids(collection: Collection) -> Array:
    """float32 (nlist, d), for trained inverted lists."""
    coarse = _binary_model(collection).centroids
    return coarse.centre + coarse.centred


def list_numbers(collection: Collection, rows: Array) -> Array:
    """int32 (n,): the list of each of these live rows."""
    if not len(rows):
        return np.empty(0, np.int32)
    return map_rows(lambda some: trailer(_first_codes(collection, some))["list"], rows, CHUNK)


def _first_codes(collection: Collection, rows: Array) -> Array:
    """Of a row that is in two lists, only the code in its nearest."""
    store = collection.trained_store("to_faiss")
    return store.codes(rows)[:, : store.least_code_size(collection.layout)]


def _binary_model(collection: Collection) -> BinaryModel:
    layout = collection.layout
    return BinaryModel.restore(
        collection.trained_store("to_faiss").model(), layout.metric, layout.d, layout.nbits
    )


def _batches(collection: Collection) -> Iterator[tuple[Array, Array]]:
    """The live rows, with their ids."""
    live, step = collection.ids.live_rows(), _VALUES_PER_BATCH // collection.layout.d
    for start in range(0, len(live), step):
        rows = live[start : start + step]
        yield rows, collection.ids.ids_of(rows)


def _linear(matrix: Array, origin: Array) -> Any:
    """x -> matrix @ (x - origin)."""
    transform = faiss.LinearTransform(matrix.shape[1], len(matrix), True)
    faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), transform.A)
    faiss.copy_array_to_vector(-(matrix.astype(np.float64) @ origin).astype(np.float32), transform.b)
    transform.is_trained = True
    return transform


def _space_transforms(space: Space) -> list[Any]:
    transforms = [] if space.matrix is None else [_linear(space.matrix.T, space.origin)]
    if space.metric == "cosine":
        transforms.append(faiss.NormalizationTransform(len(space.origin)))
    return transforms


def _flat(collection: Collection) -> tuple[list[Any], Any]:
    """Under L2, one more dimension, in which every query is zero, carries each row's offset."""
    store, d, is_l2 = collection.store, collection.layout.d, collection.layout.metric == "l2"
    widened = is_l2 and store is not None

    def vectors(rows: Array) -> Array:
        if store is None:
            return collection.space.apply(collection.reconstruct(rows))
        codes = store.codes(rows)
        decoded = store.decode(codes)
        return np.column_stack([decoded, np.sqrt(store.score_offsets(codes))]) if widened else decoded

    index = faiss.IndexIDMap2((faiss.IndexFlatL2 if is_l2 else faiss.IndexFlatIP)(d + widened))
    for rows, ids in _batches(collection):
        index.add_with_ids(map_rows(vectors, rows, CHUNK), ids)
    return [faiss.RemapDimensionsTransform(d, d + 1, False)] if widened else [], index


def _lists(collection: Collection) -> tuple[list[Any], Any]:
    store, (d, _, metric, *_) = collection.trained_store("to_faiss"), collection.layout
    quantizer, points = faiss.IndexFlatIP(d), centroids(collection)
    if metric == "cosine":  # lists are chosen by angle
        faiss.normalize_L2(points)
    quantizer.add(points)
    index = faiss.IndexIVFFlat(quantizer, d, quantizer.ntotal, faiss.METRIC_INNER_PRODUCT)
    for rows, ids in _batches(collection):
        codes = _first_codes(collection, rows)
        _add_to_lists(index, trailer(codes)["list"], map_rows(store.decode, codes, CHUNK), ids)
    return [], index


def _signs_in_lists(collection: Collection) -> tuple[list[Any], Any]:
    from scipy.linalg import helmert

    store, model, d = collection.trained_store("to_faiss"), _binary_model(collection), collection.layout.d
    frame = model.frame
    columns = frame.columns.floats(frame.basis)[frame.storage_order].astype(np.float64)
    bound = 1.1 * float(np.linalg.norm(columns)) or 1.0  # above W's largest singular value
    rest = np.linalg.cholesky(np.eye(d) - columns.T @ columns / bound**2).T
    isometry = np.vstack([columns / bound, helmert(d + 1).T @ rest])
    quantizer = faiss.IndexFlatL2(len(isometry))
    quantizer.add(model.centroids.centred @ isometry.T)
    index = faiss.IndexIVFRaBitQ(quantizer, len(isometry), quantizer.ntotal)
    index.is_trained, index.qb = True, 0  # queries are not rounded

    def converted(codes: Array) -> Array:
        bits, scale = codes[:, : frame.nbits // 8], scales(codes)
        squares = np.square(model.decode(codes, with_centroids=False)).sum(axis=1)
        factors = np.column_stack(
            [squares + store.score_offsets(codes), scale * bound * len(isometry) ** 0.5]
        )
        ones = np.full((len(codes), d // 8 + 1), 255, np.uint8)
        return np.hstack([bits, ones, factors.astype(np.float32).view(np.uint8)])

    for rows, ids in _batches(collection):
        codes = _first_codes(collection, rows)
        _add_to_lists(index, trailer(codes)["list"], map_rows(converted, codes, CHUNK), ids)
    return [_linear(isometry, model.centroids.centre)], index


def _add_to_lists(index: Any, lists: Array, codes: Array, ids: Array) -> None:
    numbers = lists.astype("<u4")[:, None].view(np.uint8)[:, : index.coarse_code_size()]
    index.add_sa_codes(np.hstack([numbers, codes.view(np.uint8)]), ids)
