"""`faiss.contrib`, unchanged, under the switch's name."""

import importlib
import importlib.util

import faiss.contrib

__path__ = list(faiss.contrib.__path__)


def __getattr__(name: str) -> object:
    if importlib.util.find_spec(f"faiss.contrib.{name}") is None:
        raise AttributeError(f"faiss.contrib has no module {name!r}")
    return importlib.import_module(f"faiss.contrib.{name}")
