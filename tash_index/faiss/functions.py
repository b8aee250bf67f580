"""FAISS's module functions, for both kinds of index."""

from typing import Any

import faiss

from ..index import factory
from ..index.faiss_contents import chain_of
from . import pq, wrappers
from .groups import Group
from .handle import OURS
from .invlists import ListsView
from .ivf import IndexIVF
from .plain import switched
from .stand_in import UnsupportedError, needs_native


def index_factory(d: int, description: str, metric: Any = faiss.METRIC_L2, own_invlists: bool = True) -> Any:
    """A TASH index for PQ or TASH codes, alone or in inverted lists; otherwise FAISS's own."""
    recipe = factory.parse(description)
    if recipe is None and "TASH" in description.upper():
        return factory.index_factory(d, description, metric)  # raises, with the grammar
    if recipe is None:
        return faiss.index_factory(d, description, metric, own_invlists)
    needed = recipe.needed_transforms
    transforms = chain_of(faiss.index_factory(d, ",".join([*needed, "Flat"]))) if needed else []
    core = recipe.created(transforms[-1].d_out if transforms else d, metric)
    if recipe.pq:
        classes = (pq.IndexIVFPQ, pq.IndexIVFPQFastScan) if recipe.nlist else (pq.IndexPQ, pq.IndexPQFastScan)
        index = classes[recipe.fast_scan].on(core, _pq=recipe.pq)
    else:
        index = switched(core)
    _note_hints(index, recipe)
    if recipe.transforms:
        index = wrappers.IndexPreTransform.around(index, _transforms=tuple(transforms))
    if recipe.rerank:
        refined = wrappers.IndexRefineFlat if recipe.rerank == "float32" else wrappers.IndexRefine
        index = refined.around(index)
    if recipe.id_map:
        index = (wrappers.IndexIDMap2 if recipe.id_map == "idmap2" else wrappers.IndexIDMap).around(index)
    return index


def _note_hints(index: Any, recipe: factory.Recipe) -> None:
    """What a program can read back from the index that FAISS makes of this description."""
    for name in recipe.hints.keys() & index.HINTS:
        setattr(index, name, recipe.hints[name])
    if isinstance(index, IndexIVF):
        index._quantizer_kind = recipe.quantizer
        index.cp.spherical = index.metric_type == faiss.METRIC_INNER_PRODUCT


def downcast_index(index: Any) -> Any:
    return index if isinstance(index, (*OURS, Group)) else faiss.downcast_index(index)


def downcast_InvertedLists(invlists: Any) -> Any:
    return invlists if isinstance(invlists, ListsView) else faiss.downcast_InvertedLists(invlists)


def try_extract_index_ivf(index: Any) -> Any:
    if not isinstance(index, OURS):
        return faiss.try_extract_index_ivf(index)
    innermost = switched(index)._innermost
    return innermost if isinstance(innermost, IndexIVF) else None


def extract_index_ivf(index: Any) -> Any:
    if not isinstance(index, OURS):
        return faiss.extract_index_ivf(index)
    if (inner := try_extract_index_ivf(index)) is None:
        raise RuntimeError(f"this {type(index).__name__} has no inverted lists to extract")
    return inner


def check_compatible_for_merge(index1: Any, index2: Any) -> None:
    if isinstance(index1, OURS):
        switched(index1).check_compatible_for_merge(index2)
    else:
        faiss.check_compatible_for_merge(index1, _native(index2, "merging into a native index"))


def merge_into(index0: Any, index1: Any, shift_ids: bool) -> None:
    if isinstance(index0, OURS):
        switched(index0).merge_from(index1, index0.ntotal if shift_ids else 0)
    else:
        faiss.merge_into(index0, _native(index1, "merging into a native index"), shift_ids)


def search_with_parameters(index: Any, x: Any, k: int, params: Any = None, output_stats: bool = False) -> Any:
    if isinstance(index, OURS) and not output_stats:
        return index.search(x, k, params=params)
    return faiss.search_with_parameters(_native(index, "output_stats"), x, k, params, output_stats)


def range_search_with_parameters(
    index: Any, x: Any, radius: float, params: Any = None, output_stats: bool = False
) -> Any:
    if isinstance(index, OURS) and not output_stats:
        return index.range_search(x, radius, params=params)
    return faiss.range_search_with_parameters(_native(index, "output_stats"), x, radius, params, output_stats)


def _native(index: Any, purpose: str) -> Any:
    if isinstance(index, OURS):
        raise UnsupportedError(needs_native(purpose))
    return index
