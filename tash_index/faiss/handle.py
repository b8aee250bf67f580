"""The base of the switched classes.

Each of their objects is a handle on one plain `TASHIndex`, its core. FAISS's nested indexes become several
handles on the same core, so a change through any of them shows in all.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, ClassVar, Self

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.metrics import checked_metric
from ..index import TASHIndex, UnknownIdError
from ..index.migrate import reversed_through
from ..index.queries import _deliver
from ..index.state import IndexState
from ..operations.export import behind
from ..storage import Tree, equal_trees
from .stand_in import StandIn, UnsupportedError, needs_native


def transform_bytes(transform: Any) -> Array:
    writer = faiss.VectorIOWriter()
    faiss.write_VectorTransform(transform, writer)
    return faiss.vector_to_array(writer.data)


def transform_from(data: Array) -> Any:
    reader = faiss.VectorIOReader()
    faiss.copy_array_to_vector(data, reader.data)
    return faiss.read_VectorTransform(reader)


def core_of(index: TASHIndex) -> TASHIndex:
    return getattr(index, "_core", index)


class Index(TASHIndex, metaclass=StandIn):
    # Settings of FAISS's that tune its own algorithms. They can be set and read, and change nothing here.
    HINTS: ClassVar[dict[str, Any]] = {"own_fields": False, "metric_arg": 0.0, "referenced_objects": None}

    _core: TASHIndex
    _inner: Any = None  # the index that this one wraps
    _transforms: tuple[Any, ...] = ()  # FAISS transforms that this handle itself puts in front
    _under_id_map = False

    @classmethod
    def on(cls, core: TASHIndex, **fields: Any) -> Self:
        handle = cls.__new__(cls)
        handle._attach(core, **fields)
        return handle

    def _attach(self, core: TASHIndex, **fields: Any) -> None:
        vars(self).update(self.HINTS, _core=core, **fields)

    def __getattr__(self, name: str) -> Any:
        if name == "this":  # SWIG is about to raise a TypeError that does not give the cause
            warnings.warn(needs_native("FAISS's C++ code"), stacklevel=3)
        raise AttributeError(self._lacks(name))

    def __setattr__(self, name: str, value: Any) -> None:
        member = getattr(type(self), name, None)
        if not (name[0] == "_" or name in self.HINTS or getattr(member, "fset", None)):
            raise AttributeError(self._lacks(name, "setting "))
        super().__setattr__(name, value)

    def _lacks(self, name: str, action: str = "") -> str:
        natives = [getattr(faiss, cls.__name__, None) for cls in type(self).__mro__]
        if name[0] != "_" and any(hasattr(native, name) for native in natives):
            return needs_native(action + name)
        return f"{type(self).__name__!r} object has no {'settable ' * bool(action)}attribute {name!r}"

    def _layers(self) -> Iterator["Index"]:
        """This handle and those that it wraps, outermost first."""
        layer = self
        while isinstance(layer, Index):
            yield layer
            layer = layer._inner

    @property
    def _chain(self) -> list[Any]:
        """Every transform between this handle and the core."""
        if self._inner is None:
            return []
        return [*self._transforms, *getattr(self._inner, "_chain", ())]

    @property
    def d(self) -> int:
        chain = self._chain
        return chain[0].d_in if chain else self._core.d

    @property
    def is_trained(self) -> bool:
        return self._core.is_trained and all(transform.is_trained for transform in self._chain)

    @property
    def metric_type(self) -> int:
        return self._core.metric_type

    @metric_type.setter
    def metric_type(self, metric: int) -> None:
        if metric != self.metric_type:
            self._change_layout("metric_type", metric=checked_metric(metric))

    def _change_layout(self, what: str, **changes: Any) -> None:
        with self._writing() as collection:
            if collection.store is not None or collection.ntotal:
                raise UnsupportedError(needs_native(f"changing {what} after train or add"))
            self._adopt(collection.untrained(collection.layout._replace(**changes)))

    # Vectors pass through the transforms on their way in and out

    def _mapped(self, x: Any) -> Any:
        if x is not None and (chain := self._chain):
            x = checks.vectors(x, self.d)
            if not all(transform.is_trained for transform in chain):
                raise RuntimeError("the transform in front of this index is not trained: call train first")
            for transform in chain:
                x = transform.apply(x)
        return x

    def _unmapped(self, vectors: Array, out: Any) -> Array:
        return _deliver((reversed_through(self._chain, vectors),), x=out)[0]

    def train(self, x: Any, **options: Any) -> None:
        for transform in self._chain:
            x = checks.vectors(x, transform.d_in)
            if not transform.is_trained:
                transform.train(x)
            x = transform.apply(x)
        self._core.train(x, **options)
        for layer in self._layers():
            layer._after_training()

    def _after_training(self) -> None:
        pass

    def add(self, x: Any, **options: Any) -> None:
        self._core.add(self._mapped(x), **options)

    def add_with_ids(self, x: Any, ids: Any, **options: Any) -> None:
        self._core.add_with_ids(self._mapped(x), ids, **options)

    def remove_ids(self, ids: Any) -> int:
        if self._under_id_map:
            raise UnsupportedError(needs_native("remove_ids beneath an IndexIDMap, rather than on it,"))
        return self._core.remove_ids(ids)

    def search(self, x: Any, k: int, **options: Any) -> tuple[Array, Array]:
        return self._found(self._core.search(self._mapped(x), k, **options), 1, options)

    def range_search(self, x: Any, radius: float, **options: Any) -> tuple[Array, Array, Array]:
        return self._found(self._core.range_search(self._mapped(x), radius, **options), 2, options)

    def search_and_reconstruct(self, x: Any, k: int, *, R: Any = None, **options: Any) -> Any:
        D, I, found = self._found(
            self._core.search_and_reconstruct(self._mapped(x), k, **options), 1, options
        )
        vectors = self._unmapped(found.reshape(I.size, self._core.d), None)
        return D, I, _deliver((vectors.reshape(*I.shape, self.d),), R=R)[0]

    def reconstruct(self, key: int, x: Any = None) -> Array:
        if self._under_id_map or self._chain:
            return _deliver((self.reconstruct_batch([key])[0],), x=x)[0]
        return self._core.reconstruct(key, x)

    def reconstruct_batch(self, key: Any, x: Any = None) -> Array:
        return self._unmapped(self._at(key) if self._under_id_map else self._core.reconstruct_batch(key), x)

    def encode(self, x: Any) -> Array:
        return self._core.encode(self._mapped(x))

    def sa_encode(self, x: Any, codes: Any = None) -> Array:
        return self._core.sa_encode(self._mapped(x), codes)

    def sa_decode(self, codes: Any, x: Any = None) -> Array:
        return self._unmapped(self._core.sa_decode(codes), x)

    def retrain(self, vectors: Any = None) -> None:
        self._core.retrain(self._mapped(vectors))

    # Beneath an IndexIDMap, FAISS knows an item by its position in `id_map`

    def _found(self, results: Any, place: int, options: dict[str, Any]) -> Any:
        """`results`, with the ids at `place` as this handle knows them."""
        if self._under_id_map:
            if self._settings_with(options.get("params"), options.get("filter")).sel is not None:
                raise UnsupportedError(needs_native("a selector beneath an IndexIDMap, rather than on it,"))
            ids = results[place]
            with self._lock.reading():
                table = self._collection.ids
                rows = table.newest_rows(ids[ids != -1])
                ids[ids != -1] = np.searchsorted(table.live_rows(), rows) if table.removed else rows
        return results

    def _at(self, positions: Any) -> Array:
        positions = checks.ids(positions).ravel()
        with self._lock.reading():
            collection = self._collection
            if not ((positions >= 0) & (positions < collection.ntotal)).all():
                raise UnknownIdError(
                    "beneath an IndexIDMap, reconstruct takes positions from 0 to ntotal - 1"
                )
            table = collection.ids
            return collection.reconstruct(table.live_rows()[positions] if table.removed else positions)

    # Other forms

    def check_compatible_for_merge(self, other: Any) -> None:
        self._core.check_compatible_for_merge(core_of(other))
        mine, theirs = (_chain_tree(getattr(index, "_chain", ())) for index in (self, other))
        if not equal_trees(mine, theirs):
            raise ValueError("cannot merge indexes behind different transforms")

    def to_faiss(self) -> Any:
        return behind([transform_from(transform_bytes(each)) for each in self._chain], self._core.to_faiss())

    def _description(self) -> Tree:
        hints = {name: getattr(self, name) for name in self.HINTS}
        plain = {name: np.asarray(value).item() for name, value in hints.items() if np.isscalar(value)}
        return {
            "class": type(self)._stands_for(),
            "hints": plain,
            "transforms": _chain_tree(self._transforms),
        }

    @classmethod
    def _stands_for(cls) -> str:
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith(f"{__package__}."))

    @contextmanager
    def frozen_tree(self) -> Iterator[Tree]:
        """`tash_index.read_index` reads this too, unless it would have to leave out a transform."""
        handles = {str(depth): layer._description() for depth, layer in enumerate(self._layers())}
        with self._core.frozen_tree() as tree:
            yield ({"transformed": tree} if self._chain else tree) | {"handles": handles}

    def __reduce__(self) -> tuple[Any, ...]:
        from .files import deserialize_index, serialize_index

        return deserialize_index, (serialize_index(self).tobytes(),), (None, {"verbose": self.verbose})


def _chain_tree(transforms: Any) -> Tree:
    return {str(place): transform_bytes(transform) for place, transform in enumerate(transforms)}


def _shared_with_core(name: str) -> property:
    return property(attrgetter(f"_core.{name}"), lambda self, value: setattr(self._core, name, value))


def _with_mapped_options(name: str) -> Callable[..., Any]:
    def method(self: Index, *args: Any, **options: Any) -> Any:
        mapped = {key: self._mapped(options[key]) for key in ("queries", "vectors") if key in options}
        return getattr(self._core, name)(*args, **options | mapped)

    return method


for _name in set(IndexState.__slots__) - {"__weakref__"}:
    setattr(Index, _name, _shared_with_core(_name))
for _name in ("tune", "refine", "undo_refine"):
    setattr(Index, _name, _with_mapped_options(_name))
