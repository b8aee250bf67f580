"""The decorators that compile every kernel."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)


class _KernelCache(FunctionCache):
    """numba's own cache misses edits to callees in other files, and a change of bounds checking."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return (*super()._index_key(sig, codegen), _SOURCES, numba.config.BOUNDSCHECK)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk must not fail a search
            super().save_overload(sig, data)


def _compile(function: Function, **options: bool) -> Any:
    return numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, **options)


def kernel(function: Function) -> Function:
    """An entry point: serial, free of the GIL, compiled on first use and cached where possible."""
    dispatcher = _compile(function, nogil=True, _nrt=True)
    with contextlib.suppress(RuntimeError):  # raised when no cache folder is writable
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def subroutine(function: Function) -> Any:
    """A step that only kernels call. It counts no references, so it cannot allocate or return arrays."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False)


def inline(function: Function) -> Any:
    """A subroutine for inner loops, merged into its caller."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False, forceinline=True)
