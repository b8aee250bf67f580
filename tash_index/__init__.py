"""A faster, safer stand-in for FAISS's IVF/PQ indexes."""

from .building import build
from .encoder.tash import TASH
from .index import (
    TASHIndex,
    UnknownIdError,
    clone_index,
    deserialize_index,
    read_index,
    serialize_index,
    write_index,
)
from .parameters import SearchParameters
from .storage import BadFileError
from .tuning import TuneReport
from .upkeep import DecayWarning

__all__ = [
    "TASH",
    "BadFileError",
    "DecayWarning",
    "SearchParameters",
    "TASHIndex",
    "TuneReport",
    "UnknownIdError",
    "build",
    "clone_index",
    "deserialize_index",
    "read_index",
    "serialize_index",
    "write_index",
]
