"""`tash search`: queries stream in, and results stream out."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..base.arrays import Array
from ..batch import ShardedIndex
from ..batch.locations import Location
from ..batch.spreading import SavedIndex
from ..index import TASHIndex
from .filtering import given_filter
from .reporting import Facts
from .shared import asked_settings, reader_for, warn_of_notes
from .tables import check_table_output, write_table, write_text

_RESULTS_AT_ONCE = 1 << 19
_OWN_COLUMNS = 4  # query, rank, id and distance come before those of --select


class _Found(NamedTuple):
    queries: pa.Array  # their names
    results: pa.RecordBatch  # as many rows for each query


def search(options: Namespace) -> Facts | None:
    location = Location.of(options.index)
    saved = SavedIndex(location)
    index = saved.index
    if not index.ntotal:
        raise ValueError(f"{location} has no items to search")
    reader = reader_for(index.d, options.inputs, options.column, options.id_column, queries=True)
    k = min(options.k, index.ntotal)
    where = given_filter(options.where, index.schema)
    work = partial(_found, k=k, params=asked_settings(options), filter=where, columns=options.select or [])

    def tasks() -> Iterator[tuple[Array, pa.Array]]:
        step = _RESULTS_AT_ONCE // k + 1
        for batch in reader.with_progress("Searching"):
            names = pa.array(batch.ids) if batch.keys is None else batch.keys.cast(pa.string())
            for start in range(0, len(names), step):
                yield batch.vectors[start : start + step], pa.concat_arrays([names[start : start + step]])

    found = saved.map(work, tasks(), options.scheduler)
    if options.output:
        output = Location.of(options.output)
        check_table_output(output, [location, *reader.locations])
        write_table(output, (results for _, results in found))
        return {"output": str(output), "queries": len(reader), "k": k, "notes": reader.notes}
    warn_of_notes(reader).take(np.empty(0, np.int64))  # a bad row must stop the command before it prints
    if options.json:
        _print_json(found, k)
    else:
        write_text(sys.stdout, (results for _, results in found))
    return None


def _found(index: TASHIndex | ShardedIndex, task: tuple[Array, pa.Array], k: int, **options: Any) -> _Found:
    """Items appear under the ids that the user gave them: their keys, where they have one."""
    vectors, names = task
    table = index.query(vectors, k, **options)
    if table.schema.names[3] == "key":
        ids = pc.coalesce(table["key"].cast(pa.string()), table["id"].cast(pa.string()))
        table = table.remove_column(3).set_column(2, "id", ids)
    table = table.set_column(0, "query", names.take(table["query"]))
    return _Found(names, pa.record_batch([column.combine_chunks() for column in table.columns], table.schema))


def _print_json(found: Iterable[_Found], k: int) -> None:
    """One JSON document, with a query on each line."""
    opening = f'{{"k": {k}, "results": [\n'
    for queries, results in found:
        each = len(results) // len(queries)
        values = {
            name: column.to_pylist()
            for name, column in zip(results.schema.names, results.columns, strict=True)
        }
        selected = results.schema.names[_OWN_COLUMNS:]
        for number, query in enumerate(queries.to_pylist()):
            own = slice(number * each, (number + 1) * each)
            entry = {"query": query, "ids": values["id"][own], "distances": values["distance"][own]}
            if selected:
                entry["columns"] = {name: [_for_json(v) for v in values[name][own]] for name in selected}
            sys.stdout.write(opening + json.dumps(entry, default=str))
            opening = ",\n"
    print("\n]}")


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not np.isfinite(value) else value
