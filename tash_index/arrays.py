"""Array helpers shared by every layer."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_ALIGNMENT = 64  # a cache line, and the widest SIMD register


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def sample_rows(x: Array, most: int, rng: np.random.Generator) -> Array:
    """`x` itself, or `most` of its rows drawn without replacement, in their order."""
    return x if len(x) <= most else x[np.sort(rng.choice(len(x), most, replace=False))]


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
