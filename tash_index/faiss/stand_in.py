"""Classes that take the place of FAISS's classes of the same name, and the error for what they cannot do."""

from abc import ABC
from types import SimpleNamespace
from typing import Any

import faiss

from ..search.selectors import ListedBatch


class UnsupportedError(NotImplementedError, TypeError):
    """Only a native index can do this. FAISS raises RuntimeError or TypeError in such cases."""


def needs_native(what: str) -> str:
    return f"{what} needs a native FAISS index, and this is a TASH index: to_faiss() exports one"


class Fields(SimpleNamespace):
    """The plain fields of a part of a FAISS index that has no counterpart here."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(needs_native(name))


def is_switched(cls: type) -> bool:
    """False for a user's subclass."""
    return cls.__module__.startswith(f"{__package__}.")


def native_class(cls: type) -> Any:
    """FAISS's class that `cls` stands in for, or None."""
    return getattr(faiss, cls.__name__, None) if is_switched(cls) else None


class StandIn(ABC):  # noqa: B024
    """An abstract base of FAISS's class of the same name, since a program may hold objects of both."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        native = native_class(cls)
        return True if native and issubclass(other, native) else NotImplemented


class IDSelectorBatch(ListedBatch, StandIn):
    """FAISS's selector, which a TASH index can read without testing every id that it holds."""
