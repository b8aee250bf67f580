"""Writing a tree as an Arrow IPC file: one record batch per array, and a checksum of every byte."""

import json
import struct
from contextlib import nullcontext
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from ..base import platforms
from ..base.arrays import Array
from .atomic import replacing
from .format import (
    ALIGNMENT,
    CONTENTS,
    FORMAT_VERSION,
    MAGIC,
    MARK,
    SECTION,
    TRAILER,
    File,
    checksum,
    is_path,
)
from .tree import Stream, Tree, split

_ARROW_TAIL = struct.Struct("<i6s")
_PIECE = 1 << 30  # the longest binary value; polars cannot hold much more in one
_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "dtype": pa.string(),
        "shape": pa.list_(pa.int64()),
        "padding": pa.binary(),
        "data": pa.large_binary(),
    }
)


def _bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class _Sink:
    """Where Arrow writes. Hashes what passes, and puts a stream's chunks in place of its placeholder.

    Arrow needs a batch's data in one buffer, which would be a second copy. So it is given untouched
    address space of the right size, and hands that buffer on to `write` unread.
    """

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.position = 0
        self.awaited: tuple[int, Stream] | None = None
        self.footer: bytearray | None = None
        self._file = file
        self._section = xxhash.xxh3_64()
        self._digests = bytearray()

    def write(self, data: Any) -> None:
        if self.footer is not None:
            self.footer += data
        elif self.awaited and getattr(data, "address", None) == self.awaited[0]:
            stream, end = self.awaited[1], self.position + data.size
            for chunk in stream.chunks:
                self._emit(_bytes_of(np.asarray(chunk, stream.dtype)))
            if self.position != end:
                raise ValueError(f"a stream's chunks do not add up to its shape {stream.shape}")
            self.awaited = None
        else:
            self._emit(memoryview(data).cast("B"))

    def _emit(self, data: memoryview) -> None:
        while data:
            part = data[: SECTION - self.position % SECTION]
            written = self._file.write(part)  # an unbuffered file may take less
            if written == 0:
                raise OSError("the file takes no more bytes")
            part = part[:written]
            self._section.update(part)
            self.position += len(part)
            data = data[len(part) :]
            if self.position % SECTION == 0:
                self._digests += self._section.digest()
                self._section.reset()

    def finish(self, footer: bytes, contents: bytes) -> None:
        """Our fields go between Arrow's footer and its length, where Arrow's readers ignore them."""
        self._emit(memoryview(footer[: -_ARROW_TAIL.size] + contents))
        length = _ARROW_TAIL.unpack(footer[-_ARROW_TAIL.size :])[0]
        length += CONTENTS.size + TRAILER.size - _ARROW_TAIL.size
        digests = bytes(self._digests) + (self._section.digest() if self.position % SECTION else b"")
        total = checksum(digests, FORMAT_VERSION, length)
        self._emit(memoryview(TRAILER.pack(MARK, FORMAT_VERSION, total, length, MAGIC)))


def _batch(name: str, stream: Stream, data: Any, padding: int) -> Any:
    offsets = np.append(np.arange(0, max(data.size, 1), _PIECE), data.size).astype(np.int64)
    rows = len(offsets) - 1
    columns = [
        [name] * rows,
        [np.dtype(stream.dtype).name] * rows,
        [list(stream.shape)] * rows,
        [bytes(padding)] + [b""] * (rows - 1),
        pa.Array.from_buffers(pa.large_binary(), rows, [None, pa.py_buffer(offsets), data]),
    ]
    return pa.record_batch(columns, schema=_SCHEMA)


def _write_array(writer: Any, sink: _Sink, name: str, stream: Stream) -> int:
    """Returns where in the file the array starts."""
    size = stream.nbytes
    placeholder = platforms.address_space(max(size, 1))
    data = pa.py_buffer(placeholder)[:size]
    # The data buffer comes last in the batch, and Arrow rounds each buffer up to 8 bytes.
    start = sink.position + pa.ipc.get_record_batch_size(_batch(name, stream, data, 0)) - size - -size % 8
    sink.awaited = (data.address, stream) if size else None
    writer.write_batch(_batch(name, stream, data, -start % ALIGNMENT))
    start += -start % ALIGNMENT
    if sink.awaited or sink.position != start + size + -size % 8:
        raise RuntimeError(f"pyarrow {pa.__version__} did not write {name} as this release expects")
    return start


class TreeWriter:
    """Writes one tree to an open file. Its first arrays may be in use before the rest is known."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._sink = _Sink(file)
        self._writer = pa.ipc.new_file(pa.PythonFile(self._sink, "w"), _SCHEMA)
        # Arrow writes the schema along with the first batch, which would upset that one's offset.
        self._writer.write_batch(pa.RecordBatch.from_pylist([], _SCHEMA))
        self._written: dict[str, Tree] = {}

    def _write(self, name: str, stream: Stream) -> int:
        offset = _write_array(self._writer, self._sink, name, stream)
        shape = [int(length) for length in stream.shape]
        self._written[name] = {
            "name": name,
            "dtype": np.dtype(stream.dtype).name,
            "shape": shape,
            "offset": offset,
        }
        return offset

    def write_through(self, tree: Tree, last: str) -> Array:
        """Write the tree's arrays as far as the one named `last`, and map that one from the named file."""
        for name, stream in split(tree)[1].items():
            offset = self._write(name, stream)
            if name == last:
                self._file.flush()
                with platforms.open_movable(self._file.name) as file:
                    return np.asarray(np.memmap(file, stream.dtype, "r", offset, stream.shape))
        raise KeyError(last)

    def finish(self, kind: str, tree: Tree) -> None:
        """Write the rest. Arrays that are written already must not have changed."""
        plain, streams = split(tree)
        for name, stream in streams.items():
            if name not in self._written:
                self._write(name, stream)
        text = json.dumps({"kind": kind, "tree": plain, "arrays": list(self._written.values())})
        contents = np.frombuffer(text.encode(), np.uint8)
        offset = self._write("contents.json", Stream(np.uint8, contents.shape, [contents]))
        self._sink.footer = footer = bytearray()
        self._writer.close()
        self._sink.finish(bytes(footer), CONTENTS.pack(offset, len(contents)))


def write_tree(file: File, kind: str, tree: Tree) -> None:
    """Save `tree`, atomically if `file` is a path. `kind` says what it is; `read_tree` must ask for it."""
    target: Any = file
    with replacing(target) if is_path(file, "write") else nullcontext(target) as opened:
        TreeWriter(opened).finish(kind, tree)
