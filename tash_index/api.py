"""The public names of `tash_index`."""

from .active import ActiveLearner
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
from .index.building import build
from .index.editing import edit_index
from .index.factory import index_factory
from .operations.refinement import RefineReport
from .operations.tuning import TuneReport
from .operations.updating import UpdateReport
from .operations.upkeep import DecayWarning
from .search.parameters import SearchParameters
from .storage import BadFileError
from .storage.sharing import FileChangedError
from .warmup import warm_up

__all__ = [
    "TASH",
    "ActiveLearner",
    "BadFileError",
    "DecayWarning",
    "FileChangedError",
    "RefineReport",
    "SearchParameters",
    "TASHIndex",
    "TuneReport",
    "UnknownIdError",
    "UpdateReport",
    "build",
    "clone_index",
    "deserialize_index",
    "edit_index",
    "index_factory",
    "read_index",
    "serialize_index",
    "warm_up",
    "write_index",
]
