"""The constructor's arguments: checking them, their defaults, and the store that they choose."""

import math
import numbers
from typing import Any

import faiss

from . import checks
from .stores import multihash
from .stores.hamming import FlatStore
from .stores.inverted import InvertedStore
from .stores.protocol import Layout, Metric, Store
from .stores.rerank import VALUE_TYPES

_METRICS: dict[Any, Metric] = {
    "l2": "l2",
    "ip": "ip",
    "cosine": "cosine",
    faiss.METRIC_L2: "l2",
    faiss.METRIC_INNER_PRODUCT: "ip",
}


def checked_metric(metric: Any) -> Metric:
    key = metric.lower() if isinstance(metric, str) else metric
    if not isinstance(key, str | numbers.Integral) or key not in _METRICS:
        raise ValueError(
            'metric must be "l2", "ip", "cosine", faiss.METRIC_L2 or faiss.METRIC_INNER_PRODUCT, '
            f"not {metric!r}"
        )
    return _METRICS[key]


def default_nbits(d: int, shortlists_only: bool = False) -> int:
    """Short vectors need more bits per dimension than long ones, and a shortlist fewer than a ranking."""
    return 64 * max(1, round((12 if shortlists_only else 20) * math.sqrt(d) / 64))


def checked_layout(d: Any, nbits: Any, metric: Any, nlist: Any, nhash: Any, rerank: Any, seed: Any) -> Layout:
    d = checks.integer(d, "d", 1, checks.MAX_D)
    if nlist is not None and nhash is not None:
        raise ValueError("give nlist (inverted lists) or nhash (multi-index hashing), not both")
    if isinstance(nlist, str) and nlist != "auto":
        raise ValueError(f'nlist must be an integer or "auto", not {nlist!r}')
    if rerank is not None and not (isinstance(rerank, str) and rerank in VALUE_TYPES):
        raise ValueError(f'rerank must be None, "sq8", "fp16" or "float32", not {rerank!r}')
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


def store_class(layout: Layout) -> type[Store]:
    if layout.nlist is not None:
        return InvertedStore
    return FlatStore if layout.nhash is None else multihash.MultiHashStore
