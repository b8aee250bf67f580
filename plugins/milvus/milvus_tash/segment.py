"""The index of one Milvus Lite segment. A segment never changes, and its rows are the index's ids."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from milvus_lite.exceptions import SchemaValidationError
from milvus_lite.index.protocol import VectorIndex

from tash_index import SearchParameters, TASHIndex, read_index, write_index
from tash_index.base.arrays import Array
from tash_index.base.metrics import checked_metric


def build_params_of(given: Mapping[str, Any]) -> dict[str, float]:
    """What to keep of a request to create the index. Milvus builds later, so check it now."""
    try:
        checked_metric(given.get("metric_type"))
        if "target_recall" not in given:
            return {}
        target_recall = float(given["target_recall"])
        SearchParameters(target_recall=target_recall)
    except (TypeError, ValueError) as error:
        raise SchemaValidationError(f"cannot create a TASH index: {error}") from None
    return {"target_recall": target_recall}


class SegmentIndex(VectorIndex):
    index_type = "TASH"

    def __init__(self, index: TASHIndex) -> None:
        self._index = index
        self.metric = index.metric.upper()
        self.num_vectors = index.ntotal
        self.dim = index.d

    @classmethod
    def build(cls, vectors: Array, metric: str, params: Mapping[str, Any] | None = None) -> Self:
        # Milvus ranks these distances against other segments' and cuts range searches by them: no rounding.
        index = TASHIndex(vectors.shape[1], metric=metric, rerank="float32")
        if params and "target_recall" in params:
            index.target_recall = params["target_recall"]
        # Milvus accepts a row with NaN and never finds it. Refusing it here would lose the whole segment.
        is_finite = np.isfinite(vectors).all(axis=1)
        index.add(vectors if is_finite.all() else np.where(is_finite[:, None], vectors, 0))
        index.remove_ids(np.flatnonzero(~is_finite))
        return cls(index)

    def search(
        self,
        queries: Array,
        top_k: int,
        valid_mask: Array | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> tuple[Array, Array]:
        """int64 rows and float32 distances, (n, top_k), ascending and padded with -1 and infinity."""
        settings = SearchParameters(target_recall=(params or {}).get("target_recall"))
        found, rows = self._index.search(queries, top_k, params=settings, filter=valid_mask)
        if self.metric == "L2":
            distances = np.sqrt(found)
        elif self.metric == "COSINE":
            distances = 1 - found
        else:
            distances = -found
        distances[rows < 0] = np.inf
        return rows, distances

    def save(self, path: str) -> None:
        write_index(self._index, path)

    @classmethod
    def load(cls, path: str, metric: str, dim: int) -> Self:
        """Mapped, since Milvus holds the vectors in memory too. The file knows its metric and dimension."""
        return cls(read_index(path, mmap=True))
