"""Compiling every kernel ahead of need, by making each kind of call once on a tiny index."""

import numpy as np

from .active import ActiveLearner
from .base import progress
from .encoder.tash import TASH
from .index import TASHIndex, clone_index
from .kernels.clusters import choose_further
from .operations.join import self_join
from .stores.protocol import ROWS_SEARCHED_WHOLE

_ROWS, _D, _NBITS = 200, 16, 16


def warm_up() -> None:
    """Compile every kernel that any call can need, or load it from the cache, and cache it if possible."""
    x = np.random.default_rng(0).standard_normal((_ROWS, _D), np.float32)
    indexes = [
        TASHIndex(_D, _NBITS, nlist=2, rerank="sq8"),
        TASHIndex(_D, _NBITS, nlist=2, metric="cosine"),
        TASHIndex(_D, _NBITS, nlist=2, metric="ip"),
        TASHIndex(_D, _NBITS, metric="ip"),
        TASHIndex(_D, _NBITS, nhash=2),
    ]
    for number in progress.rounds("Compiling", len(indexes)):
        _exercise(indexes[number], x)
    _exercise_large(x)
    TASH(_NBITS).fit_transform(x)
    self_join(x, 4, 0.5, 0)


def _exercise(index: TASHIndex, x: np.ndarray) -> None:
    index.train(x)
    index.add(x)
    for wide_id in (-1, 1 << 40):  # ids are held in 32 bits until one needs more
        index.add_with_ids(x[:1], [wide_id])
        index.remove_ids([wide_id])
    index.upsert(x[:1], keys=["key"])
    index.remove_ids(["key"])
    index = clone_index(index)
    index.search(x[:1], 1)
    index.search_and_reconstruct(x[:2], 1)
    index.reconstruct(0)
    index.search(x[:2], 1, filter=np.arange(_ROWS - 1))
    index.tune(0.5, 1, queries=x[:8], vectors=x, warn=False)
    if index.rerank:
        ActiveLearner(index).propose(2)


def _exercise_large(x: np.ndarray) -> None:
    """What only many rows bring about: filters that go through the codes, and further lists."""
    rows = np.arange(9 * ROWS_SEARCHED_WHOLE)
    for rerank in (None, "sq8"):
        index = TASHIndex(_D, _NBITS, nlist=2, rerank=rerank)
        index.train(x)
        index.add(np.resize(x, (len(rows), _D)), columns={"row": rows})
        for allowed in ({"row": {"$gt": 0}}, rows < _ROWS, rows[: ROWS_SEARCHED_WHOLE + 1]):
            index.search(x, 1, filter=allowed)
    choose_further(x, x[0], x, 1.0, *np.zeros((2, len(x), 2), np.int32))
