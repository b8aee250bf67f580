"""What `import faiss` and `import faiss.contrib.x` give a program."""

import builtins
import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import faiss as native

from .tensors import TORCH_UTILS

_SWITCH = sys.modules[__package__]
_OWN_PACKAGES = "faiss", __package__.partition(".")[0], "__main__"


def install() -> None:
    """Make every later `import faiss` in this process give the switch. Call it before importing libraries."""
    if sys.modules["faiss"] is _SWITCH:
        return
    sys.modules["faiss"] = _SWITCH
    sys.meta_path.insert(0, _TorchUtilsFinder())
    too_early = set()
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType else {}  # a lazy module would load itself
        if name.startswith("faiss.contrib.") and names.get("faiss") is native:
            names["faiss"] = _SWITCH
        elif names.get("faiss") is native or names.get("read_index") is native.read_index:
            too_early.add(name.partition(".")[0])
    if packages := sorted(too_early.difference(_OWN_PACKAGES)):
        message = f"{', '.join(packages)} imported FAISS before install(), and will go on using it"
        warnings.warn(message, stacklevel=2)


def keep_through_submodule_imports() -> None:
    """`import faiss.contrib.x` binds the name `faiss` too. Where that is the switch, let it stay so.

    Only `__import__` chooses what the statement binds, and it alone sees a module that is loaded already.
    """
    plain_import = builtins.__import__

    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        module = plain_import(name, globals, locals, fromlist, level)
        if module is native and name != "faiss" and globals and globals.get("faiss") is _SWITCH:
            return _SWITCH
        return module

    builtins.__import__ = importing


class _TorchUtilsFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in TORCH_UTILS else None
        if spec is not None:
            spec.loader = _TorchUtilsLoader(name, str(spec.origin))
        return spec


class _TorchUtilsLoader(SourceFileLoader):
    """`torch_utils` patches the SWIG classes of `sys.modules["faiss"]`, so it has to see the real one."""

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module("torch")  # first, since it takes seconds, in which other threads may import
        sys.modules["faiss"] = native
        try:
            super().exec_module(module)
        finally:
            sys.modules["faiss"] = _SWITCH
