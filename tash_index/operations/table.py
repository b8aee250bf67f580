"""An index's items as an ordinary Arrow table."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..collection.collection import Collection


def as_table(collection: Collection) -> Any:
    table, layout = collection.ids, collection.layout
    rows = table.live_rows()
    columns = {"id": pa.array(table.ids_of(rows))}
    if table.keys:
        keys = table.keys.take(rows)
        columns["key"] = pc.if_else(pc.equal(keys, ""), None, keys)
    if collection.store is not None:
        bits = collection.store.codes(rows)[:, : layout.nbits // 8].copy()
        columns["code"] = pa.Array.from_buffers(
            pa.binary(bits.shape[1]), len(rows), [None, pa.py_buffer(bits)]
        )
    if collection.vectors is not None:
        columns["vector"] = pa.FixedSizeListArray.from_arrays(collection.reconstruct(rows).ravel(), layout.d)
    return pa.table(columns)
