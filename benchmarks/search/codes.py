"""Recall with no rerank store, at equal bytes per vector.

Everyone codes the residuals from the same number of lists and scans them all, so only the codes differ. Bytes
per vector count ids, factors and list padding, but not the model. The peers' results are cached.
"""

import functools
import itertools
import logging
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

import tash_index

from ..datasets import faiss_metric
from ..timing import recall
from .cache import Cache
from .faiss_peers import filled_index
from .family import partition
from .other_peers import Rabitqlib
from .rotation import balanced_axes, mixed, opq_matrix, padding
from .searcher import Setting, Task

TARGET = 0.95

_K = 10
_ROWS_PER_LIST = 400  # as in a full-sized index, so that padding weighs as it does there
_ID_BYTES = 8
_OPQ_ROUNDS = 4  # from a parametric start; more add nothing
_MOST_BITS_PER_DIMENSION = 9  # rabitqlib's most

log = logging.getLogger(__name__)


class Coded(NamedTuple):
    bytes: float
    recall: float
    file_bytes: float


class CodeContest:
    def __init__(self, cache: Cache, with_ours: bool = True) -> None:
        self.cache = cache
        self.data = cache.data
        self.with_ours = with_ours
        self.nlist = max(1, len(self.data.train) // _ROWS_PER_LIST)
        self.rabitqlib = Rabitqlib(cache)
        self._ours: dict[int, Coded] = {}  # by bytes of code

    def equal_bytes(self) -> list[dict[str, Any]]:
        """A row for each peer and size, from 16 bytes of code to 4 bits per dimension."""
        d = self.data.d
        sizes = sorted({size for size in (16, 32, 64) if size < 0.45 * d} | {-(-d // 4), -(-d // 2)})
        peers: list[tuple[str, str, Callable[[], Coded]]] = []
        for size in sizes:
            peers.append(("IVFPQ", f"PQ{size}", functools.partial(self._pq, size, False)))
            peers.append(("OPQ + IVFPQ", f"OPQ{size},PQ{size}", functools.partial(self._pq, size, True)))
        for bits in (1, 2, 4):
            peers.append(("RaBitQ", f"FAISS RaBitQ{bits}", functools.partial(self._faiss_rabitq, bits)))
            if not self.rabitqlib.obstacle():
                peers.append(("RaBitQ", f"rabitqlib {bits}", functools.partial(self._rabitqlib, bits)))
        rows = []
        for kind, label, measure in peers:
            peer = self._peer(label, measure)
            ours = self._ours_within(peer.bytes) if self.with_ours else None
            rows.append({"kind": kind, "label": label, "peer": peer._asdict(), "ours": ours})
        return rows

    def bytes_for_target(self) -> dict[str, float | None]:
        """Bytes per vector at which ours and rabitqlib reach the target recall; None if they never do."""
        theirs: list[Coded] = []
        for bits in () if self.rabitqlib.obstacle() else range(1, _MOST_BITS_PER_DIMENSION + 1):
            theirs.append(self._peer(f"rabitqlib {bits}", functools.partial(self._rabitqlib, bits)))
            if theirs[-1].recall >= TARGET:
                break
        most = self.data.d * _MOST_BITS_PER_DIMENSION / 8
        while self.with_ours and all(coded.recall < TARGET for coded in self._ours.values()):
            size = math.ceil(1.4 * max(self._ours, default=self.data.d / 8))
            if self._our_index(size).bytes > most:
                break
        return {"ours": _crossing(list(self._ours.values())), "rabitqlib": _crossing(theirs)}

    def _peer(self, label: str, measure: Callable[[], Coded]) -> Coded:
        coded = Coded(*self.cache.note(f"codes {label}", measure))
        log.info("%s: %s", label, coded)
        return coded

    def _ours_within(self, budget: float) -> dict[str, Any] | None:
        """Our longest code that takes no more bytes, in memory and in its file."""
        size, limit = int(budget - _ID_BYTES), math.inf
        if self._ours:
            nearest = min(self._ours, key=lambda known: abs(known - size))
            size = int(budget / self._ours[nearest].bytes * (nearest + _ID_BYTES) - _ID_BYTES)
        while size >= 1:
            coded = self._our_index(size)
            spare = budget - max(coded.bytes, coded.file_bytes)
            step = math.floor(spare * (size + _ID_BYTES) / coded.bytes)
            if spare < 0:
                limit = size
            elif not step or size + step >= limit:
                return {"nbits": 8 * size, **coded._asdict()}
            size += step
        return None

    def _our_index(self, size: int) -> Coded:
        if size not in self._ours:
            x = self.data.train
            index = tash_index.TASHIndex(self.data.d, 8 * size, nlist=self.nlist, metric=self.data.metric)
            index.train(x)
            empty_file = len(tash_index.serialize_index(index))
            index.add(x)
            index.nprobe = self.nlist
            self._ours[size] = Coded(
                (index.nbytes - index.model_nbytes) / len(x),
                recall(self.data, index.search(self.data.test, _K)[1]),
                (len(tash_index.serialize_index(index)) - empty_file) / len(x),
            )
            log.info("ours, %d bits: %s", 8 * size, self._ours[size])
        return self._ours[size]

    def _pq(self, size: int, rotated: bool) -> Coded:
        """IVFPQ ranks by the distance to each row's reconstruction, which a flat search finds faster."""
        centroids, lists = partition(self.cache, self.nlist, False)
        pad = padding(self.data.d, size)
        residuals = pad.apply(self.data.train - centroids[lists])
        turn = None
        if rotated:
            turn = opq_matrix(residuals, balanced_axes(residuals, size), size, 8, _OPQ_ROUNDS)
            residuals = residuals @ turn.T
        quantizer = faiss.ProductQuantizer(pad.d_out, size, 8)
        quantizer.cp.min_points_per_centroid = 1
        quantizer.train(residuals)
        decoded = quantizer.decode(quantizer.compute_codes(residuals))
        rows = centroids[lists] + pad.reverse_transform(decoded if turn is None else decoded @ turn)
        # Unit vectors may be searched by either metric, and their codes rank differently under the two.
        metrics = ("l2", "ip") if self.data.metric == "cosine" else (self.data.metric,)
        best = max(
            recall(self.data, faiss.knn(self.data.test, rows, _K, faiss_metric(m))[1]) for m in metrics
        )
        return Coded(size + _ID_BYTES, best, size + _ID_BYTES)

    def _faiss_rabitq(self, bits: int) -> Coded:
        turn = mixed(np.eye(self.data.d, dtype=np.float32))
        centroids, lists = partition(self.cache, self.nlist, False)
        x, metric = self.data.train @ turn, faiss_metric(self.data.metric)
        index = filled_index(f"RaBitQ{bits}", x, centroids @ turn, lists, metric)
        index.nprobe = self.nlist
        size = index.code_size + _ID_BYTES
        return Coded(size, recall(self.data, index.search(self.data.test @ turn, _K)[1]), size)

    def _rabitqlib(self, bits: int) -> Coded:
        config = {"bits": bits, "nlist": self.nlist, "routing": "flat", "high_accuracy": True}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "index")
            self.rabitqlib.build(config)(path)
            task = Task(self.data.test, _K, False, time.thread_time)
            found = self.rabitqlib.load(config, path).search(task, Setting(self.nlist, 1)).ids
            # Its file is its memory, with centroids padded to a multiple of 64 dimensions.
            centroid_bytes = self.nlist * 4 * 64 * math.ceil(self.data.d / 64)
            size = (path.stat().st_size - centroid_bytes) / len(self.data.train)
        return Coded(size, recall(self.data, np.asarray(found)), size)


def _crossing(points: list[Coded]) -> float | None:
    """Where recall first reaches the target, if misses fall exponentially between two sizes."""
    points = sorted(points)
    if points and points[0].recall >= TARGET:
        return points[0].bytes
    for low, high in itertools.pairwise(points):
        if high.recall >= TARGET:
            share = math.log((1 - low.recall) / (1 - TARGET)) / math.log(
                (1 - low.recall) / max(1 - high.recall, 1e-4)
            )
            return low.bytes + share * (high.bytes - low.bytes)
    return None
