"""Array helpers shared by every layer."""

import math
import mmap
from collections.abc import Callable
from ctypes import c_ssize_t
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_OUTLYING = 10  # times the distance from the median that nine rows in ten keep within
_ALIGNMENT = 64  # a cache line, and the widest SIMD register


def address_of(values: Array) -> int:
    """As `values.ctypes.data`, in a fifth of the time: it is the first member of NumPy's struct."""
    return c_ssize_t.from_address(id(values) + object.__basicsize__).value


def _aligned(allocate: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _ALIGNMENT, np.uint8)
    start = -address_of(raw) % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


# Arrays of a shape and a dtype that start on a cache line.
aligned_zeros = partial(_aligned, np.zeros)
aligned_empty = partial(_aligned, np.empty)


def aligned_copy(x: Array, dtype: DTypeLike | None = None) -> Array:
    copy = aligned_empty(x.shape, dtype or x.dtype)
    copy[...] = x
    return copy


def sample_rows(x: Array, most: int, rng: np.random.Generator) -> Array:
    """`x` itself, or `most` of its rows drawn without replacement, in their order."""
    return x if len(x) <= most else x[np.sort(rng.choice(len(x), most, replace=False))]


def squared_lengths(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def typical_rows(x: Array) -> Array:
    """`x` without the few rows that lie so far out that they would carry off its mean and spread."""
    some = x[:: len(x) // 512 + 1]
    offsets = x - np.median(some, axis=0)
    squares = squared_lengths(offsets)
    limit = _OUTLYING**2 * float(np.quantile(squares, 0.9))
    return x[squares <= limit] if 0 < limit < squares.max() else x


def held_out_rows(count: int) -> Array:
    """Evenly spread rows that clustering leaves out, so that tuning can use them as fresh queries."""
    return np.arange(7, count, max(8, count // 1500))


def are_held_out(ids: Array) -> Array:
    """As `held_out_rows`, for splitting lists while rows come and go: true for an eighth of any ids."""
    return ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(61) == 0  # Fibonacci hashing


def writable(x: Array) -> Array:
    """A read-only or unaligned array would make numba compile a kernel a second time."""
    return x if x.flags.behaved else x.copy()


def read_only(x: Array) -> Array:
    """A view that numba gives the same type whether or not `x` is writable."""
    view = x.view()
    view.setflags(write=False)
    return view


class Memory(mmap.mmap):
    """A mapping with no file behind it."""


def is_mapped(array: Array) -> bool:
    """Whether the array is a view of a mapped file."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap) and not isinstance(owner, Memory)


class Growable:
    """An array that takes more rows in amortised constant time. `values` is its current content."""

    def __init__(self, values: Array) -> None:
        self._buffer = self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def append(self, rows: Array) -> None:
        start, stop = len(self.values), len(self.values) + len(rows)
        if stop > len(self._buffer):
            shape = (max(stop, start + start // 2), *self._buffer.shape[1:])
            buffer = aligned_zeros(shape, self._buffer.dtype)
            buffer[:start] = self.values
            self._buffer = buffer
        self._buffer[start:stop] = rows
        self.values = self._buffer[:stop]

    def truncate(self, length: int) -> None:
        self.values = self.values[:length]
