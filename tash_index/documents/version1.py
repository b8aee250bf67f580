"""The document stores of file format 1, which kept their records as JSON beside an index."""

import json
from dataclasses import replace

import numpy as np

from ..collection import json_values
from ..collection.ids import IdTable
from ..index import TASHIndex, access
from ..storage import Tree, array_field
from .records import Record, columns_for, keys_for

FILE_KIND = "document store"


def migrated(tree: Tree, text_column: str) -> TASHIndex:
    """The tree's index, which must be there, with its records as keys and columns."""
    index = TASHIndex.from_tree(tree["index"])
    saved = json.loads(array_field(tree["table"], "records", np.uint8, None).tobytes())
    records = [Record(id, text, json_values.from_json(held), *rest) for id, text, held, *rest in saved]
    ids = array_field(tree["table"], "labels", np.int64, len(records))
    if not np.array_equal(index.ids, ids) or len({record.id for record in records}) != len(records):
        raise ValueError("its documents and its vectors do not match")
    with access.writing(index) as collection:
        table = IdTable()
        if records:
            keys = keys_for(record.id for record in records)
            table.append(ids, keys, columns_for(records, text_column, table.columns.schema))
        access.adopt(
            index, replace(collection.compacted() if collection.ids.removed else collection, ids=table)
        )
    return index
