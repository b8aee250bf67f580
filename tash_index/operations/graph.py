"""The neighbours of stored rows: each row's vector is a query, and the row itself is left out."""

import numpy as np

from ..base import checks
from ..base.arrays import Array
from ..base.parallel import map_chunks
from ..collection.collection import Source
from ..search.pipeline import Search

_ROWS_PER_TASK = 2048  # a full batch for the scan, and all the vectors that a thread holds at once


def neighbours_of(search: Search, source: Source, rows: Array, k: int) -> tuple[Array, Array]:
    """float32 scores and int64 rows, each (n, k), of the rows nearest to each of `rows`.

    They ascend, and are padded, as those of `Search.nearest`. `source` gives the rows' vectors.
    """
    checks.integer(len(rows) * k, "the number of results (items times k)", 0, checks.MAX_RESULTS)
    search = search.for_items()
    scores = np.empty((len(rows), k), np.float32)
    neighbours = np.empty((len(rows), k), np.int64)

    def fill(part: slice) -> None:
        found_scores, found = search.nearest(source(rows[part]), k + 1)
        others = found != rows[part, None]
        # A row can be absent from its own results: behind its copies, filtered out, or by inner product.
        others[others.all(axis=1), -1] = False
        scores[part] = found_scores[others].reshape(-1, k)
        neighbours[part] = found[others].reshape(-1, k)

    if len(rows):
        map_chunks(fill, len(rows), _ROWS_PER_TASK, "Finding neighbours")
    return scores, neighbours
