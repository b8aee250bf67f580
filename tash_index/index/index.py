"""`TASHIndex`, FAISS's interface over any store, and its other forms: files, copies and exports."""

import copy
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from ..base import checks
from ..base.arrays import Array
from ..collection.collection import Collection
from ..collection.merging import merged, merged_tree
from ..operations.export import to_faiss
from ..operations.table import as_table
from ..operations.upkeep import Drift, Upkeep
from ..search.parameters import SearchParameters
from ..storage import File, Tree, read_tree, write_tree
from .graphs import Graphs
from .migrate import from_faiss
from .native_writing import pointer_for_write_index
from .queries import Queries
from .refining import Refining
from .state import IndexState

FILE_KIND = "index"
RERANK_ROWS = "rerank/rows"  # the one array of a file that may be larger than memory

_MOST_SAVED_TOMBSTONES = 0.25  # as a share of the rows; an index in memory compacts itself at the same share


class TASHIndex(Refining, Graphs, Queries):
    """An approximate nearest-neighbour index on learned binary codes. Safe to share between threads.

    `TASHIndex(d)` keeps the codes in inverted lists and the vectors in a rerank store, and chooses the rest
    so that searches reach `target_recall`. `nlist` (a number, or "auto") asks for inverted lists; `nhash`
    for a `faiss.IndexBinaryMultiHash`; `nbits` with neither for a `faiss.IndexBinaryFlat`. With any of
    those, the vectors are kept only if `rerank` is "auto", "sq8", "fp16" or "float32".
    """

    __slots__ = ()

    this = property(pointer_for_write_index)

    @property
    def binary_index(self) -> Any:
        """The FAISS index that holds a Hamming store's codes, in the order of `ids`. Do not change it."""
        with self._writing() as collection:
            if collection.layout.nlist is not None:
                raise AttributeError("inverted lists have no binary_index; to_faiss() exports them")
            if collection.ids.removed:
                self._collection = collection = collection.compacted()
            return collection.trained_store("binary_index").binary_index  # type: ignore[attr-defined]

    def to_arrow(self) -> pa.Table:
        """A row per item: `id`, `key` if any has one, `code`, `vector` if kept, and its columns."""
        with self._lock.reading():
            return as_table(self._collection)

    def to_faiss(self) -> Any:
        """A native FAISS index with the same items and about the same recall, to be searched."""
        with self._writing() as collection:
            return to_faiss(collection, self.nprobe, self._settings)

    @classmethod
    def from_faiss(cls, index: Any, **options: Any) -> "TASHIndex":
        """The items of a FAISS index, rebuilt from `vectors=` (under `ids=`) if given.

        Other `options` go to the constructor.
        """
        return from_faiss(TASHIndex, index, **options)

    @contextmanager
    def frozen_tree(self) -> Iterator[Tree]:
        """The whole index as a tree for `storage.write_tree`. Changes wait for the block; searches go on."""
        with self._writing() as collection:
            settings = {name: value for name, value in vars(self._settings).items() if value is not None}
            upkeep = self._upkeep
            counts = {
                "drifted_rows": upkeep.drift.drifted_rows,
                "uncalibrated_rows": upkeep.uncalibrated,
                "unbalanced_rows": upkeep.unbalanced,
            }
            yield _saved_tree(collection) | {"settings": settings} | counts

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        """The index that `frozen_tree` described."""
        if "transformed" in tree:
            raise ValueError("it has a FAISS transform in front: open it with tash_index.faiss.read_index")
        index = cls.__new__(cls)
        TASHIndex.__init__(index, **tree["layout"])  # a subclass may take other arguments
        index._collection = Collection.restore(tree, index._collection.layout)
        index._settings = SearchParameters(**tree["settings"], sel=None)
        names = "drifted_rows", "uncalibrated_rows", "unbalanced_rows"  # version 1 has only the first
        drifted, uncalibrated, unbalanced = (
            checks.integer(tree.get(name, 0), name, 0, 2**53) for name in names
        )
        index._upkeep = Upkeep(Drift(drifted), uncalibrated, unbalanced)
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        write_index(self, buffer)
        return _unpickled, (type(self), buffer.getvalue()), self.__getstate__()

    def __getstate__(self) -> tuple[Any, ...]:
        """What the file does not hold, a subclass's own attributes included."""
        own, slots = cast(Any, super().__getstate__())
        return own, {
            name: slots[name] for name in slots if name == "verbose" or name not in IndexState.__slots__
        }


def _saved_tree(collection: Collection) -> Tree:
    """A mapped index never compacts itself, so its file would grow with every update if saving did not."""
    if collection.ids.removed > _MOST_SAVED_TOMBSTONES * collection.ids.rows:
        return merged_tree(merged([collection]), [collection])
    return collection.tree()


def _unpickled(cls: type[TASHIndex], data: bytes) -> TASHIndex:
    return read_tree(io.BytesIO(data), FILE_KIND, cls.from_tree)


# Pickles hold these names, so they must not follow the file that defines them.
TASHIndex.__module__ = _unpickled.__module__ = __name__.rpartition(".")[0]


def write_index(index: TASHIndex, file: File) -> None:
    """Save to a path, atomically and durably, or to a binary file object."""
    if not hasattr(index, "frozen_tree"):  # the FAISS switch's indexes have it too
        raise TypeError(f"write_index takes a TASHIndex and then a path, not a {type(index).__name__}")
    with index.frozen_tree() as tree:
        write_tree(file, FILE_KIND, tree)


def read_index(file: File, mmap: bool = False) -> TASHIndex:
    """Verify and load. With `mmap`, the lists and the rerank store stay in the file, copied on write."""
    return read_tree(file, FILE_KIND, TASHIndex.from_tree, mmap, constant=RERANK_ROWS)


def serialize_index(index: TASHIndex) -> Array:
    """The bytes of the index's file, as uint8."""
    buffer = io.BytesIO()
    write_index(index, buffer)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def deserialize_index(data: Any) -> TASHIndex:
    """The index in these bytes: a uint8 array or any other buffer."""
    return read_index(pa.BufferReader(data))


def clone_index(index: TASHIndex) -> TASHIndex:
    return copy.copy(index)
