"""FAISS's `IndexShards` and `IndexReplicas`.

C++ cannot call a TASH index. So each starts as FAISS's own class, which C++ can use in turn, and becomes
a Python class with the same behaviour when it is first given a TASH index.
"""

from typing import Any, ClassVar

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..index.queries import _deliver
from .handle import OURS
from .index import Index
from .stand_in import StandIn, needs_native
from .tensors import with_tensors


class Group(StandIn):  # `__class__` can change only between classes with a common base
    """Indexes of either kind, called one after another: each uses every thread itself."""

    def __init__(self, empty: Any, members: list[Any]) -> None:
        """`empty` is the native group whose settings it takes."""
        self._members = members
        self.d = empty.d
        self.verbose = empty.verbose
        self.own_indices = False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(needs_native(name))

    def count(self) -> int:
        return len(self._members)

    def at(self, number: int) -> Any:
        return self._members[number]

    @property
    def metric_type(self) -> int:
        return self._members[0].metric_type if self._members else faiss.METRIC_L2

    @property
    def is_trained(self) -> bool:
        return bool(self._members) and all(member.is_trained for member in self._members)

    def addIndex(self, index: Any) -> None:
        self._check_new(index)
        self.d = index.d
        self._members.append(index)

    def _check_new(self, index: Any) -> None:
        if any(index is member for member in self._members):
            raise RuntimeError("this index is in the group already")
        if self.d and index.d != self.d:
            raise RuntimeError(f"the index has dimension {index.d}, but the group has {self.d}")
        if self._members and index.metric_type != self.metric_type:
            raise RuntimeError("the index has another metric than the group")

    def removeIndex(self, index: Any) -> None:
        if index not in self._members:
            raise RuntimeError("this index is not in the group")
        self._members.remove(index)

    def syncWithSubIndexes(self) -> None:
        """The group's figures are always read from its members."""

    @with_tensors
    def train(self, x: Any) -> None:
        x = checks.vectors(x, self.d)
        for member in self._members:
            member.train(x)

    def reset(self) -> None:
        for member in self._members:
            member.reset()

    def _queries(self, x: Any) -> Array:
        if not self._members:
            raise RuntimeError("the group has no index to search")
        return checks.vectors(x, self.d)


class Shards(Group):
    add_shard = Group.addIndex
    remove_shard = Group.removeIndex

    def __init__(self, empty: Any, members: list[Any]) -> None:
        super().__init__(empty, members)
        self.successive_ids = empty.successive_ids

    @property
    def ntotal(self) -> int:
        return sum(member.ntotal for member in self._members)

    @with_tensors
    def add(self, x: Any) -> None:
        x = checks.vectors(x, self.d)
        if not self.successive_ids:
            return self.add_with_ids(x, self.ntotal + np.arange(len(x)))
        if self.ntotal:
            raise RuntimeError("with successive_ids, all vectors must be added in one call")
        for member, part in self._parts(len(x)):
            member.add(x[part])

    @with_tensors
    def add_with_ids(self, x: Any, ids: Any) -> None:
        if self.successive_ids:
            raise RuntimeError("with successive_ids, the shards number the vectors: call add")
        x = checks.vectors(x, self.d)
        ids = checks.ids(ids)
        if ids.shape != (len(x),):
            raise ValueError(f"there are {len(x)} vectors, so ids must have shape ({len(x)},)")
        for member, part in self._parts(len(x)):
            member.add_with_ids(x[part], ids[part])

    def _parts(self, count: int) -> list[tuple[Any, slice]]:
        shards = self.count()
        return [(self.at(n), slice(n * count // shards, (n + 1) * count // shards)) for n in range(shards)]

    @with_tensors
    def search(self, x: Any, k: int, *, D: Any = None, I: Any = None, **options: Any) -> tuple[Array, Array]:
        x = self._queries(x)
        results = [member.search(x, k, **options) for member in self._members]
        distances, labels = map(np.stack, zip(*results, strict=True))  # (shards, n, k)
        if self.successive_ids:
            firsts = np.cumsum([0, *(member.ntotal for member in self._members[:-1])])
            labels = np.where(labels < 0, labels, labels + firsts[:, None, None])
        merged = faiss.merge_knn_results(distances, labels, keep_max=self.metric_type != faiss.METRIC_L2)
        return _deliver(merged, D=D, I=I)


class Replicas(Group):
    add_replica = Group.addIndex
    remove_replica = Group.removeIndex

    @property
    def ntotal(self) -> int:
        return self._members[0].ntotal if self._members else 0

    def _check_new(self, index: Any) -> None:
        super()._check_new(index)
        if self._members and index.ntotal != self.ntotal:
            raise RuntimeError(f"the index holds {index.ntotal} vectors, but the replicas hold {self.ntotal}")

    @with_tensors
    def add(self, x: Any) -> None:
        x = checks.vectors(x, self.d)
        for member in self._members:
            member.add(x)

    @with_tensors
    def search(self, x: Any, k: int, **options: Any) -> tuple[Array, Array]:
        x = self._queries(x)
        return self._members[0].search(x, k, **options)

    def reconstruct(self, key: int, x: Any = None) -> Array:
        return self._members[0].reconstruct(key, x)


class _NativeAtFirst(StandIn):
    _PYTHON_CLASS: ClassVar[type[Group]]

    def addIndex(self: Any, index: Any) -> None:
        if not isinstance(index, (*OURS, Group)):
            super().addIndex(index)  # type: ignore[misc]
            faiss.add_to_referenced_objects(self, index)
            return
        kept = {int(each.this): each for each in getattr(self, "referenced_objects", ())}
        group = self._PYTHON_CLASS(self, [kept[int(self.at(n).this)] for n in range(self.count())])
        group.addIndex(index)
        group._former = self.this  # another C++ index may point to it
        self.__class__ = type(group)
        self.__dict__ = vars(group)


class IndexShards(_NativeAtFirst, faiss.IndexShards):
    _PYTHON_CLASS = Shards
    add_shard = _NativeAtFirst.addIndex


class IndexReplicas(_NativeAtFirst, faiss.IndexReplicas):
    _PYTHON_CLASS = Replicas
    add_replica = _NativeAtFirst.addIndex


IndexShards.register(Shards)
IndexReplicas.register(Replicas)
Index.register(Group)
