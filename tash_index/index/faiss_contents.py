"""Reading the ids, vectors and settings of any native FAISS index, without changing it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import faiss
import numpy as np

from ..base.arrays import Array


class Contents(NamedTuple):
    ids: Array  # int64 (n,), in the order in which the index holds them
    take: Callable[[Array], Array]  # from places in `ids` to float32 (m, d) vectors
    settings: dict[str, Any]  # what carries over to a new index
    code_size: int  # the bytes that `take` has to go on for each vector
    positions: Array | None = None  # int64 (n,): beneath an id map, the order in which the items were added


def rerank_kind(index: Any) -> str:
    """The rerank store that stands in for a FAISS refinement index."""
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexFlat):
        return "float32"
    return "fp16" if getattr(index, "code_size", 0) >= 2 * index.d else "sq8"


def contents_of(index: Any) -> Contents:
    index = faiss.downcast_index(index)
    if isinstance(index, faiss.IndexIDMap):
        inner = contents_of(index.index)
        return inner._replace(ids=faiss.vector_to_array(index.id_map)[inner.ids], positions=inner.ids)
    if isinstance(index, faiss.IndexPreTransform):
        return _untransformed(index)
    if isinstance(index, faiss.IndexRefine):
        fine = contents_of(index.refine_index)
        own = {"rerank": rerank_kind(index.refine_index), "k_factor": index.k_factor}
        return fine._replace(
            settings=contents_of(index.base_index).settings | own | {"metric": index.metric_type}
        )
    if isinstance(index, faiss.IndexReplicas) and index.count():
        return contents_of(index.at(0))
    if isinstance(index, faiss.IndexShards) and index.count():
        return _joined(
            [contents_of(index.at(n)) for n in range(index.count())], index.successive_ids, index.d
        )
    settings = {"nbits": 8 * index.pq.code_size} if hasattr(index, "pq") else {}
    if isinstance(index, faiss.IndexIVF):
        return _listed(index, settings | {"nlist": index.nlist, "nprobe": index.nprobe})
    storage = faiss.downcast_index(getattr(index, "storage", None) or index)  # a graph's vectors
    code_size = getattr(storage, "code_size", 0)
    return Contents(np.arange(index.ntotal), index.reconstruct_batch, settings, code_size)


def _listed(index: Any, settings: dict[str, Any]) -> Contents:
    """Reads the lists themselves: `reconstruct` would need a direct map, and distinct ids."""
    decoder = next((name for name in ("pq", "aq", "sq") if hasattr(index, name)), None)
    if decoder and isinstance(index, faiss.IndexIVFFastScan) and index.fine_quantizer is None:
        # The constructor sets this pointer, but read_index leaves it null, and FAISS would follow it.
        index.fine_quantizer = getattr(index, decoder)
    lists = index.invlists
    ids = [np.empty(0, np.int64)]
    sizes = np.array([lists.list_size(number) for number in range(index.nlist)], np.int64)
    for number in np.flatnonzero(sizes).tolist():
        pointer = lists.get_ids(number)
        ids.append(faiss.rev_swig_ptr(pointer, int(sizes[number])).copy())
        lists.release_ids(number, pointer)
    starts = np.cumsum(sizes) - sizes

    def take(places: Array) -> Array:
        numbers = np.searchsorted(starts, places, side="right") - 1
        offsets = places - starts[numbers]
        vectors = np.empty((len(places), index.d), np.float32)
        for number, offset, vector in zip(numbers.tolist(), offsets.tolist(), vectors, strict=True):
            index.reconstruct_from_offset(number, offset, faiss.swig_ptr(vector))
        return vectors

    return Contents(np.concatenate(ids), take, settings, index.code_size)


def _joined(shards: list[Contents], successive_ids: bool, d: int) -> Contents:
    starts = np.cumsum([0, *(len(shard.ids) for shard in shards)])

    def take(places: Array) -> Array:
        vectors = np.empty((len(places), d), np.float32)
        for shard, start, stop in zip(shards, starts, starts[1:], strict=False):
            inside = (places >= start) & (places < stop)
            vectors[inside] = shard.take(places[inside] - start)
        return vectors

    ids = [shard.ids + successive_ids * start for shard, start in zip(shards, starts, strict=False)]
    return Contents(np.concatenate(ids), take, shards[0].settings, min(shard.code_size for shard in shards))


def _untransformed(index: Any) -> Contents:
    inner = contents_of(index.index)
    transforms = chain_of(index)
    if transforms and isinstance(transforms[0], faiss.NormalizationTransform):
        inner.settings["metric"] = "cosine"
    take = inner.take
    if isinstance(faiss.downcast_index(index.index), faiss.IndexIVFRaBitQ) and _is_export(index, transforms):
        last = transforms.pop()
        matrix = faiss.vector_to_array(last.A).reshape(last.d_out, last.d_in)

        def take(places: Array) -> Array:
            return inner.take(places) @ matrix  # the vector whose products with queries are the row's

    return inner._replace(take=lambda places: reversed_through(transforms, take(places)))


def _is_export(index: Any, transforms: list[Any]) -> bool:
    """Whether the last transform is that of `to_faiss` for inner product, which only queries go through."""
    is_plain = bool(transforms) and type(transforms[-1]) is faiss.LinearTransform
    return is_plain and index.metric_type == faiss.METRIC_INNER_PRODUCT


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
