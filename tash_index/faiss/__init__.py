"""`import tash_index.faiss as faiss`: all of FAISS, with TASH indexes in place of its PQ indexes.

The `faiss` module itself is left as it is. See docs/migrating.md.
"""

import faiss as _native
from faiss import *  # noqa: F403

from . import contrib  # noqa: F401
from .files import clone_index, deserialize_index, read_index, serialize_index, write_index  # noqa: F401
from .functions import (  # noqa: F401
    check_compatible_for_merge,
    downcast_index,
    extract_index_ivf,
    index_factory,
    merge_into,
    range_search_with_parameters,
    search_with_parameters,
    try_extract_index_ivf,
)
from .index import Index  # noqa: F401
from .ivf import IndexIVF  # noqa: F401
from .native_only import GUARDED as _GUARDED
from .parameter_space import ParameterSpace  # noqa: F401
from .pq import IndexIVFPQ, IndexIVFPQFastScan, IndexPQ, IndexPQFastScan  # noqa: F401
from .stand_in import IDSelectorBatch  # noqa: F401
from .wrappers import IndexIDMap, IndexIDMap2, IndexPreTransform, IndexRefine, IndexRefineFlat  # noqa: F401

globals().update(_GUARDED)

__version__ = _native.__version__
__all__ = [name for name in dir(_native) if not name.startswith("_")]


def __getattr__(name: str) -> object:
    return getattr(_native, name)
