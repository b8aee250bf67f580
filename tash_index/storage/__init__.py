"""Trees of named arrays in a checksummed Arrow file. Knows nothing of indexes."""

from .arrow_file import FORMAT_VERSION, BadFileError, File, read_tree, write_tree
from .atomic import replacing
from .tree import Stream, Tree, array_field, equal_trees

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
