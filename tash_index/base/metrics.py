"""The ways in which distance is measured."""

import numbers
from typing import Any, Literal

import faiss

Metric = Literal["l2", "ip", "cosine"]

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
