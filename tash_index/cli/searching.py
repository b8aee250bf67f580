"""`tash search`: queries stream in, and results stream out."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..batch import ShardedIndex
from ..batch.locations import Location
from .reporting import Facts
from .shared import asked_settings, reader_for
from .tables import check_table_output, names_of, write_table, write_text

_RESULTS_AT_ONCE = 1 << 19


def search(options: Namespace) -> Facts | None:
    location, params = Location.of(options.index), asked_settings(options)
    index = ShardedIndex(location) if location.is_folder else location.read_index()
    if not index.ntotal:
        raise ValueError(f"{location} has no items to search")
    reader = reader_for(index.d, options.inputs, options.column, options.id_column, queries=True)
    k = min(options.k, index.ntotal)

    def results() -> Iterator[Any]:
        """Record batches with `k` rows for each query."""
        for _, vectors, ids, keys in reader.with_progress("Searching"):
            names, step = pa.array(ids) if keys is None else keys.cast(pa.string()), _RESULTS_AT_ONCE // k + 1
            for start in range(0, len(vectors), step):
                distances, found = index.search(vectors[start : start + step], k, params=params)
                query, rank = np.divmod(np.arange(found.size), k)
                columns = [names.take(start + query), rank + 1, names_of(index, found), distances.ravel()]
                yield pa.record_batch(columns, ["query", "rank", "id", "distance"])

    if options.output:
        output = Location.of(options.output)
        check_table_output(output, [location, *reader.locations])
        write_table(output, results())
        return {"output": str(output), "queries": len(reader), "k": k, "notes": reader.notes}
    reader.take(np.empty(0, np.int64))  # a bad row must stop the command before it has printed anything
    if options.json:
        _print_json(results(), k)
    else:
        write_text(sys.stdout, results())
    return None


def _print_json(batches: Iterator[Any], k: int) -> None:
    """One JSON document, with a query on each line."""
    opening = f'{{"k": {k}, "results": [\n'
    for batch in batches:
        queries, _, ids, distances = (column.to_pylist() for column in batch.columns)
        for at in range(0, len(batch), k):
            entry = {"query": queries[at], "ids": ids[at : at + k], "distances": distances[at : at + k]}
            sys.stdout.write(opening + json.dumps(entry))
            opening = ",\n"
    print("\n]}")
