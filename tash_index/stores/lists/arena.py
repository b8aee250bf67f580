"""Lists of codes in one arena of blocks. A full list moves to the free end; a full arena is repacked."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import numpy as np

from ...base import checks
from ...base.arrays import Array, Growable, aligned_copy, aligned_zeros, writable
from ...kernels import blocks as kernels
from ...kernels import filtering
from ...kernels.blocks import BLOCK, CAPACITY, LIVE, SIDE_BYTES, START, TRAILING_BYTES, USED, Lists
from ...kernels.scan import Visible, reciprocal
from ...storage import Stream, Tree, array_field

_BLOCKS_PER_COPY = 4096
_IF_MEMORY_ALLOWS = suppress(MemoryError)


def _blocks_for(slots: Array) -> Array:
    return -(-slots // BLOCK)


def _starts(lengths: Array) -> Array:
    return np.cumsum(lengths) - lengths


def _runs(starts: Array, lengths: Array) -> Array:
    """The ranges `starts[i]` to `starts[i] + lengths[i]`, end to end."""
    return np.repeat(starts - _starts(lengths), lengths) + np.arange(lengths.sum())


def _pieces(array: Array, chosen: Array) -> Iterator[Array]:
    for start in range(0, len(chosen), _BLOCKS_PER_COPY):
        piece = chosen[start : start + _BLOCKS_PER_COPY]
        yield array[piece[0] : piece[-1] + 1] if (np.diff(piece) == 1).all() else array[piece]


class BlockLists:
    """A row has `copies` entries, each in its own list. Entry `row * copies + j` holds its j-th code."""

    def __init__(self, lists: Lists, count: int, copies: int) -> None:
        """`lists` must lie end to end from block 0; `count` is the number of entries ever added."""
        self.count = count
        self.copies = copies
        self._code_size = lists.blocks.shape[1] // BLOCK - SIDE_BYTES + TRAILING_BYTES
        self._positions: Growable | None = None
        self._adopt(lists)

    def _adopt(self, lists: Lists) -> None:
        reserved = lists.table[:, CAPACITY] // BLOCK
        owners = np.zeros(len(lists.blocks), np.int32)
        owners[: reserved.sum()] = np.repeat(np.arange(len(reserved)), reserved)
        self.lists, self._owners, self._end = lists, owners, int(reserved.sum())
        self.everything = Visible(**lists._asdict(), per_copy=reciprocal(self.copies), share=1.0)

    @classmethod
    def empty(cls, nlist: int, code_bytes: int, copies: int = 1) -> Self:
        return cls(
            cls._arena(np.zeros((nlist, 4), np.int64), 0, BLOCK * (code_bytes + SIDE_BYTES)), 0, copies
        )

    @staticmethod
    def _arena(table: Array, blocks: int, block_bytes: int) -> Lists:
        rows = aligned_zeros((blocks + 1, BLOCK), np.int32)
        return Lists(aligned_zeros((blocks + 1, block_bytes), np.uint8), rows, aligned_copy(table))

    def append(self, codes: Array) -> None:
        """Add the rows of uint8 (n, copies · code size) `codes`."""
        codes = codes.reshape(-1, self._code_size)
        if self.count + len(codes) > checks.MAX_ROWS:
            raise ValueError(
                f"these lists can hold {checks.MAX_ROWS // self.copies:,} rows: call retrain first"
            )
        chosen = codes[:, -4:].copy().view("<i4").ravel()
        positions = np.empty(len(codes), np.int32)
        while not kernels.append(self.lists, codes, chosen, self.count, positions):
            self._reserve(self.lists.table[:, USED] + np.bincount(chosen, minlength=len(self.lists.table)))
        self.count += len(codes)
        known, self._positions = self._positions, None  # rebuilt on demand if there is no memory to extend it
        if known is not None:
            with _IF_MEMORY_ALLOWS:
                known.append(positions)
                self._positions = known

    def _reserve(self, needed: Array) -> None:
        old = self.lists
        full = np.flatnonzero(needed > old.table[:, CAPACITY])
        grown = _blocks_for(needed[full] + needed[full] // 4 + 1)
        if self._end + grown.sum() < len(old.blocks):
            first, self._end = self._end, self._end + int(grown.sum())  # spent even if the move fails
            self._owners[first : self._end] = np.repeat(full, grown)
            self._move(old, full, first + _starts(grown), grown)
            return
        # A first or large batch fits exactly. Slack keeps a trickle of rows from repacking often.
        trickle = needed.sum() < 1.5 * self.count
        reserved = _blocks_for(needed + trickle * (needed // 16))
        free = trickle * (int(reserved.sum()) // 4 + 8)
        new = self._arena(old.table, int(reserved.sum()) + free, old.blocks.shape[1])
        self._positions = None
        self._move(new, np.arange(len(needed)), _starts(reserved), reserved)
        self._adopt(new)

    def _move(self, into: Lists, chosen: Array, starts: Array, reserved: Array) -> None:
        old = self.lists
        filled = _blocks_for(old.table[chosen, USED])
        sources, targets = _runs(old.table[chosen, START], filled), _runs(starts, filled)
        for at in range(0, len(sources), _BLOCKS_PER_COPY):
            source, target = sources[at : at + _BLOCKS_PER_COPY], targets[at : at + _BLOCKS_PER_COPY]
            into.blocks[target], into.rows[target] = old.blocks[source], old.rows[source]
        known, self._positions = self._positions, None
        into.table[chosen, START], into.table[chosen, CAPACITY] = starts, reserved * BLOCK
        if known is not None:
            kernels.locate(into, targets, known.values)
            self._positions = known

    def _filled_blocks(self) -> Array:
        return _runs(self.lists.table[:, START], _blocks_for(self.lists.table[:, USED]))

    def _known_positions(self) -> Array:
        """int32 (count,): each live entry's block times `BLOCK`, plus its slot. Built on first use."""
        known = self._positions
        if known is None:
            known = Growable(np.zeros(self.count, np.int32))
            kernels.locate(self.lists, self._filled_blocks(), known.values)
            self._positions = known
        return known.values

    def _positions_of(self, rows: Array) -> Array:
        return self._known_positions().reshape(-1, self.copies).take(rows, axis=0).ravel()

    def codes(self, rows: Array, erase: bool = False) -> Array:
        """uint8 (n, copies · code size), for live int64 rows."""
        codes = np.empty((len(rows) * self.copies, self._code_size), np.uint8)
        kernels.fetch(
            self.lists.blocks, self._owners, self.lists.table, self._positions_of(rows), codes, erase
        )
        return codes.reshape(len(rows), self.copies * self._code_size)

    def lists_of(self, rows: Array) -> Array:
        """int32 (n, copies): the lists of live int64 rows."""
        return self._owners[self._positions_of(rows) // BLOCK].reshape(-1, self.copies)

    def place(self, row: int) -> tuple[Array, Array, int]:
        """The blocks, each block's list, and the position of a live row's first code."""
        return self.lists.blocks, self._owners, int(self._known_positions()[row * self.copies])

    def places_in_scan(self) -> Array:
        """(count,): each entry's place among the estimates, if all the lists are scanned in order."""
        positions = self._known_positions()
        table = self.lists.table
        shifts = _starts(_blocks_for(table[:, USED])) - table[:, START]
        return positions + BLOCK * shifts[self._owners[positions // BLOCK]]

    def marked(self, rows: Array) -> Visible:
        """A view of just these live int32 rows."""
        positions = self._known_positions().reshape(-1, self.copies)
        masks = np.zeros(len(self._owners), np.uint16)
        table = np.empty_like(self.lists.table)
        entries = np.empty((min(len(rows) * self.copies, len(masks)) + 1, 2), np.int32)
        used = filtering.mark(
            self.lists, positions, writable(np.ascontiguousarray(rows)), masks, table, entries
        )
        return self.everything.replace(table=table, entries=entries[:used])

    def packed(self, marked: Visible) -> Visible:
        """The marked slots in the same order, copied into blocks of their own."""
        sizes = marked.table[:, LIVE]
        filled = _blocks_for(sizes)
        table = np.stack([_starts(filled), sizes, filled * BLOCK, sizes], axis=1)
        packed = self._arena(table, int(filled.sum()), self.lists.blocks.shape[1])
        filtering.pack(self.lists, marked.table, marked.entries, packed)
        return self.everything.replace(**packed._asdict())

    def arrays(self) -> Tree:
        """As `tree`, with whole arrays."""
        return {
            name: np.concatenate(list(part.chunks)) if isinstance(part, Stream) else part
            for name, part in self.tree().items()
        }

    def tree(self) -> Tree:
        """The lists without their slack, and then the spare block."""
        blocks, rows, table = self.lists
        chosen = np.append(self._filled_blocks(), len(blocks) - 1)
        return {
            "sizes": table[:, USED].copy(),
            "blocks": Stream(np.uint8, (len(chosen), blocks.shape[1]), _pieces(blocks, chosen)),
            "rows": Stream(np.int32, (len(chosen), BLOCK), _pieces(rows, chosen)),
        }

    @classmethod
    def restore(cls, tree: Tree, nlist: int, code_bytes: int, live: Array, copies: int = 1) -> Self:
        """`live` is a bool per row."""
        live = np.repeat(live, copies) if copies > 1 else live
        sizes = array_field(tree, "sizes", np.int64, nlist)
        if sizes.min() < 0 or sizes.max() > len(live):
            raise ValueError("a list has an impossible size")
        filled = _blocks_for(sizes)
        total = int(filled.sum())
        blocks = array_field(tree, "blocks", np.uint8, total + 1, BLOCK * (code_bytes + SIDE_BYTES))
        table = aligned_copy(np.stack([_starts(filled), sizes, filled * BLOCK, np.zeros_like(sizes)], axis=1))
        lists = Lists(blocks, array_field(tree, "rows", np.int32, total + 1, BLOCK), table)
        seen = np.zeros(len(live) + 1, bool)
        sound = kernels.audit.compiled()(*map(np.ascontiguousarray, lists), seen.view(np.uint8)) and table[
            :, LIVE
        ].sum() == np.count_nonzero(live)
        if not (sound and np.array_equal(seen[:-1], live)):
            raise ValueError("the lists do not hold each live row exactly once")
        return cls(lists, len(live), copies)
