"""Scanning inverted lists for one query: plan the blocks to visit, then estimate their rows' scores.

A query's *probes* are the lists that it scans, in order. Every estimate is kept, and its place in
`Scan.estimates` is the *label* by which a shortlist knows it.
"""

from typing import Self

import numpy as np

from ..base.arrays import Array, aligned_zeros
from .blocks import BLOCK, LIVE, START, USED
from .estimates import BLOCK_NUMBER, MASK, PROBE, estimate_blocks
from .select import SLACK, ZERO
from .simd.compiler import compact, inline, subroutine
from .simd.records import Record, array
from .simd.vector import CACHE_LINE, count_bits, lesser, prefetch_once
from .tables import Tables

_PREFETCH_BYTES = 6144  # about what memory delivers in the time of two misses
_MOST_AHEAD = 64  # visits
_WHILE_PLANNING = 3  # blocks that memory delivers in about the time that planning one probe takes
_FRACTION_BITS = 33  # enough to divide any entry exactly


def reciprocal(copies: int) -> int:
    """1 / copies in fixed point, since a division would take longer than the rest of a slot's work."""
    return -(-(1 << _FRACTION_BITS) // copies)


class Visible(Record):
    """The slots of the lists that a search may see.

    A filter is either marked beforehand in `entries`, or given as a `row_mask` that the scan consults.
    """

    blocks: Array = array(np.uint8, 2)  # as in `blocks.Lists`
    rows: Array = array(np.int32, 2)
    table: Array = array(np.int64, 2)  # with `entries`, START and USED count those, and LIVE the marked slots
    entries: Array = array(np.int32, 2)  # (entries, 2): a block, and a bit for each marked slot; by list
    row_mask: Array = array(np.uint8)  # (rows,): 1 where allowed
    list_mask: Array = array(np.uint8)  # (lists,): 1 where a list has a marked slot; empty if most have
    per_copy: int  # from `reciprocal`: `rows` holds entries, of which each row may have several
    share: float  # of the index's rows that are allowed


class Scan(Record):
    terms: Array = array(np.float32, 2)  # (probes, 3), as in `estimates.py`
    visits: Array = array(np.int32, 2)  # (capacity + _MOST_AHEAD, 3), as in `estimates.py`
    estimates: Array = array(np.float32)  # BLOCK for each visit
    capacity: int
    planned: int  # visits
    prefetched: int
    scanned: int
    rows: int  # that are allowed, in the planned visits

    @classmethod
    def sized(cls, probes: int, capacity: int) -> Self:
        return cls(
            terms=np.empty((probes, 3), np.float32),
            visits=np.empty((capacity + _MOST_AHEAD, 3), np.int32),
            estimates=aligned_zeros((capacity * BLOCK + SLACK,), np.float32),
            capacity=capacity,
        )


@inline
def restart(scan: Scan) -> None:
    scan.planned = 0
    scan.prefetched = 0
    scan.scanned = 0
    scan.rows = 0


@inline
def _row_of_entry(entry: int, per_copy: int) -> np.uint64:
    return np.uint64(np.uint32(entry)) * np.uint64(per_copy) >> np.uint64(_FRACTION_BITS)


@subroutine
def allowed_slots(rows: Array, per_copy: int, row_mask: Array) -> int:
    """A bit for each of a block's int32 (BLOCK,) entries that the mask allows."""
    last = np.uint64(len(row_mask) - 1)  # an empty slot may hold any number
    bits = ZERO
    for slot in range(BLOCK):
        bits |= np.int64(row_mask[lesser(_row_of_entry(rows[slot], per_copy), last)]) << slot
    return bits


@inline
def _ahead(blocks: Array) -> int:
    """How many visits before its turn a block is prefetched."""
    return lesser(_PREFETCH_BYTES // blocks.shape[1] + 1, _MOST_AHEAD)


@compact
def _prefetch_first(scan: Scan, blocks: Array, count: int) -> None:
    """Prefetch up to `count` more of the blocks that the scan will come to before it can prefetch them."""
    stop = lesser(lesser(scan.prefetched + count, scan.planned), scan.scanned + _ahead(blocks))
    for i in range(scan.prefetched, stop):
        block = blocks[scan.visits[i, BLOCK_NUMBER]]
        for at in range(0, len(block), CACHE_LINE):
            prefetch_once(block, at)
    scan.prefetched = stop


@compact
def plan_visits(scan: Scan, visible: Visible, row_mask: Array, number: int, probe: int) -> bool:
    """Add visits to the blocks of list `number` that hold allowed rows. False if there is no room."""
    start = visible.table[number, START]
    used = visible.table[number, USED]
    stop = start + (used + BLOCK - 1) // BLOCK
    count = scan.planned
    if count + stop - start > scan.capacity:
        return False
    entries = visible.entries
    visits = scan.visits
    rows = ZERO if len(row_mask) else visible.table[number, LIVE]
    for entry in range(start, stop):
        block = entry
        mask = -1
        if len(entries):
            block = entries[entry, 0]
            mask = entries[entry, 1]
        elif len(row_mask):
            mask = allowed_slots(visible.rows[block], visible.per_copy, row_mask)
            mask &= (1 << lesser(used - (entry - start) * BLOCK, BLOCK)) - 1
            rows += count_bits(mask)
        visit = visits[count]
        visit[BLOCK_NUMBER] = block
        visit[PROBE] = probe
        visit[MASK] = mask
        count += mask != 0
    scan.planned = count
    scan.rows += rows
    _prefetch_first(scan, visible.blocks, np.int64(_WHILE_PLANNING))
    return True


@compact
def plan_slots(scan: Scan, blocks: Array, start: int, stop: int) -> bool:
    """Plan a new scan of these one or more slots, as one probe. False if there is no room."""
    first = start // BLOCK
    count = (stop + BLOCK - 1) // BLOCK - first
    if count > scan.capacity:
        return False
    restart(scan)
    visits = scan.visits
    for i in range(count):
        visits[i, BLOCK_NUMBER] = first + i
        visits[i, PROBE] = 0
        visits[i, MASK] = -1
    visits[0, MASK] = -1 << (start & BLOCK - 1)
    visits[count - 1, MASK] &= (2 << (stop - 1 & BLOCK - 1)) - 1
    scan.planned = count
    scan.rows = stop - start
    _prefetch_first(scan, blocks, _ahead(blocks))
    return True


@compact
def scan_planned(scan: Scan, blocks: Array, tables: Tables) -> None:
    """Estimate the rows of the visits that are planned and not yet scanned."""
    visits = scan.visits[scan.scanned :]
    count = scan.planned - scan.scanned
    ahead = _ahead(blocks)
    _prefetch_first(scan, blocks, ahead)
    for i in range(ahead):
        visits[count + i, BLOCK_NUMBER] = 0  # so that prefetching past the end fetches nothing new
    estimate_blocks(blocks, visits, count, ahead, tables, scan.terms, scan.estimates[scan.scanned * BLOCK :])
    scan.prefetched = scan.scanned = scan.planned


@inline
def visit_of(scan: Scan, label: int) -> Array:
    return scan.visits[label >> 4]


@inline
def row_of(scan: Scan, visible: Visible, label: int) -> np.int64:
    entry = visible.rows[visit_of(scan, label)[BLOCK_NUMBER], label & BLOCK - 1]
    return np.int64(_row_of_entry(entry, visible.per_copy))
