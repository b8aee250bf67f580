"""Moving the vectors and ids of a FAISS index into a `TASHIndex`. The FAISS index is only read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import faiss
import numpy as np

from ..base.arrays import Array, sample_rows
from ..collection.layout import default_nbits

_VALUES_PER_BATCH = 1 << 27  # the most floats reconstructed at once


class _Items(NamedTuple):
    ids: Array
    take: Callable[[Array], Array]  # from positions in `ids` to float32 vectors
    settings: dict[str, Any]  # what carries over to the new index


def from_faiss(create: Callable[..., Any], index: Any, /, **options: Any) -> Any:
    """`options` go to `create`. The metric, `nlist` and rerank store default to those of `index`."""
    if not isinstance(index, faiss.Index):
        raise TypeError(f"from_faiss takes a native FAISS index of float vectors, not {type(index).__name__}")
    ids, take, settings = _items(index)
    if len(ids) != index.ntotal:
        raise ValueError(f"the index holds {index.ntotal:,} vectors, but {len(ids):,} can be reconstructed")
    nprobe, k_factor = settings.pop("nprobe", 1), settings.pop("k_factor", 1)
    # Re-encoding adds to the error of lossy codes, so never go below the default length.
    settings["nbits"] = max(settings.get("nbits", 0), default_nbits(index.d))
    if options.get("nhash") is not None:
        options.setdefault("nlist", None)
    result = create(index.d, **{"metric": index.metric_type, "nlist": "auto"} | settings | options)
    if len(ids):
        order, step = np.argsort(ids, kind="stable"), _VALUES_PER_BATCH // index.d
        sample = _read(take, order[sample_rows(np.arange(len(ids)), step, np.random.default_rng(0))])
        result.train(sample, expected_rows=len(ids))
        for part in np.split(order, range(step, len(ids), step)):
            result.add_with_ids(sample if len(ids) <= step else _read(take, part), ids[part])
    if nprobe > 1 and "nlist" not in options:
        result.nprobe = nprobe
    if k_factor > 1:
        result.k_factor = k_factor
    return result


def rerank_kind(index: Any) -> str:
    """The rerank store that stands in for a FAISS refinement index."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexFlat):
        return "float32"
    return "fp16" if getattr(index, "code_size", 0) >= 2 * index.d else "sq8"


def _read(take: Callable[[Array], Array], positions: Array) -> Array:
    try:
        return take(positions)
    except RuntimeError as error:
        raise ValueError(f"FAISS cannot reconstruct this index's vectors: {error}") from error


def _items(index: Any) -> _Items:
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        inner = _items(index.index)
        return inner._replace(ids=faiss.vector_to_array(index.id_map)[inner.ids])
    if isinstance(index, faiss.IndexPreTransform):
        return _untransformed(index)
    if isinstance(index, faiss.IndexRefine):
        fine = _items(index.refine_index)
        own = {"rerank": rerank_kind(index.refine_index), "k_factor": index.k_factor}
        return fine._replace(settings=_items(index.base_index).settings | own | {"metric": index.metric_type})
    if isinstance(index, faiss.IndexReplicas) and index.count():
        return _items(index.at(0))
    if isinstance(index, faiss.IndexShards) and index.count():
        return _joined([_items(index.at(n)) for n in range(index.count())], index.successive_ids, index.d)
    settings = {"nbits": 8 * index.pq.code_size} if hasattr(index, "pq") else {}
    if isinstance(index, faiss.IndexIVF):
        return _listed(index, settings | {"nlist": index.nlist, "nprobe": index.nprobe})
    return _Items(np.arange(index.ntotal), index.reconstruct_batch, settings)


def _listed(index: Any, settings: dict[str, Any]) -> _Items:
    """Reads the lists themselves: `reconstruct` would need a direct map, and distinct ids."""
    decoder = next((name for name in ("pq", "aq", "sq") if hasattr(index, name)), None)
    if decoder and isinstance(index, faiss.IndexIVFFastScan) and index.fine_quantizer is None:
        # The constructor sets this pointer, but read_index leaves it null, and FAISS would follow it.
        index.fine_quantizer = getattr(index, decoder)
    lists, ids = index.invlists, [np.empty(0, np.int64)]
    sizes = np.array([lists.list_size(number) for number in range(index.nlist)], np.int64)
    for number in np.flatnonzero(sizes).tolist():
        pointer = lists.get_ids(number)
        ids.append(faiss.rev_swig_ptr(pointer, int(sizes[number])).copy())
        lists.release_ids(number, pointer)
    starts = np.cumsum(sizes) - sizes

    def take(positions: Array) -> Array:
        numbers = np.searchsorted(starts, positions, side="right") - 1
        vectors, offsets = np.empty((len(positions), index.d), np.float32), positions - starts[numbers]
        for number, offset, vector in zip(numbers.tolist(), offsets.tolist(), vectors, strict=True):
            index.reconstruct_from_offset(number, offset, faiss.swig_ptr(vector))
        return vectors

    return _Items(np.concatenate(ids), take, settings)


def _joined(shards: list[_Items], successive_ids: bool, d: int) -> _Items:
    starts = np.cumsum([0, *(len(shard.ids) for shard in shards)])

    def take(positions: Array) -> Array:
        vectors = np.empty((len(positions), d), np.float32)
        for shard, start, stop in zip(shards, starts, starts[1:], strict=False):
            inside = (positions >= start) & (positions < stop)
            vectors[inside] = shard.take(positions[inside] - start)
        return vectors

    ids = [shard.ids + successive_ids * start for shard, start in zip(shards, starts, strict=False)]
    return _Items(np.concatenate(ids), take, shards[0].settings)


def _untransformed(index: Any) -> _Items:
    ids, take, settings = _items(index.index)
    transforms = chain_of(index)
    if transforms and isinstance(transforms[0], faiss.NormalizationTransform):
        settings["metric"] = "cosine"
    return _Items(ids, lambda positions: reversed_through(transforms, take(positions)), settings)


def chain_of(index: Any) -> list[Any]:
    """The transforms of a native `IndexPreTransform`, which they keep alive."""
    transforms = [faiss.downcast_VectorTransform(index.chain.at(n)) for n in range(index.chain.size())]
    for transform in transforms:
        transform.referenced_objects = [index]
    return transforms


def reversed_through(transforms: Sequence[Any], x: Array) -> Array:
    """Vectors that the FAISS transforms take to `x`."""
    for transform in reversed(transforms):
        is_pca = isinstance(transform, faiss.PCAMatrix)
        # FAISS reverses only orthonormal matrices, and marks a whitening PCA as one when it reads a file.
        whitens = is_pca and transform.eigen_power != 0
        if isinstance(transform, faiss.LinearTransform) and (is_pca or not transform.is_orthonormal):
            matrix = faiss.vector_to_array(transform.A).reshape(-1, transform.d_in)[: transform.d_out]
            back = matrix if transform.is_orthonormal and not whitens else np.linalg.pinv(matrix).T
            if is_pca:  # the mean is also the best guess along the dropped directions
                x = x @ back + faiss.vector_to_array(transform.mean)
            else:
                x = (x - (faiss.vector_to_array(transform.b) if transform.have_bias else 0)) @ back
        else:
            x = transform.reverse_transform(x)
    return x
