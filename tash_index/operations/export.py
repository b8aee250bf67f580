"""Native FAISS indexes that find what an index finds, for programs that have only FAISS."""

from collections.abc import Iterator, Sequence
from typing import Any

import faiss
import numpy as np

from ..base.arrays import Array
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, Collection
from ..encoder.space import Space
from ..search.parameters import SearchParameters
from .export_lists import SignsInLists
from .export_trial import Trial

_VALUES_PER_BATCH = 1 << 22
_FINER = {"sq8": ("SQ8", "SQfp16", "Flat"), "fp16": ("SQfp16", "Flat"), "float32": ("Flat",)}
_WHOLE_BYTES = "SQ8_direct"  # exact for whole numbers from 0 to 255, as sq8 is


def to_faiss(collection: Collection, nprobe: int, settings: SearchParameters) -> Any:
    """The live rows under their ids, with counts that reach the recall of `settings`."""
    if collection.store is not None and collection.layout.nlist is not None:
        transforms, index = _lists(collection, nprobe, settings)
    elif collection.vectors is not None:
        transforms = []
        index = _with_ids(collection, _vectors(collection, Trial(collection, settings)))
    else:
        transforms, index = _decoded(collection)
    return behind([*_space_transforms(collection.space), *transforms], index)


def behind(transforms: Sequence[Any], index: Any) -> Any:
    """A native `index` that first applies these FAISS transforms, in order."""
    if transforms:
        index = faiss.IndexPreTransform(index)
        for transform in reversed(transforms):
            index.prepend_transform(transform)
    return index


def _lists(collection: Collection, nprobe: int, settings: SearchParameters) -> tuple[list[Any], Any]:
    """Inverted lists, inside an `IndexRefine` if there is a rerank store."""
    reranked = collection.vectors is not None
    lists = SignsInLists(collection)
    for rows in _batches(collection):
        # An IndexRefine knows items by their positions.
        lists.add(
            rows, lists.index.ntotal + np.arange(len(rows)) if reranked else collection.ids.ids_of(rows)
        )
    transform = _linear(lists.matrix, -lists.matrix @ lists.origin)
    trial = Trial(collection, settings)
    fine = _vectors(collection, trial) if reranked else None
    lists.index.nprobe = trial.needed_nprobe(transform, lists.index, nprobe)
    if fine is None:
        return [transform], lists.index
    base = behind([transform], lists.index)
    refined = faiss.IndexRefine(base, fine)
    refined.k_factor = trial.needed_k_factor(base)
    return [], _with_ids(collection, refined)


def _vectors(collection: Collection, trial: Trial) -> Any:
    """A flat index of the rerank store's vectors, in the smallest form that keeps the recall."""
    assert collection.vectors is not None
    layout = collection.layout
    metric = faiss.METRIC_L2 if layout.metric == "l2" else faiss.METRIC_INNER_PRODUCT

    def batches() -> Iterator[Array]:
        return (collection.space.apply(collection.reconstruct(rows)) for rows in _batches(collection))

    bounds = np.zeros((2, layout.d), np.float32)  # the least and the greatest of each column
    is_whole = True
    for number, x in enumerate(batches()):
        both = np.vstack([x, bounds]) if number else x
        bounds = np.stack([both.min(axis=0), both.max(axis=0)])
        is_whole = is_whole and np.array_equal(x, np.clip(np.rint(x), 0, 255))
    for description in [_WHOLE_BYTES] if is_whole and collection.ntotal else _FINER[collection.vectors.kind]:
        index = faiss.index_factory(layout.d, description, metric)
        index.train(bounds)
        if trial.adopts(index):
            break
    for x in batches():
        index.add(x)
    return index


def _decoded(collection: Collection) -> tuple[list[Any], Any]:
    """A Hamming store's vectors. Under L2, one more dimension, zero in queries, holds their offsets."""
    store = collection.trained_store("to_faiss")
    d = collection.layout.d
    is_l2 = collection.layout.metric == "l2"

    def vectors(rows: Array) -> Array:
        codes = store.codes(rows)
        decoded = store.decode(codes)
        return np.column_stack([decoded, np.sqrt(store.score_offsets(codes))]) if is_l2 else decoded

    index = faiss.IndexFlatL2(d + 1) if is_l2 else faiss.IndexFlatIP(d)
    for rows in _batches(collection):
        index.add(map_rows(vectors, rows, CHUNK))
    return [faiss.RemapDimensionsTransform(d, d + 1, False)] if is_l2 else [], _with_ids(collection, index)


def _with_ids(collection: Collection, index: Any) -> Any:
    """An id map around a filled `index` of the live rows."""
    count = index.ntotal
    index.ntotal = 0  # the constructor accepts only an empty index
    mapped = faiss.IndexIDMap2(index)
    mapped.ntotal = index.ntotal = count
    faiss.copy_array_to_vector(collection.ids.ids_of(collection.ids.live_rows()), mapped.id_map)
    mapped.construct_rev_map()
    return mapped


def _batches(collection: Collection) -> Iterator[Array]:
    """The live rows."""
    live = collection.ids.live_rows()
    step = _VALUES_PER_BATCH // collection.layout.d
    return (live[start : start + step] for start in range(0, len(live), step))


def _linear(matrix: Array, shift: Array) -> Any:
    """x -> matrix @ x + shift."""
    transform = faiss.LinearTransform(matrix.shape[1], len(matrix), True)
    faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), transform.A)
    faiss.copy_array_to_vector(shift.astype(np.float32), transform.b)
    transform.is_trained = True
    return transform


def _space_transforms(space: Space) -> list[Any]:
    """As `Space.apply_to_queries`."""
    normalising = [faiss.NormalizationTransform(len(space.origin))] if space.metric == "cosine" else []
    transforms = []
    if space.matrix is not None:
        transforms.append(_linear(space.matrix.T, -space.origin.astype(np.float64) @ space.matrix))
    transforms += normalising
    if space.query_map is not None:
        transforms += [_linear(space.query_map.matrix.T, space.query_map.shift), *normalising]
    return transforms
