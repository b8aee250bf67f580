"""Saving, loading and copying both kinds of index. A file's first bytes tell which kind it holds."""

import copy
import io
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import faiss
import numpy as np

from ..base.arrays import Array
from ..index import TASHIndex
from ..index.index import FILE_KIND
from ..storage import BadFileError, Tree, read_tree, write_tree
from .handle import OURS, restored
from .plain import switched

_MAGIC = b"ARROW1"
_PIECE = 1 << 24


class _BadFileError(BadFileError, RuntimeError):
    """FAISS programs catch RuntimeError."""


def write_index(index: Any, file: Any, io_flags: int = 0) -> None:
    """To a path or a FAISS `IOWriter`."""
    if not isinstance(index, OURS):
        faiss.write_index(index, os.fspath(file) if isinstance(file, os.PathLike) else file, io_flags)
        return
    if isinstance(file, faiss.IOWriter):
        file = SimpleNamespace(write=partial(_write, file))
    with index.frozen_tree() as tree:
        write_tree(file, FILE_KIND, tree)


def _write(writer: Any, data: memoryview) -> int:
    if writer.write_bytes(bytes(data)) != len(data):
        raise OSError("the IOWriter did not take all of the index")
    return len(data)


def read_index(file: Any, io_flags: int = 0) -> Any:
    """From a path or a FAISS `IOReader`. FAISS's own files give native indexes."""
    if isinstance(file, faiss.IOReader):
        head = io.BytesIO(file.read_bytes(len(_MAGIC)))
        if head.getvalue() == _MAGIC:
            return deserialize_index(b"".join([_MAGIC, *iter(partial(file.read_bytes, _PIECE), b"")]))
        rewound = faiss.PyCallbackIOReader(lambda size: head.read(size) or file.read_bytes(size))
        return faiss.read_index(rewound, io_flags)
    ours = False
    with suppress(OSError), Path(file).open("rb") as opened:  # FAISS raises the error that programs expect
        ours = opened.read(len(_MAGIC)) == _MAGIC
    if not ours:
        return faiss.read_index(os.fspath(file), io_flags)
    flags = (faiss.IO_FLAG_MMAP, faiss.IO_FLAG_MMAP_IFC)
    return _read(file, mmap=any(io_flags & flag == flag for flag in flags))


def serialize_index(index: Any, io_flags: int = 0) -> Array:
    if not isinstance(index, OURS):
        return faiss.serialize_index(index, io_flags)
    buffer = io.BytesIO()
    write_index(index, buffer)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def deserialize_index(data: Any, io_flags: int = 0) -> Any:
    if bytes(data[: len(_MAGIC)]) == _MAGIC:
        return _read(io.BytesIO(data))
    return faiss.deserialize_index(data, io_flags)


def clone_index(index: Any) -> Any:
    return copy.copy(index) if isinstance(index, OURS) else faiss.clone_index(index)


def _read(file: Any, mmap: bool = False) -> Any:
    try:
        return read_tree(file, FILE_KIND, _restore, mmap, constant="rerank/rows")
    except BadFileError as error:
        raise _BadFileError(*error.args) from error.__cause__


def _restore(tree: Tree) -> Any:
    core = TASHIndex.from_tree(tree.get("transformed", tree))
    return restored(core, tree["handles"]) if tree.get("handles") else switched(core)
