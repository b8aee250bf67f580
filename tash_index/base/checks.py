"""Users' input, converted to what kernels take or refused with the cause."""

import math
import numbers
import operator
from typing import Any

import numpy as np

from .arrays import Array

MAX_D = 16_384
MAX_NBITS = 8192  # training takes time in its cube, and memory in its square
MAX_NLIST = 1 << 20
MAX_ROWS = 1_500_000_000  # rows and padded list positions are int32
MAX_RESULTS = 1 << 32  # queries times k in one call
MAX_MAGNITUDE = 1e15  # squared distances must fit float32

_FLOAT32 = np.dtype(np.float32)
_SAFE_SQUARES = MAX_MAGNITUDE**2
_SCREEN_ROWS = 1 << 14


def integer(value: Any, name: str, least: int = 1, most: int = np.iinfo(np.int64).max) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if isinstance(value, bool) or not least <= number <= most:
        bound = f"at least {least:,}" if number < least else f"at most {most:,}"
        raise ValueError(f"{name} must be an integer of {bound}, not {value!r}")
    return number


def real(value: Any, name: str, least: float = -math.inf, most: float = math.inf) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be between {least:g} and {most:g}, not {value!r}")
    return float(value)


def nbits(value: Any) -> int:
    number = integer(value, "nbits", 8, MAX_NBITS)
    if number % 8:
        raise ValueError(f"nbits must be a multiple of 8, not {number}")
    return number


def vectors(x: Any, d: int | None = None, name: str = "x") -> Array:
    """`x` as C-contiguous float32 (n, d) with every value finite. Copies only to convert."""
    given = np.asarray(x)
    if given.dtype.kind not in "fiub" and not np.can_cast(given.dtype, _FLOAT32):  # as bfloat16 can
        raise TypeError(f"{name} must hold real numbers, not {given.dtype}")
    if given.shape == (0,) and d is not None:
        given = given.reshape(0, d)
    if given.ndim != 2:
        hint = f"; pass one vector as {name}[None, :]" if given.ndim == 1 else ""
        raise ValueError(f"{name} must have shape (n, {d or 'd'}), not {given.shape}{hint}")
    if d is None:
        integer(given.shape[1], f"the dimension of {name}", 1, MAX_D)
    elif given.shape[1] != d:
        raise ValueError(f"{name} has dimension {given.shape[1]}, but {d} is expected")
    flags = given.flags
    if given.dtype == _FLOAT32 and flags.c_contiguous and flags.aligned:
        converted = given
    else:
        with np.errstate(over="ignore"):
            converted = np.array(given, np.float32, order="C")
    for start in range(0, len(given), _SCREEN_ROWS):
        part = converted[start : start + _SCREEN_ROWS]
        if not np.vdot(part, part) <= _SAFE_SQUARES:
            _refuse_bad_row(given[start : start + _SCREEN_ROWS], start, name)
    return converted


def _refuse_bad_row(part: Array, start: int, name: str) -> None:
    bad = ~(np.abs(part.astype(np.float64)) <= MAX_MAGNITUDE)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        value = part[row, column]
        cause = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
        raise ValueError(
            f"row {start + row} of {name} holds {cause} in column {column}; "
            f"values must be finite and within ±{MAX_MAGNITUDE:g}"
        )


def ids(values: Any, name: str = "ids") -> Array:
    """`values` as a C-contiguous int64 array of the same shape, at least one-dimensional."""
    given = np.asarray(list(values) if isinstance(values, set | frozenset) else values)
    if given.size and given.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers that fit int64, not {given.dtype}")
    if given.size and given.dtype == np.uint64 and given.max() > np.iinfo(np.int64).max:
        raise ValueError(f"{name} must fit int64, but one is {given.max()}")
    return np.ascontiguousarray(given, np.int64)
