"""The paper's codes in a `faiss.IndexBinaryFlat`: a shortlist by Hamming distance, then rescoring."""

from typing import Any, NamedTuple, Self

import faiss
import numpy as np

from ...base.arrays import Array, Growable
from ...base.metrics import Metric
from ...encoder.hamming import Queries, Rescoring, check_numbers, numbers_per_row
from ...kernels.hamming import compare
from ...storage import Stream, Tree, array_field
from ..protocol import Layout, Settings, Surroundings
from ..two_stage import TwoStageSearcher
from .shortlist import best, scan, whole_words

_CANDIDATES_PER_PASS = 1 << 17  # over all queries; bounds the working memory
_SAVED_ROWS_PER_CHUNK = 1 << 16
_SELECTIVE_SHARE = 0.002  # under a filter that keeps no more, every allowed row is rescored


class Subset(NamedTuple):
    """A filter: the allowed rows in ascending order, with a copy of what a scan reads of them."""

    rows: Array
    bits: Array
    numbers: Array

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)


def shortlist_length(k: int, rows: int, metric: Metric) -> int:
    """The best inner products may lie at wide angles, which Hamming distance tells apart less well."""
    return (3 if metric == "ip" else 1) * (140 + 6 * k + rows // 8000)


def _is_angular(layout: Layout) -> bool:
    return layout.metric != "l2"


class FlatStore:
    """Bits live in `binary_index` and a few floats per row beside it. A removed row's first float is NaN."""

    nlist = rows_scanned = 0
    default_k_factor = 10.0

    def __init__(self, layout: Layout, rescoring: Rescoring) -> None:
        self._layout = layout
        self._rescoring = rescoring
        self.code_size = self.least_code_size(layout)
        self._numbers = Growable(np.zeros((0, numbers_per_row(rescoring.angular)), np.float32))
        self._removed = 0
        self.binary_index = self._new_index()

    @staticmethod
    def least_code_size(layout: Layout) -> int:
        return layout.nbits // 8 + 4 * numbers_per_row(_is_angular(layout))

    @classmethod
    def train(cls, layout: Layout, x: Array, expected_rows: int) -> Self:
        return cls(layout, Rescoring.train(x, layout.nbits, _is_angular(layout), layout.seed))

    def encode(self, x: Array) -> Array:
        return _join(*self._rescoring.encode(x))

    def check_codes(self, codes: Array) -> None:
        check_numbers(self._split(codes)[1])

    def decode(self, codes: Array) -> Array:
        return self._rescoring.decode(*self._split(codes))

    def decode_row(self, row: int) -> Array:
        return self.decode(self.codes(np.array([row])))[0]

    def score_offsets(self, codes: Array) -> Array:
        return self._rescoring.score_offsets(*self._split(codes))

    def misfit(self, codes: Array) -> float:
        return self._rescoring.misfit(*self._split(codes))

    def append(self, codes: Array) -> None:
        self._append(*self._split(codes))

    def remove(self, rows: Array) -> None:
        self._numbers.values[rows, 0] = np.nan
        self._removed += len(rows)

    def codes(self, rows: Array) -> Array:
        return _join(self._bits()[rows], self._numbers.values[rows])

    def emptied(self) -> Self:
        return type(self)(self._layout, self._rescoring)

    def effort(self, settings: Settings) -> int:
        return 0

    def searcher(self, around: Surroundings) -> TwoStageSearcher:
        return TwoStageSearcher(self, around, self._layout.nbits // 8)

    def restrict(self, rows: Array) -> Subset:
        rows = np.sort(rows).astype(np.int32)
        return Subset(rows, self._bits().take(rows, axis=0), self._numbers.values.take(rows, axis=0))

    def search(
        self, queries: Array, k: int, effort: int, allowed: Subset | None, ranked: bool
    ) -> tuple[Array, Array]:
        available = len(self._numbers) - self._removed if allowed is None else len(allowed.rows)
        selective = available <= _SELECTIVE_SHARE * (len(self._numbers) - self._removed)
        length = (
            available if selective else min(shortlist_length(k, available, self._layout.metric), available)
        )
        scores, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        step = max(1, _CANDIDATES_PER_PASS // length)
        for first in range(0, len(queries), step):
            part = slice(first, first + step)
            prepared = self._rescoring.prepare(queries[part])
            if length == available:
                every = np.flatnonzero(self._live()) if allowed is None else allowed.rows
                candidates = np.tile(every.astype(np.int32), (len(prepared.bits), 1))
            elif allowed is None:
                candidates = self._shortlist(prepared, k, length, effort)
            else:
                candidates = allowed.rows[scan(allowed.bits, allowed.numbers, *prepared[:2], length)]
            scores[part], rows[part] = best(self._rescore(prepared, candidates), candidates, k, ranked)
        return scores, rows

    def model(self) -> Tree:
        return self._rescoring.tree()

    def content(self) -> Tree:
        numbers = self._numbers.values
        firsts = range(0, len(numbers), _SAVED_ROWS_PER_CHUNK)
        parts = [slice(first, first + _SAVED_ROWS_PER_CHUNK) for first in firsts]
        return {
            "bits": Stream(np.uint8, self._bits().shape, (self._bits()[part].copy() for part in parts)),
            "numbers": Stream(np.float32, numbers.shape, (np.fmax(numbers[part], 0) for part in parts)),
        }

    @classmethod
    def restore(cls, layout: Layout, model: Tree, content: Tree, live: Array) -> Self:
        angular = _is_angular(layout)
        try:
            store = cls(layout, Rescoring.restore(model, layout.d, layout.nbits, angular))
            bits = array_field(content, "bits", np.uint8, len(live), layout.nbits // 8)
            numbers = array_field(content, "numbers", np.float32, len(live), numbers_per_row(angular))
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"a field of the store is missing or of the wrong type: {error}") from None
        check_numbers(numbers)
        store._append(bits, numbers)
        store.remove(np.flatnonzero(~live))
        return store

    def _new_index(self) -> Any:
        return faiss.IndexBinaryFlat(self._layout.nbits)

    def _flat_index(self) -> Any:
        return self.binary_index

    def _bits(self) -> Array:
        """A view of FAISS's memory, which the next append may free."""
        flat, shape = self._flat_index(), (len(self._numbers), self._layout.nbits // 8)
        if flat.ntotal != shape[0]:
            raise RuntimeError("binary_index was changed from outside; add and remove through the TASH index")
        if not flat.ntotal:
            return np.zeros(shape, np.uint8)
        return faiss.rev_swig_ptr(flat.xb.data(), shape[0] * shape[1]).reshape(shape)

    def _live(self) -> Array:
        return ~np.isnan(self._numbers.values[:, 0])

    def _split(self, codes: Array) -> tuple[Array, Array]:
        size = self._layout.nbits // 8
        return codes[:, :size], codes[:, size:].copy().view("<f4")

    def _append(self, bits: Array, numbers: Array) -> None:
        before = len(self._numbers)
        try:
            self._numbers.append(numbers)
            self.binary_index.add(np.ascontiguousarray(bits))
        finally:
            self._numbers.truncate(max(before, self._flat_index().ntotal))

    def _shortlist(self, queries: Queries, k: int, length: int, effort: int) -> Array:
        """int32 live rows, between `k` and `length` for each query; -1 fills the rest of a line."""
        return scan(self._bits(), self._numbers.values, queries.bits, queries.terms, length)

    def _rescore(self, queries: Queries, candidates: Array) -> Array:
        rows, (sums, distances) = np.maximum(candidates, 0), np.empty((2, *candidates.shape), np.float32)
        words = whole_words(queries.bits, 8).view(np.uint64)
        compare(self._bits(), rows, words, whole_words(queries.weights, 64), sums, distances)
        scores = self._rescoring.scores(queries, self._numbers.values.take(rows, axis=0), sums, distances)
        scores[candidates < 0] = np.inf
        return scores


def _join(bits: Array, numbers: Array) -> Array:
    return np.hstack([bits, numbers.astype("<f4", copy=False).view(np.uint8)])
