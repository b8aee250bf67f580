"""The inverted-list store: the replacement for IVF/PQ."""

import math
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import Array
from ...encoder.lists.int7 import follow
from ...encoder.lists.model import BinaryModel
from ...encoder.lists.training import train_model
from ...kernels import codec
from ...kernels.blocks import TRAILING_BYTES, Lists
from ...kernels.route import Routes
from ...kernels.scan import Allowed, Model, scan
from ...storage import Tree
from ..protocol import Layout
from .arena import BlockLists

_ROWS_SCANNED_WHOLE = 2048  # a filter this small is searched exhaustively
_LEAST_ROWS_PER_LIST = 32
_COSTLY_K = 2048


def automatic_nlist(layout: Layout, training_rows: int, expected_rows: int) -> int:
    """Balances scoring centroids, which costs in proportion to d, against scanning `nbits` per row."""
    balanced = 3 * math.sqrt(expected_rows * layout.nbits / (layout.d + 32))
    return max(1, round(min(balanced, training_rows / _LEAST_ROWS_PER_LIST)))


def default_nprobe(nlist: int) -> int:
    return min(nlist, 8 + round(math.sqrt(nlist)))


class _Filter(NamedTuple):
    allowed: Allowed
    rows: int


class InvertedStore:
    def __init__(self, model: BinaryModel, lists: BlockLists | None = None) -> None:
        self._model, self.nlist = model, model.centroids.count
        self.default_nprobe = max(default_nprobe(self.nlist), model.needed_nprobe)
        self._lists = lists or BlockLists.empty(self.nlist, model.frame.nbits // 8)

    @staticmethod
    def code_size(layout: Layout) -> int:
        return layout.nbits // 8 + TRAILING_BYTES

    @classmethod
    def train(cls, layout: Layout, x: Array, expected_rows: int) -> Self:
        nlist = (
            layout.nlist if isinstance(layout.nlist, int) else automatic_nlist(layout, len(x), expected_rows)
        )
        return cls(train_model(x, layout.metric, layout.nbits, nlist, layout.seed, layout.rerank is not None))

    def encode(self, x: Array) -> Array:
        return self._model.encode(x)

    def check_codes(self, codes: Array) -> None:
        self._model.check_codes(codes)

    def decode(self, codes: Array) -> Array:
        return self._model.decode(codes)

    def decode_row(self, row: int) -> Array:
        """`decode(codes(row))` for one live row, in one call."""
        out = np.empty(len(self._model.origin), np.float32)
        codec.decode_at(*self._lists.place(row), *self._model.decoder, out)
        return out

    def score_offsets(self, codes: Array) -> Array:
        return self._model.score_offsets(codes)

    def misfit(self, codes: Array) -> float:
        return (codec.mean_scale(codes.copy()) / max(self._model.typical_scale, 1e-35)) ** 2

    def append(self, codes: Array) -> None:
        self._lists.append(codes)

    def remove(self, rows: Array) -> None:
        self._lists.codes(rows, erase=True)

    def codes(self, rows: Array) -> Array:
        return self._lists.codes(rows)

    def emptied(self) -> Self:
        return type(self)(self._model)

    def restrict(self, rows: Array) -> _Filter:
        return _Filter(self._lists.restrict(rows), len(rows))

    def search(
        self, queries: Array, k: int, effort: int, allowed: _Filter | None, ranked: bool
    ) -> tuple[Array, Array]:
        nprobe, least_rows, visible = min(effort, self.nlist), k, self._lists.everything
        if allowed is not None:
            # The nearest allowed rows lie further out, so more lists are needed for the same recall.
            visible, widening = allowed.allowed, math.sqrt(self._lists.count / allowed.rows)
            share = 1.0 if allowed.rows <= _ROWS_SCANNED_WHOLE else min(1.0, nprobe * widening / self.nlist)
            nprobe = math.ceil(share * self.nlist)
            least_rows = max(k, int(share * allowed.rows / 2))
        return self._search(queries, k, nprobe, visible, least_rows, ranked)

    def rough_counts(
        self, queries: Array, bound: float, most: int, effort: int, allowed: _Filter | None
    ) -> Array:
        """About how many rows in each query's lists score below `bound`, up to `most`."""
        visible = self._lists.everything if allowed is None else allowed.allowed
        return (self._search(queries, most, effort, visible, 0, False)[0] < bound).sum(axis=1)

    def _search(
        self, queries: Array, k: int, nprobe: int, visible: Allowed, least_rows: int, ranked: bool
    ) -> tuple[Array, Array]:
        """Queries whose lists hold fewer than `least_rows` rows probe twice as many, and so on."""
        # Ranking many rows costs far more than a scan, so first see whose lists are enough.
        trial = ranked and k >= _COSTLY_K and nprobe < self.nlist
        scores, rows, counts = self._scan(queries, k, nprobe, visible, ranked and not trial)
        short = counts < least_rows
        if trial and not short.all():
            scores[~short], rows[~short], _ = self._scan(queries[~short], k, nprobe, visible, True)
        if nprobe < self.nlist and short.any():
            wider = min(2 * nprobe, self.nlist)
            scores[short], rows[short] = self._search(queries[short], k, wider, visible, least_rows, ranked)
        return scores, rows

    def _scan(self, queries: Array, k: int, nprobe: int, visible: Allowed, ranked: bool) -> tuple[Array, ...]:
        """Scores, rows, and how many rows each query's lists hold."""
        routed = follow(self._model.routes, queries, nprobe)
        scores, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        scan(routed, self._model.for_scan, self._lists.lists, visible, ranked, scores, rows)
        return scores, rows, routed.counts

    def for_kernels(self) -> tuple[Routes, Model, Lists, Allowed]:
        """What `route` and `scan` take for a search with no filter. Valid until the store changes."""
        return self._model.routes, self._model.for_scan, self._lists.lists, self._lists.everything

    def model(self) -> Tree:
        return self._model.tree()

    def content(self) -> Tree:
        return self._lists.tree()

    @classmethod
    def restore(cls, layout: Layout, model: Tree, content: Tree, live: Array) -> Self:
        restored = BinaryModel.restore(model, layout.metric, layout.d, layout.nbits)
        return cls(restored, BlockLists.restore(content, restored.centroids.count, layout.nbits // 8, live))
