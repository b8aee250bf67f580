"""Text files cut into blocks of whole rows, so that each can be parsed alone, on any thread or machine."""

import codecs
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import starmap
from typing import NamedTuple

import pyarrow as pa

from ..delimited import LONGEST_ROW
from .base import Rows, VectorFile
from .cells import RowError

_BLOCK_BYTES = 1 << 23  # hundreds of rows even at d = 1536, since Arrow's parser pays for each column


class Block(NamedTuple):
    offset: int  # in bytes, after unpacking
    size: int
    line: int  # its first, from 1
    row: int  # its first, from 0


def _line_end(data: bytes) -> bytes:
    return b"\r" if b"\n" not in data and b"\r" in data[:-1] else b"\n"


def _whole_rows(data: bytes, quoted: bool) -> int:
    """The bytes up to the last line end, if possible one outside quotes. 0 if there is none."""
    mark = _line_end(data)
    last = end = data.rfind(mark) + 1
    quotes = data.count(b'"', 0, end) if quoted and b'"' in data else 0
    while quotes % 2:
        previous = data.rfind(mark, 0, end - 1) + 1
        quotes -= data.count(b'"', previous, end)
        end = previous
    return end or last


class BlockFile(VectorFile):
    """`survey` passes over the file once to count its rows. Reading can then start at any block."""

    def _pieces(self, skipped: int, quoted: bool) -> Iterator[bytes]:
        """The text after its first bytes, in whole rows."""
        with self.location.open_unpacked(skipped) as file:
            rest = b""
            while more := file.read(_BLOCK_BYTES):
                data = rest + more
                end = _whole_rows(data, quoted) if len(more) == _BLOCK_BYTES else len(data)
                if not end and len(data) > LONGEST_ROW:
                    raise ValueError(f"it has a line of over {LONGEST_ROW:,} bytes")
                rest = data[end:]
                if end:
                    yield data[:end]
            if rest:
                yield rest

    def head(self, quoted: bool = False) -> bytes:
        """The first block."""
        return next(self._pieces(0, quoted), b"")

    def survey(self, head: bytes, first_line: int = 1, quoted: bool = False) -> None:
        """Pass each block from this line on to `count`."""
        above = head.splitlines(keepends=True)[: first_line - 1] if first_line > 1 else []
        offset = sum(map(len, above)) or (len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
        line = first_line
        self.rows = 0
        self._blocks = []
        for data in self._pieces(offset, quoted):
            block = Block(offset, len(data), line, self.rows)
            if rows := self.count(block, data):
                self._blocks.append(block)
                self.rows += rows
            offset += len(data)
            line += data.count(_line_end(data))
        self.entries = [0] if self.location.compression else [block.row for block in self._blocks]

    @abstractmethod
    def count(self, block: Block, data: bytes) -> int:
        """The block's number of rows. It also widens the types of the ids and kept columns to hold them."""

    @abstractmethod
    def parse(self, block: Block, data: bytes) -> Rows:
        """The block's rows. A `RowError` counts from its first."""

    @abstractmethod
    def parse_ids(self, block: Block, data: bytes) -> pa.Array:
        """The block's ids alone."""

    @abstractmethod
    def line_of(self, block: Block, data: bytes, row: int) -> int:
        """The line where this row of the block starts."""

    @contextmanager
    def naming_rows(self, block: Block, data: bytes) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            line = self.line_of(block, data, error.row)
            raise ValueError(f"row {block.row + error.row} (line {line}) {error.cause}") from None

    def _contents(self, blocks: list[Block]) -> Iterator[tuple[Block, bytes]]:
        position = blocks[0].offset
        with self.location.open_unpacked(position) as file:
            for block in blocks:
                file.read(block.offset - position)  # blocks of empty lines
                yield block, file.read(block.size)
                position = block.offset + block.size

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        firsts = [block.row for block in self._blocks]
        wanted = self._blocks[bisect_right(firsts, start) - 1 : bisect_left(firsts, stop)]
        for block, data in self._contents(wanted):
            with self.naming_rows(block, data):
                rows = self.parse(block, data)
            for low, high in self.spans(max(start - block.row, 0), min(stop - block.row, len(rows.values))):
                yield rows.part(low, high)

    def read_ids(self) -> Iterator[pa.Array]:
        return starmap(self.parse_ids, self._contents(self._blocks))
