"""`import tash_index.faiss as faiss`: all of FAISS, with TASH indexes in place of its PQ indexes.

The `faiss` module itself is left as it is, and `install()` puts this one in its place. See docs/migrating.md.
"""

from typing import Any as _Any

import faiss as _native

from . import contrib  # noqa: F401
from .files import clone_index, deserialize_index, read_index, serialize_index, write_index  # noqa: F401
from .functions import (  # noqa: F401
    check_compatible_for_merge,
    downcast_index,
    downcast_InvertedLists,
    extract_index_ivf,
    index_factory,
    merge_into,
    range_search_with_parameters,
    search_with_parameters,
    try_extract_index_ivf,
)
from .groups import IndexReplicas, IndexShards  # noqa: F401
from .importing import install  # noqa: F401
from .importing import keep_through_submodule_imports as _keep_through_submodule_imports
from .index import Index  # noqa: F401
from .ivf import IndexIVF  # noqa: F401
from .native_only import GUARDED as _GUARDED
from .parameter_space import ParameterSpace  # noqa: F401
from .pq import IndexIVFPQ, IndexIVFPQFastScan, IndexPQ, IndexPQFastScan  # noqa: F401
from .stand_in import IDSelectorBatch  # noqa: F401
from .wrappers import IndexIDMap, IndexIDMap2, IndexPreTransform, IndexRefine, IndexRefineFlat  # noqa: F401

globals().update(_GUARDED)
_keep_through_submodule_imports()

IndexProxy = IndexReplicas  # its old name
__all__ = [name for name in dir(_native) if not name.startswith("_")]


def __getattr__(name: str) -> _Any:
    """Looked up on each use, because `torch_utils` replaces some of FAISS's functions."""
    return getattr(_native, name)


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
