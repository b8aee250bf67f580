"""String keys, one per row, in Arrow's layout. A row without a key has the empty string."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..base.arrays import Array, Growable, read_only
from ..kernels import key_chains
from ..storage import Stream, Tree, array_field
from .chains import Chains

_LONGEST_ID = len(str(-(2**63)))
_SAVED_ROWS_PER_CHUNK = 1 << 14


def checked_keys(keys: Any, count: int | None = None) -> pa.Array:
    """`keys` as an Arrow array of non-empty strings."""
    if isinstance(keys, str | bytes):
        raise TypeError("keys must be a sequence of strings, not one string")
    array = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
    try:
        array = array if isinstance(array, pa.Array) else pa.array(list(keys), pa.large_string())
    except pa.ArrowTypeError as error:
        raise TypeError(f"keys must be strings: {error}") from None
    if pa.types.is_primitive(array.type) and array.null_count < len(array):
        raise TypeError(f"keys must be strings, not {array.type}")
    array = array.cast(pa.large_string()) if len(array) else pa.array([], pa.large_string())
    if count is not None and len(array) != count:
        raise ValueError(f"there are {count} vectors but {len(array)} keys")
    empty = array.is_null().to_numpy(zero_copy_only=False) | (np.diff(_offsets(array)) == 0)
    if empty.any():
        raise ValueError(f"key {empty.argmax()} is missing or empty")
    return array


def _offsets(array: pa.Array) -> Array:
    return np.frombuffer(array.buffers()[1], np.int64)[array.offset : array.offset + len(array) + 1]


def _text(array: pa.Array) -> Array:
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)


def may_be_ids(keys: pa.Array) -> Array:
    """A quick first test of which checked keys could spell an int64, by their length and first sign."""
    offsets = _offsets(keys)
    first = _text(keys)[offsets[:-1]]
    return (offsets[1:] - offsets[:-1] <= _LONGEST_ID) & (first >= ord("-")) & (first <= ord("9"))


class Keys:
    """Covers the rows up to the last one that has a key."""

    def __init__(self, offsets: Array | None = None, text: Array | None = None) -> None:
        self._offsets = Growable(np.zeros(1, np.int64) if offsets is None else offsets)
        self._text = Growable(np.zeros(0, np.uint8) if text is None else text)
        self._chains = Chains(key_chains)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def copy(self) -> Self:
        return type(self)(self._offsets.values, self._text.values)

    def append(self, first_row: int, keys: pa.Array) -> None:
        offsets = _offsets(keys)
        start = len(self._text)
        before = len(self)
        self._text.append(_text(keys)[offsets[0] : offsets[-1]])
        self._offsets.append(np.append(np.full(first_row - before, start), offsets[1:] - offsets[0] + start))
        self._chains.extend(self._for_kernel(), before, len(self))

    def _for_kernel(self) -> tuple[Array, Array]:
        return read_only(self._offsets.values), read_only(self._text.values)

    def truncate(self, rows: int) -> None:
        self._chains.forget()
        self._offsets.truncate(rows + 1)
        self._text.truncate(self._offsets.values[-1])

    def _array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self._offsets.values), pa.py_buffer(self._text.values)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    def take(self, rows: Array, missing: str | None = "") -> pa.Array:
        """The keys of these rows, with `missing` for those that have none, such as row -1."""
        offsets = self._offsets.values
        keyless = offsets.take(rows, mode="clip") == offsets.take(rows + 1, mode="clip")
        if not keyless.any():
            return self._array().take(pa.array(rows))
        keys = self._array().take(pa.array(rows, mask=keyless))
        return keys if missing is None else keys.fill_null(missing)

    def find(self, keys: pa.Array, live: Array, every: bool) -> Array:
        """As `Chains.find`, for checked keys."""
        wanted = read_only(_offsets(keys)), read_only(_text(keys))
        return self._chains.find(self._for_kernel(), len(self), live, wanted, len(keys), every)

    def tree(self, live: Array | None) -> Tree:
        """Leaves out the keys of rows that are not `live`."""
        offsets, text = self._offsets.values, self._text.values
        if live is None or not self:
            return {"offsets": offsets, "text": text} if self else {}
        live = live[: len(self)]
        removed = np.flatnonzero(~live)
        firsts = range(0, len(self), _SAVED_ROWS_PER_CHUNK)

        def kept_offsets() -> Iterator[Array]:
            yield (ends := np.zeros(1, np.int64))
            for first in firsts:
                lengths = np.diff(offsets[first : first + _SAVED_ROWS_PER_CHUNK + 1])
                yield (ends := ends[-1] + np.cumsum(lengths * live[first : first + len(lengths)]))

        def kept_text() -> Iterator[Array]:
            for first in firsts:
                bounds = offsets[first : first + _SAVED_ROWS_PER_CHUNK + 1]
                yield text[bounds[0] : bounds[-1]][
                    np.repeat(live[first : first + len(bounds) - 1], np.diff(bounds))
                ]

        size = len(text) - int((offsets[removed + 1] - offsets[removed]).sum())
        return {
            "offsets": Stream(np.int64, offsets.shape, kept_offsets()),
            "text": Stream(np.uint8, (size,), kept_text()),
        }

    @classmethod
    def restore(cls, tree: Tree, rows: int) -> Self:
        if not tree:
            return cls()
        keys = cls(array_field(tree, "offsets", np.int64, None), array_field(tree, "text", np.uint8, None))
        offsets = keys._offsets.values
        if not 1 <= len(offsets) <= rows + 1 or (offsets[0], offsets[-1]) != (0, len(keys._text)):
            raise ValueError("the keys do not match the rows")
        keys._array().validate(full=True)
        return keys
