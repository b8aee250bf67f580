"""The decorators that compile every kernel, and the cache that keeps the machine code."""

import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core import caching, serialize
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock

from .passes import CompactCompiler, KernelCompiler, SeparateCompiler, SubroutineCompiler, hurrying
from .records import NUMBERS

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILING = global_compiler_lock
KERNELS: list[Any] = []  # every entry point imported so far

_KERNELS_FOLDER = Path(__file__).parents[1]
_SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(_KERNELS_FOLDER.rglob("*.py")))
)
_DIGEST_BYTES = 8


def cache_folders() -> list[Path]:
    """numba's usual places, best first. All are read, and the first that can be is written."""
    places = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if numba.config.CACHE_DIR:
        places = [caching.UserProvidedCacheLocator]
    return [
        Path(place(cache_folders, str(_KERNELS_FOLDER / "__init__.py")).get_cache_path()) for place in places
    ]


class _KernelCache(caching.NullCache):
    """One checksummed file per compilation, named after all that shapes the code.

    numba's own cache misses edits to callees in other files and a change of bounds checking, ignores
    a folder that it cannot write, and lets processes that compile at once swap each other's entries.
    """

    def __init__(self, function: Any) -> None:
        self._stem = f"{function.__module__}.{function.__qualname__}"

    def _name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__
        key = signature, codegen.magic_tuple(), versions, bool(numba.config.BOUNDSCHECK)
        return f"{self._stem}-{_SOURCES}-{xxhash.xxh3_128_hexdigest(repr(key).encode())}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for folder in cache_folders():
            with suppress(OSError):
                saved = (folder / self._name(signature, context.codegen())).read_bytes()
                if saved[:_DIGEST_BYTES] == xxhash.xxh3_64_digest(saved[_DIGEST_BYTES:]):
                    return CompileResult._rebuild(context, *pickle.loads(saved[_DIGEST_BYTES:]))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        saved = serialize.dumps(compiled._reduce())
        for folder in cache_folders():
            temporary = folder / f"{self._stem}-{_SOURCES}-{secrets.token_hex(8)}.tmp"
            with suppress(OSError):  # a read-only or full disk must not fail a search
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    temporary.write_bytes(xxhash.xxh3_64_digest(saved) + saved)
                    temporary.replace(folder / self._name(signature, compiled.codegen))
                finally:
                    temporary.unlink(missing_ok=True)
                for stale in folder.glob(f"{self._stem}-*"):
                    if _SOURCES not in stale.name:
                        stale.unlink(missing_ok=True)
                return


def jit(function: Function, compiler: type[Compiler] = KernelCompiler, **options: Any) -> Any:
    """`numba.njit`, with no cache. Only code that is compiled by this can call a subroutine."""
    return numba.njit(
        function, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=compiler, **options
    )


def _in_a_hurry(compile_for: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def compile_at_once(signature: Any) -> Any:
        with COMPILING, hurrying():
            return compile_for(signature)

    return compile_at_once


def kernel(function: Function) -> Function:
    """An entry point: serial, free of the GIL, compiled on first use and cached where possible."""
    dispatcher = jit(function, nogil=True, _nrt=True)
    dispatcher._cache = _KernelCache(function)
    dispatcher.compile = _in_a_hurry(dispatcher.compile)
    KERNELS.append(dispatcher)
    return cast(Function, dispatcher)


def entry_point(*kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """A kernel with fixed argument types: record classes, `records.array` declarations and number types.

    Its `compiled()` is a function that takes a tenth of the time to call, because it checks nothing: each
    array must be a C-contiguous NumPy array of the declared type. The kernel gets them as spans.
    """
    signature = tuple(NUMBERS.get(kind) or getattr(kind, "_numba_type_", kind) for kind in kinds)

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = kernel(function)
        dispatcher.compiled = cache(lambda: dispatcher.compile(signature))
        return dispatcher

    return decorate


def _step(function: Function, compiler: type[Compiler], **options: bool) -> Any:
    return jit(function, compiler, no_cpython_wrapper=True, _nrt=False, **options)


def subroutine(function: Function) -> Any:
    """A step that only kernels call. It counts no references, so it cannot allocate or return arrays."""
    return _step(function, SeparateCompiler)


def compact(function: Function) -> Any:
    """A subroutine whose loops LLVM does not unroll or vectorise: it compiles sooner, and is smaller."""
    return _step(function, CompactCompiler)


def inline(function: Function) -> Any:
    """A subroutine for inner loops, merged into its caller."""
    return _step(function, SubroutineCompiler, forceinline=True)
