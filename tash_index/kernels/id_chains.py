"""A chained hash table from ids to rows. `heads` has a power-of-two length; chains run newest first."""

import numpy as np

from ..base.arrays import Array
from .simd.compiler import inline, kernel

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@inline
def _bucket(value: int, heads: Array) -> np.int64:
    mixed = np.uint64(value) * _MIXER
    mixed = (mixed ^ mixed >> np.uint64(32)) * _MIXER
    return np.int64(mixed >> np.uint64(32)) & len(heads) - 1


@kernel
def link(ids: Array, first: int, heads: Array, links: Array) -> None:
    """Enter the rows from `first` on."""
    for row in range(first, len(ids)):
        bucket = _bucket(ids[row], heads)
        links[row], heads[bucket] = heads[bucket], row


@kernel
def find(ids: Array, live: Array, heads: Array, links: Array, wanted: Array, every: bool, out: Array) -> int:
    """Fill `out`, as far as it goes, with each wanted id's newest live row (or -1), or with `every` one.

    An empty `live` means that all rows are. Returns the number of entries.
    """
    count = 0
    for value in wanted:
        row, before = heads[_bucket(value, heads)], count
        while row >= 0 and (every or count == before):
            if ids[row] == value and (len(live) == 0 or live[row]):
                if count < len(out):
                    out[count] = row
                count += 1
            row = links[row]
        if count == before and not every:
            out[count] = -1
            count += 1
    return count
