"""From a FAISS selector, or plain ids, to the rows that it selects."""

from typing import Any

import faiss
import numpy as np

from . import checks
from .arrays import Array
from .ids import IdTable


def selected_rows(selector: Any, table: IdTable) -> Array:
    """The live rows whose ids are selected, as ascending int64."""
    if not isinstance(selector, faiss.IDSelector):
        return table.all_rows(checks.ids(selector).ravel())
    rows = table.live_rows()
    probe = faiss.IndexIDMap(faiss.IndexFlatL2(1))
    probe.add_with_ids(np.zeros((len(rows), 1), np.float32), table.ids_of(rows))
    params = faiss.SearchParameters(sel=selector)
    return table.all_rows(probe.range_search(np.zeros((1, 1), np.float32), 1.0, params=params)[2])


def cache_key(selector: Any) -> Any:
    """A hashable value that is equal only for selectors that select the same ids, or None."""
    return None if isinstance(selector, faiss.IDSelector) else checks.ids(selector).tobytes()
