"""What the switch's indexes are made of.

Each is a handle on one `TASHIndex`, which does the work. FAISS's nested indexes become several handles on
the same `TASHIndex`, so a change through any of them shows in all.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from ..base import checks
from ..index import TASHIndex, access, clone_index
from ..index.native_writing import pointer_for_write_index
from ..storage import Tree
from .stand_in import UnsupportedError, is_switched, native_class, needs_native
from .transforms import transforms_tree

_VECTOR_ARGUMENTS = {"x", "queries", "vectors"}  # as `TASHIndex`'s methods name them
_CLASSES: dict[str, type["Handle"]] = {}  # by the names that files hold


class Handle:
    """Passes on the public attributes of its `TASHIndex` that it does not define itself."""

    # Settings of FAISS's that tune its own algorithms. They can be set and read, and change nothing here.
    HINTS: ClassVar[dict[str, Any]] = {"own_fields": False, "metric_arg": 0.0, "referenced_objects": None}

    _core: TASHIndex
    _inner: Any = None  # the handle that this one wraps
    _transforms: tuple[Any, ...] = ()  # FAISS transforms that this handle itself puts in front
    _under_id_map = False

    this = property(pointer_for_write_index)

    def __init_subclass__(cls) -> None:
        if is_switched(cls):
            _CLASSES[cls.__name__] = cls
        for name, value in vars(native_class(cls) or object).items():
            if name[0].isupper() and isinstance(value, int):  # constants, such as `IndexPQ.ST_PQ`
                setattr(cls, name, value)

    @classmethod
    def on(cls, core: TASHIndex, **fields: Any) -> Self:
        """Without the constructor's checks and changes, for an index that is ready."""
        handle = object.__new__(cls)
        handle._attach(core, **fields)
        return handle

    def _attach(self, core: TASHIndex, **fields: Any) -> None:
        vars(self).update(self.HINTS, _core=core, **fields)

    @property
    def tash_index(self) -> TASHIndex:
        """The index itself, not a copy. It knows nothing of the transforms in front of it."""
        return self._core

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self._core!r}>"

    # Attributes

    def __getattr__(self, name: str) -> Any:
        if name == "this":  # SWIG is about to raise a TypeError that does not give the cause
            warnings.warn(needs_native("FAISS's C++ code"), stacklevel=3)
        elif name[0] != "_" and hasattr(TASHIndex, name):
            value = getattr(self._core, name)
            return self._behind_chain(value) if inspect.ismethod(value) and self._chain else value
        raise AttributeError(self._lacks(name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_" or name in self.HINTS or _is_settable(type(self), name):
            super().__setattr__(name, value)
        elif _is_settable(TASHIndex, name):
            setattr(self._core, name, value)
        elif is_switched(type(self)) or hasattr(self, name):
            raise AttributeError(self._lacks(name, "setting "))
        else:  # a subclass's own attribute
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(TASHIndex) if name[0] != "_")]

    def _lacks(self, name: str, action: str = "") -> str:
        if name[0] != "_" and any(hasattr(native_class(cls), name) for cls in type(self).__mro__):
            return needs_native(action + name)
        return f"{type(self).__name__!r} object has no {'settable ' if action else ''}attribute {name!r}"

    def _change_layout(self, what: str, **changes: Any) -> None:
        with access.writing(self._core) as collection:
            if collection.store is not None or collection.ntotal:
                raise UnsupportedError(needs_native(f"changing {what} after train or add"))
            access.adopt(self._core, collection.untrained(collection.layout._replace(**changes)))

    # Nesting

    def _layers(self) -> Iterator["Handle"]:
        """This handle and those that it wraps, outermost first."""
        layer = self
        while layer is not None:
            yield layer
            layer = layer._inner

    @property
    def _innermost(self) -> Any:
        return self if self._inner is None else self._inner._innermost

    @property
    def _chain(self) -> tuple[Any, ...]:
        """Every transform between this handle and the core."""
        return () if self._inner is None else self._transforms + self._inner._chain

    def transformed(self, x: Any) -> Any:
        """(n, d) vectors, as `tash_index` takes them."""
        if x is not None and self._inner is not None and (chain := self._chain):
            x = checks.vectors(x, chain[0].d_in)
            if not all(transform.is_trained for transform in chain):
                raise RuntimeError("the transform in front of this index is not trained: call train first")
            for transform in chain:
                x = transform.apply(x)
        return x

    def _behind_chain(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def mapping(*args: Any, **options: Any) -> Any:
            call = inspect.signature(method).bind(*args, **options)
            for name in _VECTOR_ARGUMENTS & call.arguments.keys():
                call.arguments[name] = self.transformed(call.arguments[name])
            return method(*call.args, **call.kwargs)

        return mapping

    # Files, pickles and copies

    @classmethod
    def _switched_class(cls) -> type:
        return next(filter(is_switched, cls.__mro__))

    def _description(self) -> Tree:
        hints = {name: getattr(self, name) for name in self.HINTS}
        return {
            "class": self._switched_class().__name__,
            "hints": {name: np.asarray(value).item() for name, value in hints.items() if np.isscalar(value)},
            "transforms": transforms_tree(self._transforms),
        }

    def _restore(self, description: Tree) -> None:
        for name in description["hints"].keys() & self.HINTS:
            setattr(self, name, description["hints"][name])

    def _descriptions(self) -> Tree:
        return {str(depth): layer._description() for depth, layer in enumerate(self._layers())}

    def _standalone_core(self) -> TASHIndex:
        """The core, or beneath an IndexIDMap a copy of it that knows the items by their positions."""
        if not self._under_id_map:
            return self._core
        core = clone_index(self._core)
        renumber(core)
        return core

    @contextmanager
    def frozen_tree(self) -> Iterator[Tree]:
        """`tash_index.read_index` reads this too, unless it would have to leave out a transform."""
        with self._standalone_core().frozen_tree() as tree:
            yield ({"transformed": tree} if self._chain else tree) | {"handles": self._descriptions()}

    def __getstate__(self) -> dict[str, Any]:
        """A subclass's own attributes."""
        known = {"_core", *self.HINTS, *dir(self._switched_class())}
        return {name: value for name, value in vars(self).items() if name not in known}

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (self._standalone_core(), self._descriptions(), type(self)), self.__getstate__()

    def __copy__(self) -> Self:
        """As in FAISS, even a shallow copy has vectors of its own."""
        other = restored(clone_index(self._standalone_core()), self._descriptions(), type(self))
        vars(other).update(self.__getstate__())
        return other


OURS = Handle, TASHIndex


def restored(core: TASHIndex, descriptions: Tree, outermost: type[Handle] | None = None) -> Any:
    """The handles that `_descriptions` described. Pickles hold this function's name."""
    handle = None
    for depth in reversed(range(len(descriptions))):
        description = descriptions[str(depth)]
        cls = outermost if outermost and depth == 0 else _CLASSES[description["class"]]
        handle = cls.on(core, _inner=handle)
        handle._restore(description)
    return handle


def renumber(core: TASHIndex) -> None:
    """Give the items the ids 0, 1, 2... in their order."""
    with access.writing(core) as collection:
        access.adopt(core, collection.renumbered())


def _is_settable(cls: type, name: str) -> bool:
    if not hasattr(cls, name):
        return False
    member = getattr(cls, name)
    return member.fset is not None if isinstance(member, property) else not inspect.isfunction(member)
