"""Classes that take the place of FAISS's classes of the same name, and the error for what they cannot do."""

from typing import Any

import faiss

from ..index import TASHIndex
from ..search.selectors import ListedBatch


class UnsupportedError(NotImplementedError, TypeError):
    """Only a native index can do this. FAISS raises RuntimeError or TypeError in such cases."""


def needs_native(what: str) -> str:
    return f"{what} needs a native FAISS index, and this is a TASH index: to_faiss() exports one"


class StandIn(type):
    """FAISS's own objects count as instances too, and the class's `wants_native` can choose to make one."""

    def _native(cls) -> Any:
        """None for a user's subclass."""
        return getattr(faiss, cls.__name__, None) if cls.__module__.startswith(f"{__package__}.") else None

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        native = cls._native()
        if native is faiss.Index and issubclass(subclass, TASHIndex):
            return True
        return super().__subclasscheck__(subclass) or (native is not None and issubclass(subclass, native))

    def __call__(cls, *args: Any, **options: Any) -> Any:
        native, wants_native = cls._native(), getattr(cls, "wants_native", None)
        if native is not None and wants_native is not None and not options and wants_native(*args):
            return native(*args)
        return super().__call__(*args, **options)

    def __getattr__(cls, name: str) -> Any:
        """FAISS's constants, such as `IndexPQ.ST_PQ`."""
        if name[0].isupper():
            return getattr(cls._native(), name)
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class IDSelectorBatch(ListedBatch, metaclass=StandIn):
    """FAISS's selector, which a TASH index can read without testing every id that it holds."""
