"""Verifying a file and viewing its arrays. `contents.json` says where they lie, so Arrow parses nothing."""

import json
import mmap as mmap_module
import os
import re
import stat
import weakref
from collections.abc import Callable
from math import prod
from mmap import ACCESS_READ, PAGESIZE
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
import xxhash

from ..base import platforms
from ..base.arrays import Array
from ..base.parallel import map_chunks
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
from .tree import Tree, graft

Restored = TypeVar("Restored")
Region = mmap_module.mmap
Kinds = tuple[str, ...]

_SECTIONS_PER_TASK = 8
_LEAST_BYTES = len(MAGIC) + CONTENTS.size + TRAILER.size
_LARGEST_READ = 1 << 26  # large enough that the allocator returns each chunk to the system
_DTYPES = {"bool", "float16", "float32", "float64"} | {
    f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)
}
_FAISS_START = re.compile(rb"I[0-9A-Za-z]{3}...\0", re.DOTALL)  # a code such as IwPQ, and d as an int32
_REJECTIONS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class BadFileError(ValueError):
    """The file is damaged, is not one of ours, or has a newer format."""


class _Place(NamedTuple):
    dtype: str
    shape: list[int]
    offset: int


def _verify(region: Region, file: BinaryIO | None = None) -> Region:
    """Check every byte of `region`, first reading it section by section if a file is given."""
    data = memoryview(region)
    body = len(region) - TRAILER.size

    def fetch(start: int, stop: int) -> memoryview:
        part = data[start:stop]
        if file is not None and platforms.read_at(file, part, start) != len(part):
            raise ValueError("it shrank while it was being read")
        return part

    if _FAISS_START.fullmatch(fetch(0, 8)):
        raise ValueError(
            "it is not an Arrow file, but looks like a FAISS file: "
            "use TASHIndex.from_faiss(faiss.read_index(path)), or `tash convert`"
        )
    if fetch(0, len(MAGIC)) != MAGIC:
        raise ValueError("it is not an Arrow file, or its start is damaged")
    mark, version, expected, footer_length, magic = TRAILER.unpack(fetch(body, len(data)))
    if (mark, magic) != (MARK, MAGIC):
        raise ValueError("it is truncated or damaged, or tash_index did not write it")
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"it is damaged or has format version {version}; this release reads versions 1 to "
            f"{FORMAT_VERSION}, and a newer format needs a newer tash_index"
        )

    def digests(span: slice) -> bytes:
        starts = range(span.start, span.stop, SECTION)
        return b"".join(xxhash.xxh3_64_digest(fetch(at, min(at + SECTION, body))) for at in starts)

    found = b"".join(map_chunks(digests, body, SECTION * _SECTIONS_PER_TASK, "Verifying"))
    if checksum(found, version, footer_length) != expected:
        raise ValueError("it is damaged: the checksum does not match")
    return region


def _memory(size: int) -> Region:
    if size < _LEAST_BYTES:
        raise ValueError(f"it is truncated or foreign: it has only {size} bytes")
    try:
        return platforms.private_memory(size)
    except OSError as error:
        raise MemoryError(f"there is no room for a file of {size:,} bytes; try mmap=True") from error


def _read_stream(file: BinaryIO) -> Region:
    """Chunks are dropped as they are copied, so the file is never in memory twice."""
    chunks: list[bytes] = []
    size = 0
    while chunk := file.read(min(size + SECTION // 16, _LARGEST_READ)):
        chunks.append(chunk)
        size += len(chunk)
    region = _memory(size)
    chunks.reverse()
    while chunks:
        region.write(chunks.pop())
    return _verify(region)


def _view(region: Region, dtype: str, shape: list[int], offset: int) -> Array:
    """A view whose pages go back to the system with it, although the region outlives it."""
    array = np.frombuffer(region, dtype, prod(shape), offset)
    first = offset + -offset % PAGESIZE
    end = (offset + array.nbytes) // PAGESIZE * PAGESIZE
    if first < end:
        weakref.finalize(array, platforms.release_pages, region, first, end - first).atexit = False
    return array.reshape(shape)


def _contents(region: Region, kinds: Kinds) -> tuple[Tree, dict[str, _Place]]:
    """The tree without its arrays, and where each of those lies."""
    start, length = CONTENTS.unpack_from(region, len(region) - TRAILER.size - CONTENTS.size)
    contents = json.loads(region[start : start + length])
    places = {}
    end = 0
    if contents["kind"] not in kinds:
        raise ValueError(f"it holds a saved {contents['kind']}, not a saved {kinds[0]}")
    for entry in contents["arrays"]:
        name, dtype, shape, offset = (entry[field] for field in ("name", *_Place._fields))
        if dtype not in _DTYPES or len(shape) > 8 or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"{name} has an impossible type or shape")
        # Arrays must not overlap, or a change to one could undo the checks on another.
        size = prod(shape) * np.dtype(dtype).itemsize
        if offset % ALIGNMENT or not end <= offset <= min(start, len(region)) - size:
            raise ValueError(f"the data of {name} is out of place")
        places[name] = _Place(dtype, shape, offset)
        end = offset + size
    return contents["tree"], places


def _loaded_tree(region: Region, kinds: Kinds) -> Tree:
    tree, places = _contents(region, kinds)
    for name, place in places.items():
        graft(tree, name, _view(region, *place))
    return tree


def _mapped_tree(file: BinaryIO, kinds: Kinds, constant: str | None) -> Tree:
    """Writable pages count against limits on memory even if untouched, so the constant array has none."""
    shared = _verify(Region(file.fileno(), 0, access=ACCESS_READ))
    tree, places = _contents(shared, kinds)
    constant = next((name for name in places if constant and name.endswith(constant)), None)
    split = places[constant].offset if constant in places else len(shared)
    private = platforms.map_copy_on_write(file, split)  # a change copies single pages
    platforms.release_pages(shared, 0, split)
    for name, place in places.items():
        array = _view(private if place.offset < split else shared, *place)
        graft(tree, name, array if array.flags.writeable or name == constant else array.copy())
    return tree


def _tree_at(path: Any, kinds: Kinds, mmap: bool, constant: str | None) -> Tree:
    with platforms.open_movable(path) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return _loaded_tree(_read_stream(file), kinds)
        if mmap and status.st_size >= _LEAST_BYTES:
            return _mapped_tree(file, kinds, constant)
        return _loaded_tree(_verify(_memory(status.st_size), file), kinds)


def read_tree(
    file: File,
    kind: str | Kinds,
    restore: Callable[[Tree], Restored],
    mmap: bool = False,
    constant: str | None = None,
) -> Restored:
    """Verify the file and pass its tree to `restore`. Whatever `restore` rejects is a `BadFileError`.

    The file must be of this `kind`, or of one of these. With `mmap`, the array whose name ends in `constant`
    is read-only, and those after it are copied.
    """
    kinds = (kind,) if isinstance(kind, str) else kind
    source: Any = file
    named = is_path(file, "read")
    if mmap and not named:
        raise ValueError("mmap=True needs a path, not a file object")
    try:
        return restore(
            _tree_at(source, kinds, mmap, constant) if named else _loaded_tree(_read_stream(source), kinds)
        )
    except _REJECTIONS as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        raise BadFileError(f"cannot read {os.fspath(source) if named else 'the file'}: {cause}") from error
