"""Trees of named arrays in a checksummed Arrow file. Knows nothing of indexes."""

from .atomic import replacing
from .format import FORMAT_VERSION, File
from .reader import BadFileError, read_tree
from .tree import Stream, Tree, array_field, equal_trees
from .writer import write_tree

__all__ = [
    "FORMAT_VERSION",
    "BadFileError",
    "File",
    "Stream",
    "Tree",
    "array_field",
    "equal_trees",
    "read_tree",
    "replacing",
    "write_tree",
]
