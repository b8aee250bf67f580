"""What the writer and the reader agree on. See docs/file-format.md."""

import io
import os
import struct
from typing import BinaryIO

import xxhash

FORMAT_VERSION = 2

File = str | os.PathLike[str] | BinaryIO

MAGIC = b"ARROW1"
MARK = b"TASH"
CONTENTS = struct.Struct("<QQ")  # the offset and length of contents.json; the last bytes of the body
# Ours: mark, format version, checksum. Arrow's: footer length, magic.
TRAILER = struct.Struct("<4sIQi6s")
SECTION = 1 << 20  # bytes per section digest: hashed while still in cache, and on all cores
ALIGNMENT = 64


def checksum(section_digests: bytes, version: int, footer_length: int) -> int:
    return xxhash.xxh3_64_intdigest(section_digests + struct.pack("<Ii", version, footer_length))


def is_path(file: File, method: str) -> bool:
    """False for a file object that has this method."""
    if not isinstance(file, str | os.PathLike) and not hasattr(file, method):
        raise TypeError(f"expected a path or a binary file object, not {type(file).__name__}")
    if isinstance(file, io.TextIOBase):
        raise TypeError("the file must be opened in binary mode")
    return isinstance(file, str | os.PathLike)
