"""Vector files as streams, and index builds that outgrow memory or one machine."""

from .executors import dask_executor
from .job import BuildReport, build_index
from .merging import merge_indexes
from .planning import BuildSettings
from .reader import Batch, InputError, VectorReader, read_vectors
from .sharded import ShardedIndex
from .updating import update_index

__all__ = [
    "Batch",
    "BuildReport",
    "BuildSettings",
    "InputError",
    "ShardedIndex",
    "VectorReader",
    "build_index",
    "dask_executor",
    "merge_indexes",
    "read_vectors",
    "update_index",
]
