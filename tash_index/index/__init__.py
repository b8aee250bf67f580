"""`TASHIndex`: input checks and locking over a collection, with its files, pickles and other makers."""

from .index import (
    TASHIndex,
    _unpickled,
    clone_index,
    deserialize_index,
    read_index,
    serialize_index,
    write_index,
)
from .queries import UnknownIdError

__all__ = [
    "TASHIndex",
    "UnknownIdError",
    "_unpickled",
    "clone_index",
    "deserialize_index",
    "read_index",
    "serialize_index",
    "write_index",
]
