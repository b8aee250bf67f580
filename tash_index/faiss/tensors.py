"""Torch tensors in and out, once the program has imported `faiss.contrib.torch_utils`, as in FAISS."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Method = TypeVar("Method", bound=Callable[..., Any])

TORCH_UTILS = frozenset({"faiss.contrib.torch_utils", f"{__package__}.contrib.torch_utils"})
_LOADED = sys.modules.keys()


def with_tensors(method: Method) -> Method:
    """The method takes tensors for arrays, and returns tensors if it was given any."""
    return _converting(method, lambda torch, values: any(isinstance(v, torch.Tensor) for v in values))


def preferring_tensors(method: Method) -> Method:
    """For a method that needs no array: it returns a tensor unless it is given an array to fill."""
    return _converting(method, lambda torch, values: not any(isinstance(v, np.ndarray) for v in values))


def _converting(method: Method, wants_tensors: Callable[[Any, list[Any]], bool]) -> Method:
    @functools.wraps(method)
    def converting(*args: Any, **options: Any) -> Any:
        if _LOADED.isdisjoint(TORCH_UTILS):
            return method(*args, **options)
        torch = sys.modules["torch"]

        def as_array(value: Any) -> Any:
            return value.detach().numpy() if isinstance(value, torch.Tensor) else value

        def as_tensor(array: Any) -> Any:
            return torch.from_numpy(array.astype(np.int64) if array.dtype == np.uint64 else array)

        result = method(*map(as_array, args), **{name: as_array(value) for name, value in options.items()})
        if result is None or not wants_tensors(torch, [*args, *options.values()]):
            return result
        return tuple(map(as_tensor, result)) if isinstance(result, tuple) else as_tensor(result)

    return cast(Method, converting)
