"""Finding rows by id or by key, through a hash table that is built on first use."""

from types import ModuleType

import numpy as np

from ..base.arrays import Array


class Chains:
    """`kernels` is `id_chains` or `key_chains`. `held` and `wanted` are arrays as those kernels take them."""

    def __init__(self, kernels: ModuleType) -> None:
        self._kernels = kernels
        self._heads_and_links: tuple[Array, Array] | None = None

    def forget(self) -> None:
        self._heads_and_links = None

    def extend(self, held: tuple[Array, ...], first: int, rows: int) -> None:
        """Enter the new rows, from `first` to `rows`. A table without room for them is dropped."""
        table = self._heads_and_links
        if table is not None and rows <= len(table[1]):
            self._kernels.link(*held, first, *table)
        else:
            self.forget()

    def find(
        self,
        held: tuple[Array, ...],
        rows: int,
        live: Array,
        wanted: tuple[Array, ...],
        count: int,
        every: bool,
    ) -> Array:
        """For each of the `count` wanted values, its newest live row or -1; or `every` one, newest first."""
        table = self._heads_and_links
        if table is None:  # readers that race each build their own
            size = 1 << rows.bit_length()
            table = np.full(size, -1, np.int32), np.empty(size, np.int32)
            self._kernels.link(*held, 0, *table)
            self._heads_and_links = table
        while True:
            out = np.empty(count, np.int64)
            count = self._kernels.find(*held, live, *table, *wanted, every, out)
            if count <= len(out):
                return out[:count]
