"""A tree is nested dicts whose leaves are numeric arrays, streams or JSON values."""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..base.arrays import Array

Tree = dict[str, Any]


class Stream(NamedTuple):
    """An array that is written chunk by chunk, once, and read back whole."""

    dtype: DTypeLike
    shape: tuple[int, ...]
    chunks: Iterable[Array]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


def split(tree: Tree, prefix: str = "") -> tuple[Tree, dict[str, Stream]]:
    """The tree without its arrays, and the arrays by their slash-separated paths."""
    plain: Tree = {}
    streams: dict[str, Stream] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            plain[key], below = split(value, f"{prefix}{key}/")
            streams |= below
        elif isinstance(value, np.ndarray):
            streams[prefix + key] = Stream(value.dtype, value.shape, [value])
        elif isinstance(value, Stream):
            streams[prefix + key] = value
        else:
            plain[key] = value
    return plain, streams


def graft(tree: Tree, path: str, array: Array) -> None:
    """Put back an array that `split` took out."""
    *branches, leaf = path.split("/")
    for branch in branches:
        tree = tree[branch]
    tree[leaf] = array


def tree_bytes(tree: Tree) -> int:
    return sum(stream.nbytes for stream in split(tree)[1].values())


def equal_trees(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(equal_trees(a[key], b[key]) for key in a)
    return np.array_equal(a, b)


def array_field(tree: Tree, name: str, dtype: DTypeLike, *shape: int | None) -> Array:
    """The named array, if it has this type and shape (None is any length) and, if float, is finite."""
    value = tree[name]
    if not isinstance(value, np.ndarray) or value.dtype != dtype or value.ndim != len(shape):
        raise ValueError(f"{name} is not a {len(shape)}-dimensional {np.dtype(dtype)} array")
    if any(wanted not in (None, length) for wanted, length in zip(shape, value.shape, strict=True)):
        raise ValueError(f"{name} has shape {value.shape}, not {shape}")
    if value.dtype.kind == "f" and not np.isfinite([value.min(initial=0), value.max(initial=0)]).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return value
