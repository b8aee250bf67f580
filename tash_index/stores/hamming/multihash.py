"""Multi-index hashing on `faiss.IndexBinaryMultiHash`.

Each of `nhash` tables is keyed by one stretch of the code. A query visits the buckets within `nflip`
bits of its own keys, and so meets every row whose keys differ in fewer than nhash·(nflip + 1) bits in
all. Where buckets cannot give a sound shortlist, the same codes are scanned instead.
"""

import functools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import faiss
import numpy as np

from ...base.arrays import Array
from ...encoder.hamming import Queries, Rescoring
from ..protocol import Layout, Settings
from .flat import FlatStore

_LONGEST_KEY = 32
_ALWAYS_AFFORDABLE_PROBES = 1 << 14
_LEAST_CHANCE = 0.75
_SIMILAR_NORMS = 1.25  # the longest row over the shortest


def check_layout(layout: Layout) -> None:
    if not 1 <= (layout.nhash or 0) <= layout.nbits:
        raise ValueError(f"nhash must be between 1 and nbits ({layout.nbits}), not {layout.nhash}")


def max_nflip(layout: Layout) -> int:
    """The bits in one table's key."""
    return min(layout.nbits // (layout.nhash or 1), _LONGEST_KEY)


def default_nflip(layout: Layout) -> int:
    """Neighbours differ in about a sixth of their bits; one table or another sees fewer."""
    return min(max_nflip(layout) // 6, 2)


def chosen_nflip(layout: Layout, settings: Settings) -> int:
    return min(default_nflip(layout) if settings.nflip is None else settings.nflip, max_nflip(layout))


@functools.cache
def _trusted_distance(layout: Layout, nflip: int) -> int:
    """The largest Hamming distance at which the buckets are likely to hold a row."""
    key = max_nflip(layout)
    differ = np.arange(layout.nbits + 1) / layout.nbits
    met = sum(math.comb(key, f) * differ**f * (1 - differ) ** (key - f) for f in range(nflip + 1))
    return int(np.count_nonzero(1 - (1 - met) ** (layout.nhash or 1) >= _LEAST_CHANCE)) - 1


class _FlipSetting:
    """FAISS takes `nflip` from the index, not the call, so only searches that agree on it may overlap."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self._queue, self._idle = threading.Lock(), threading.Condition()
        self._users: set[int] = set()

    @contextmanager
    def held(self, index: Any, nflip: int) -> Iterator[None]:
        try:
            with self._queue, self._idle:
                self._idle.wait_for(lambda: not self._users or index.nflip == nflip)
                index.nflip = nflip
                self._users.add(threading.get_ident())
            yield
        finally:
            with self._idle:
                self._users.discard(threading.get_ident())
                self._idle.notify_all()


class MultiHashStore(FlatStore):
    def __init__(self, layout: Layout, rescoring: Rescoring) -> None:
        check_layout(layout)
        super().__init__(layout, rescoring)
        self._setting = _FlipSetting()
        self._shortest, self._longest = math.inf, 0.0

    def effort(self, settings: Settings) -> int:
        return chosen_nflip(self._layout, settings)

    def _new_index(self) -> Any:
        index = faiss.IndexBinaryMultiHash(self._layout.nbits, self._layout.nhash, max_nflip(self._layout))
        index.nflip = default_nflip(self._layout)
        return index

    def _flat_index(self) -> Any:
        return self.binary_index.storage

    def _append(self, bits: Array, numbers: Array) -> None:
        super()._append(bits, numbers)
        if self._layout.metric == "ip":
            self._shortest = float(numbers[:, 0].min(initial=self._shortest))
            self._longest = float(numbers[:, 0].max(initial=self._longest))

    def _shortlist(self, queries: Queries, k: int, length: int, effort: int) -> Array:
        if not self._buckets_can_help(effort):
            return super()._shortlist(queries, k, length, effort)
        distances, rows = self._search_buckets(queries.bits, length, effort)
        rows[np.isnan(self._numbers.values[rows, 0])] = -1
        # Fewer flips than the default ask for speed, so they must not bring on more scans.
        trusted = _trusted_distance(self._layout, max(effort, default_nflip(self._layout)))
        # Rows as far as the last one were chosen among their equals by chance.
        sound = (rows >= 0) & (distances <= trusted) & (distances < distances[:, -1:])
        failed = np.flatnonzero(sound.sum(axis=1) < k)
        if len(failed):
            rows[failed] = super()._shortlist(queries.take(failed), k, length, effort)
        return np.ascontiguousarray(rows[:, (rows >= 0).any(axis=0)], np.int32)

    def _buckets_can_help(self, nflip: int) -> bool:
        """Not with more buckets to visit than rows, nor when norms, which keys ignore, decide the order."""
        index = self.binary_index
        probes = index.nhash * sum(math.comb(index.b, flips) for flips in range(nflip + 1))
        affordable = nflip < index.b and probes <= max(index.ntotal, _ALWAYS_AFFORDABLE_PROBES)
        return affordable and self._longest <= _SIMILAR_NORMS * self._shortest

    def _search_buckets(self, bits: Array, length: int, nflip: int) -> tuple[Array, Array]:
        if self._setting.process != os.getpid():  # the parent's other threads will never release it
            self._setting = _FlipSetting()
        self._bits()  # checks that FAISS's rows are still ours
        threads = faiss.omp_get_max_threads()
        try:
            faiss.omp_set_num_threads(1)
            with self._setting.held(self.binary_index, nflip):
                return self.binary_index.search(bits, length)
        finally:
            faiss.omp_set_num_threads(threads)
