"""The Arrow IPC file: one record batch per array, and a checksum of every byte. See docs/file-format.md."""

import json
import mmap as mmap_module
import os
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from ..arrays import Array, aligned_zeros
from ..parallel import map_chunks
from .atomic import replacing
from .tree import Stream, Tree, graft, split

FORMAT_VERSION = 1

File = str | os.PathLike[str] | BinaryIO
Restored = TypeVar("Restored")

_MAGIC = b"ARROW1"
_MARK = b"TASH"
# Ours: mark, format version, checksum. Arrow's: footer length, magic.
_TRAILER = struct.Struct("<4sIQi6s")
_ARROW_TAIL = struct.Struct("<i6s")
_PIECE = 1 << 30  # the longest binary value; polars cannot hold much more in one
_SECTION = 1 << 20  # bytes per section digest: hashed while still in cache, and on all cores
_SECTIONS_PER_TASK = 8
_ALIGNMENT = 64
_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # Python names MAP_NORESERVE only from 3.13
_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "dtype": pa.string(),
        "shape": pa.list_(pa.int64()),
        "padding": pa.binary(),
        "data": pa.large_binary(),
    }
)


class BadFileError(ValueError):
    """The file is damaged, is not one of ours, or has a newer format."""


def _checksum(section_digests: bytes, version: int, footer_length: int) -> int:
    return xxhash.xxh3_64_intdigest(section_digests + struct.pack("<Ii", version, footer_length))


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
            part = data[: _SECTION - self.position % _SECTION]
            written = self._file.write(part)  # an unbuffered file may take less
            part = part[:written]
            self._section.update(part)
            self.position += len(part)
            data = data[len(part) :]
            if self.position % _SECTION == 0:
                self._digests += self._section.digest()
                self._section.reset()

    def finish(self, footer: bytes) -> None:
        length = _ARROW_TAIL.unpack(footer[-_ARROW_TAIL.size :])[0] + _TRAILER.size - _ARROW_TAIL.size
        self._emit(memoryview(footer[: -_ARROW_TAIL.size]))
        digests = bytes(self._digests) + (self._section.digest() if self.position % _SECTION else b"")
        checksum = _checksum(digests, FORMAT_VERSION, length)
        self._emit(memoryview(_TRAILER.pack(_MARK, FORMAT_VERSION, checksum, length, _MAGIC)))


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


def _write_array(writer: Any, sink: _Sink, name: str, stream: Stream) -> None:
    size = stream.nbytes
    placeholder = mmap_module.mmap(-1, max(size, 1), mmap_module.MAP_PRIVATE, mmap_module.PROT_READ)
    data = pa.py_buffer(placeholder)[:size]
    # The data buffer comes last in the batch, and Arrow rounds each buffer up to 8 bytes.
    start = sink.position + pa.ipc.get_record_batch_size(_batch(name, stream, data, 0)) - size - -size % 8
    sink.awaited = (data.address, stream) if size else None
    writer.write_batch(_batch(name, stream, data, -start % _ALIGNMENT))
    if sink.awaited:
        raise RuntimeError(f"pyarrow {pa.__version__} copied a buffer that it should have passed on")


def write_tree(file: File, kind: str, tree: Tree) -> None:
    """Save `tree`, atomically if `file` is a path. `kind` says what it is; `read_tree` must ask for it."""
    plain, streams = split(tree)
    settings = np.frombuffer(json.dumps({"kind": kind, "tree": plain}).encode(), np.uint8)
    with replacing(file) if isinstance(file, str | os.PathLike) else nullcontext(file) as opened:
        sink = _Sink(opened)
        writer = pa.ipc.new_file(pa.PythonFile(sink, "w"), _SCHEMA)
        described = Stream(np.uint8, settings.shape, ())
        writer.write_batch(_batch("settings.json", described, pa.py_buffer(settings), 0))
        for name, stream in streams.items():
            _write_array(writer, sink, name, stream)
        sink.footer = footer = bytearray()
        writer.close()
        sink.finish(bytes(footer))


def _verify(data: Array, descriptor: int | None) -> None:
    """Check every byte of `data`, first reading it section by section if a file descriptor is given."""
    body = len(data) - _TRAILER.size

    def fetch(start: int, stop: int) -> memoryview:
        part = data[start:stop].data
        if descriptor is not None and os.preadv(descriptor, [part], start) != len(part):
            raise ValueError("it shrank while it was being read")
        return part

    if body < len(_MAGIC) or fetch(0, len(_MAGIC)) != _MAGIC:
        raise ValueError("it is not an Arrow file, or its start is damaged")
    mark, version, checksum, footer_length, magic = _TRAILER.unpack(fetch(body, len(data)))
    if (mark, magic) != (_MARK, _MAGIC):
        raise ValueError("it is truncated or damaged, or tash_index did not write it")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"it is damaged or has format version {version}; this release reads version {FORMAT_VERSION}, "
            "and a newer format needs a newer tash_index"
        )

    def digests(span: slice) -> bytes:
        starts = range(span.start, span.stop, _SECTION)
        return b"".join(xxhash.xxh3_64_digest(fetch(at, min(at + _SECTION, body))) for at in starts)

    found = b"".join(map_chunks(digests, body, _SECTION * _SECTIONS_PER_TASK, "Verifying"))
    if _checksum(found, version, footer_length) != checksum:
        raise ValueError("it is damaged: the checksum does not match")


def _verified_bytes(file: File, mmap: bool) -> Array:
    if not isinstance(file, str | os.PathLike):
        if mmap:
            raise ValueError("mmap=True needs a path, not a file object")
        content = np.frombuffer(file.read(), np.uint8)
        data = aligned_zeros(content.shape, np.uint8)
        data[:] = content
        _verify(data, None)
        return data
    with Path(file).open("rb") as opened:
        size = os.fstat(opened.fileno()).st_size
        if mmap and size:
            # Private and writable, so changes copy single pages; unreserved, so it may exceed memory.
            flags = mmap_module.MAP_PRIVATE | _NORESERVE
            data = np.frombuffer(mmap_module.mmap(opened.fileno(), size, flags), np.uint8)
            _verify(data, None)
        else:
            data = aligned_zeros((size,), np.uint8)
            _verify(data, opened.fileno())
    return data


def _arrays(data: Array) -> Iterator[tuple[str, Array]]:
    """Writable views of `data`: Arrow only says where each array lies."""
    whole = pa.py_buffer(data)
    reader = pa.ipc.open_file(whole)
    if not reader.schema.equals(_SCHEMA):
        raise ValueError("its columns are not those of a tash_index file")
    for number in range(reader.num_record_batches):
        batch = reader.get_batch(number)
        batch.validate(full=True)
        name, dtype, shape = (batch[column][0].as_py() for column in ("name", "dtype", "shape"))
        if np.dtype(dtype).kind not in "fiub" or min(shape, default=0) < 0:
            raise ValueError(f"{name} has the impossible type {dtype} or shape {shape}")
        size, buffer = prod(shape) * np.dtype(dtype).itemsize, batch["data"].buffers()[2]
        start = buffer.address - whole.address if size else 0
        if size and not (size <= buffer.size and 0 <= start <= len(data) - size and start % 8 == 0):
            raise ValueError(f"the data of {name} does not match its shape")
        yield name, data[start : start + size].view(dtype).reshape(shape)


def read_tree(file: File, kind: str, restore: Callable[[Tree], Restored], mmap: bool = False) -> Restored:
    """Verify the file and pass its tree to `restore`. Whatever `restore` rejects is a `BadFileError`."""
    try:
        (_, settings), *arrays = _arrays(_verified_bytes(file, mmap))
        header = json.loads(settings.tobytes())
        if header["kind"] != kind:
            raise ValueError(f"it holds a saved {header['kind']}, not a saved {kind}")
        for name, array in arrays:
            graft(header["tree"], name, array)
        return restore(header["tree"])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, pa.ArrowException) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else "the file"
        raise BadFileError(f"cannot read {name}: {cause}") from error
