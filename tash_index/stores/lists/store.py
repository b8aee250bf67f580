"""The inverted-list store: the replacement for IVF/PQ."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from ...base.arrays import Array
from ...encoder.lists.model import scales
from ...kernels.blocks import TRAILING_BYTES
from ...kernels.decode import decode_at
from ...storage import Tree
from ..protocol import Layout, Settings, Surroundings
from .arena import BlockLists
from .effort import DEFAULT_K_FACTOR
from .quantizer import Quantizer
from .searching import ListSearcher
from .subsets import CodesByRow


def default_nprobe(nlist: int) -> int:
    return min(nlist, 8 + round(math.sqrt(nlist)))


class InvertedStore:
    default_k_factor = DEFAULT_K_FACTOR

    def __init__(self, quantizer: Quantizer, lists: BlockLists | None = None) -> None:
        self.quantizer = quantizer
        self.nlist = quantizer.nlist
        self.code_size = quantizer.copies * quantizer.model.code_size
        self._model = quantizer.model
        self.lists = lists or BlockLists.empty(self.nlist, self._model.frame.nbits // 8, quantizer.copies)

    @staticmethod
    def least_code_size(layout: Layout) -> int:
        return layout.nbits // 8 + TRAILING_BYTES

    @classmethod
    def train(cls, layout: Layout, x: Array, expected_rows: int) -> Self:
        return cls(Quantizer.train(layout, x, expected_rows))

    def encode(self, x: Array) -> Array:
        return self.quantizer.encode(x)

    def first_codes(self, codes: Array) -> Array:
        """Of each standalone code, the part for the row's nearest list."""
        return codes[:, : self._model.code_size]

    def check_codes(self, codes: Array) -> None:
        for copy in np.split(codes, self.quantizer.copies, axis=1):
            self._model.check_codes(copy)

    def decode(self, codes: Array) -> Array:
        return self._model.decode(self.first_codes(codes))

    def decode_row(self, row: int) -> Array:
        out = np.empty(len(self._model.origin), np.float32)
        decode_at(self._model.decoder, *self.lists.place(row), out)
        return out

    def score_offsets(self, codes: Array) -> Array:
        return self._model.score_offsets(self.first_codes(codes))

    def misfit(self, codes: Array) -> float:
        mean_scale = sum(scales(self.first_codes(codes)).tolist()) / len(codes)
        return (mean_scale / max(self._model.typical_scale, 1e-35)) ** 2

    def append(self, codes: Array) -> None:
        self.lists.append(codes)

    def remove(self, rows: Array) -> None:
        self.lists.codes(rows, erase=True)

    def codes(self, rows: Array) -> Array:
        return self.lists.codes(rows)

    def emptied(self) -> Self:
        return type(self)(self.quantizer)

    def effort(self, settings: Settings) -> int:
        return min(settings.nprobe or max(default_nprobe(self.nlist), self._model.needed_nprobe), self.nlist)

    @property
    def rows_scanned(self) -> int:
        return int(self.quantizer.totals[1])

    def searcher(self, around: Surroundings) -> ListSearcher:
        gather = None if around.vectors is None else self._codes_by_row.subset
        return ListSearcher(self.quantizer, self.lists, self.effort(Settings()), around, gather)

    @cached_property
    def _codes_by_row(self) -> CodesByRow:
        return CodesByRow(self.quantizer, self.lists)

    def model(self) -> Tree:
        return self.quantizer.tree()

    def content(self) -> Tree:
        return self.lists.tree()

    @classmethod
    def restore(cls, layout: Layout, model: Tree, content: Tree, live: Array) -> Self:
        quantizer = Quantizer.restore(model, layout)
        return cls(
            quantizer, BlockLists.restore(content, quantizer.nlist, layout.nbits // 8, live, quantizer.copies)
        )
