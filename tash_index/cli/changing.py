"""The commands that write an index: build, add, tune and merge."""

import warnings
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import asdict, fields

import numpy as np
import pyarrow as pa

from ..batch import BuildSettings, VectorReader, build_index, dask_executor, merge_indexes
from ..batch.formats.base import listed
from ..batch.locations import Location
from ..batch.merging import check_same_model
from ..batch.outputs import check_output
from ..batch.reader import find_files
from ..batch.sharded import apply_tuning, shard_files
from .reporting import Facts
from .shared import given_queries, given_vectors, layout_facts, reader_for, updating


def build(options: Namespace) -> Facts:
    settings = BuildSettings(**{field.name: getattr(options, field.name) for field in fields(BuildSettings)})
    output = Location.of(options.output)
    check_output(output, find_files(options.inputs + (options.queries or [])), holds_index=True)
    with dask_executor(options.scheduler) if options.scheduler else nullcontext() as executor:
        reader = VectorReader(options.inputs, options.column, options.id_column)
        report = build_index(
            reader,
            output,
            settings,
            queries=given_queries(reader.d, options),
            executor=executor,
            shard_rows=options.shard_rows,
            keep_shards=options.keep_shards,
            merge=not options.no_merge,
        )
    kind = "strings" if reader.has_keys else "integers"
    return {
        "output": report.output,
        "inputs": listed([str(location) for location in reader.locations], 3),
        "ntotal": report.rows,
        "ids": f"{kind} from the column {options.id_column}" if options.id_column else "row numbers",
        **layout_facts(report.layout, report.nlist),
        **({} if report.tuning is None else asdict(report.tuning)),
        "file_bytes": report.nbytes,
        "shards": report.shards,
        "resumed_shards": report.resumed_shards,
        "seconds": {activity: round(seconds, 2) for activity, seconds in report.seconds.items()},
        "notes": report.notes,
    }


def add(options: Namespace) -> Facts:
    with updating(options, options.inputs) as (index, output):
        reader = reader_for(index.d, options.inputs, options.column, options.id_column)
        before, was_named = index.ids, index.has_keys
        if was_named and not options.id_column:
            raise ValueError(f"{options.index} has string ids, so the new vectors need --id-column")
        added = []
        for _, vectors, ids, keys in reader.with_progress("Adding"):
            keys = pa.array(ids).cast(pa.large_string()) if keys is None and was_named else keys
            if keys is None and options.id_column:
                index.add_with_ids(vectors, ids)
            else:
                index.add(vectors, keys=keys)
            added.append(ids if keys is None else keys)
        if options.id_column:
            named = index.ids_with_keys(pa.concat_arrays(added)) if index.has_keys else np.concatenate(added)
            if repeated := np.isin(before, named).sum():
                warnings.warn(
                    f"{repeated:,} ids were in the index already; old and new are both kept", stacklevel=1
                )
    first_id = None if options.id_column else int(index.ids[len(before)])
    return {
        "output": str(output),
        "added": len(reader),
        "first_id": first_id,
        "ntotal": index.ntotal,
        "notes": reader.notes,
    }


def tune(options: Namespace) -> Facts:
    with updating(options, (options.queries or []) + (options.vectors or [])) as (index, output):
        queries, vectors = given_queries(index.d, options), given_vectors(index, options, output)
        report = index.tune(options.target_recall, options.k, queries=queries, vectors=vectors)
    return {"output": str(output), **asdict(report)}


def merge(options: Namespace) -> Facts:
    output, given = Location.of(options.output), [Location.of(name) for name in options.indexes]
    groups = [shard_files(location) if location.is_folder else [location] for location in given]
    files = [file for group in groups for file in group]
    check_output(output, files, holds_index=True)
    shift = options.ids == "shift" if options.ids else len(groups) > 1 and _needs_shift(groups)
    index = merge_indexes(files, shift_ids=shift, near=output)
    if given[0].is_folder:
        apply_tuning(given[0], index)
    output.write_index(index)
    return {"output": str(output), "merged": len(files), "ntotal": index.ntotal, "file_bytes": output.size}


def _needs_shift(groups: list[list[Location]]) -> bool:
    """Numbers that only stand behind string ids may change freely; other clashes are the user's to settle."""
    first, ids, all_named = groups[0][0].read_index(), [], True
    for group in groups:
        own = []
        for file in group:
            index = file.read_index()
            check_same_model(first, index, (groups[0][0], file))
            own.append(index.ids)
            all_named &= index.has_keys
        ids.append(np.unique(np.concatenate(own)))
    ordered = np.sort(np.concatenate(ids))
    clashes = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(clashes) and not all_named:
        raise ValueError(
            f"the indexes share {len(clashes):,} ids, such as {clashes[0]}: pass --ids shift to number "
            "each index's items after the earlier ones, or --ids keep"
        )
    return bool(len(clashes))
