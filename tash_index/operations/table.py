"""An index's items, and the results of a search, as ordinary Arrow tables."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ..base.arrays import Array
from ..collection.collection import Collection
from ..collection.fields import field_of
from ..collection.ids import IdTable

_Named = dict[str, pa.Array | pa.ChunkedArray | Array]


def as_table(collection: Collection) -> pa.Table:
    layout = collection.layout
    rows = collection.ids.live_rows()
    own = _identities(collection.ids, rows)
    if collection.store is not None:
        bits = collection.store.codes(rows)[:, : layout.nbits // 8].copy()
        own["code"] = pa.Array.from_buffers(pa.binary(bits.shape[1]), len(rows), [None, pa.py_buffer(bits)])
    if collection.vectors is not None:
        own["vector"] = pa.FixedSizeListArray.from_arrays(collection.reconstruct(rows).ravel(), layout.d)
    return _with_columns(own, collection.ids, rows, collection.ids.columns.names)


def results_table(table: IdTable, distances: Array, rows: Array, names: Iterable[str] | None) -> pa.Table:
    """A row for each of the (queries, k) results that is not padding, with these columns or else all."""
    queries, ranks = np.nonzero(rows >= 0)
    found = rows[queries, ranks]
    own = {
        "query": queries,
        "rank": ranks + 1,
        **_identities(table, found),
        "distance": distances[queries, ranks],
    }
    return _with_columns(own, table, found, table.columns.names if names is None else names)


def _identities(table: IdTable, rows: Array) -> _Named:
    identities: _Named = {"id": table.ids_of(rows)}
    if table.keys:
        identities["key"] = table.keys.take(rows, missing=None)
    return identities


def _with_columns(own: _Named, table: IdTable, rows: Array, names: Iterable[str]) -> pa.Table:
    """A column that has the name of one of ours, such as `rank`, becomes `rank_column`."""
    columns = table.columns
    fields = [field_of(columns, name) for name in dict.fromkeys(names)]
    if table.rows or columns:
        for field in fields:
            field.check_known(columns)
    whole = [field.name for field in fields if field.name in columns.names and field.type is not None]
    taken = columns.take(rows, whole) if whole else None  # at once, which is quicker than one by one
    result = dict(own)
    for field in fields:
        label = str(field.name)
        while label in result:
            label += "_column"
        result[label] = (
            taken[field.name] if taken is not None and field.name in whole else field.take(columns, rows)
        )
    return pa.table(result)
