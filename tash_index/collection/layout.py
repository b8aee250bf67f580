"""The constructor's arguments: checking them, their defaults, and the store that they choose."""

import math
from typing import Any

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.metrics import checked_metric
from ..encoder.lists.dimension import local_dimension
from ..stores.hamming import multihash
from ..stores.hamming.flat import FlatStore
from ..stores.lists.store import InvertedStore
from ..stores.protocol import MOST_COPIES, Layout, Store
from ..stores.rerank import VALUE_TYPES

_MOST_FITTED_BITS = 1024  # longer codes are slow to train and to encode


def default_nbits(d: int, shortlists_only: bool = False) -> int:
    """Short vectors need more bits per dimension than long ones, and a shortlist fewer than a ranking."""
    return 64 * max(1, round((12 if shortlists_only else 20) * math.sqrt(d) / 64))


def _fitting_nbits(d: int) -> range:
    """The lengths among which `with_fitted_nbits` chooses."""
    least = default_nbits(d, shortlists_only=True)
    return range(least, max(least, min(d, _MOST_FITTED_BITS)) + 1, 64)


def with_fitted_nbits(layout: Layout, x: Array) -> Layout:
    """For reranked lists of float32 (n, d) `x`: a bit for each direction in which neighbours differ.

    With fewer, a search must rescore several times as many rows.
    """
    lengths = _fitting_nbits(layout.d)
    wanted = local_dimension(x, np.random.default_rng(layout.seed)) if len(lengths) > 1 else 0
    return layout._replace(nbits=min(lengths, key=lambda nbits: abs(nbits - wanted)))


def possible_code_sizes(layout: Layout) -> set[int]:
    """Of lists that the index manages, under any training."""
    lengths = layout.nbits, *_fitting_nbits(layout.d)
    sizes = [InvertedStore.least_code_size(layout._replace(nbits=nbits)) for nbits in lengths]
    return {copies * size for size in sizes for copies in range(1, MOST_COPIES + 1)}


def checked_layout(d: Any, nbits: Any, metric: Any, nlist: Any, nhash: Any, rerank: Any, seed: Any) -> Layout:
    d = checks.integer(d, "d", 1, checks.MAX_D)
    if nlist is not None and nhash is not None:
        raise ValueError("give nlist (inverted lists) or nhash (multi-index hashing), not both")
    if isinstance(nlist, str) and nlist != "auto":
        raise ValueError(f'nlist must be an integer or "auto", not {nlist!r}')
    if rerank is not None and not (isinstance(rerank, str) and rerank in (*VALUE_TYPES, "auto")):
        raise ValueError(f'rerank must be None, "auto", "sq8", "fp16" or "float32", not {rerank!r}')
    layout = Layout(
        d,
        default_nbits(d, nlist is not None and rerank is not None) if nbits is None else checks.nbits(nbits),
        checked_metric(metric),
        nlist if nlist in (None, "auto") else checks.integer(nlist, "nlist", 1, checks.MAX_NLIST),
        None if nhash is None else checks.integer(nhash, "nhash"),
        rerank,
        checks.integer(seed, "seed", 0),
    )
    if layout.nhash is not None:
        multihash.check_layout(layout)
    return layout


def first_rerank_kind(layout: Layout) -> str | None:
    """The rerank store that training makes. Under "auto", upkeep moves to a finer one if rows need it."""
    return "sq8" if layout.rerank == "auto" else layout.rerank


def store_class(layout: Layout) -> type[Store]:
    if layout.nlist is not None:
        return InvertedStore
    return FlatStore if layout.nhash is None else multihash.MultiHashStore
