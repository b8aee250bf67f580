"""The public names of `tash_index`."""

from .active import ActiveLearner
from .building import build
from .encoder.tash import TASH
from .factory import index_factory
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
from .refinement import RefineReport
from .storage import BadFileError
from .tuning import TuneReport
from .upkeep import DecayWarning
from .warmup import warm_up

__all__ = [
    "TASH",
    "ActiveLearner",
    "BadFileError",
    "DecayWarning",
    "RefineReport",
    "SearchParameters",
    "TASHIndex",
    "TuneReport",
    "UnknownIdError",
    "build",
    "clone_index",
    "deserialize_index",
    "index_factory",
    "read_index",
    "serialize_index",
    "warm_up",
    "write_index",
]
