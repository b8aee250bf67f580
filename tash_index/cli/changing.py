"""The commands that write an index: build, add, update, remove, retrain, tune and merge."""

import warnings
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pyarrow as pa

from ..batch import BuildSettings, InputError, VectorReader, build_index, dask_executor, update_index
from ..batch.formats.base import listed
from ..batch.identities import columns_for, keys_for, rows_for
from ..batch.locations import Location
from ..batch.merging import check_same_model, merging_into
from ..batch.outputs import check_no_labels, check_output, turn_to_write
from ..batch.reader import find_files
from ..batch.sharded import apply_tuning, shard_files
from ..collection.fields import METADATA
from ..index import TASHIndex, access
from .filtering import given_filter, named_ids
from .reporting import Facts
from .shared import given_queries, given_vectors, layout_facts, reader_for, remembered, updating


def build(options: Namespace) -> Facts:
    settings = BuildSettings(**{field.name: getattr(options, field.name) for field in fields(BuildSettings)})
    output = Location.of(options.output)
    check_output(output, find_files(options.inputs + (options.queries or [])), holds_index=True)
    with dask_executor(options.scheduler) if options.scheduler else nullcontext() as executor:
        reader = VectorReader(
            options.inputs, options.column, options.id_column, keep_columns=options.keep_columns
        )
        report = build_index(
            reader,
            output,
            settings,
            queries=given_queries(reader.d, options),
            executor=executor,
            shard_rows=options.shard_rows,
            keep_shards=options.keep_shards,
            merge=not options.no_merge,
            discard_labels=options.discard_labels,
        )
    kind = "strings" if reader.has_keys else "integers"
    return {
        "output": report.output,
        "inputs": listed([str(location) for location in reader.locations], 3),
        "ntotal": report.rows,
        "ids": f"{kind} from the column {options.id_column}" if options.id_column else "row numbers",
        "columns": ", ".join(options.keep_columns or ()) or None,
        **layout_facts(report.layout, report.nlist),
        **({} if report.tuning is None else asdict(report.tuning)),
        "file_bytes": report.nbytes,
        "shards": report.shards,
        "resumed_shards": report.resumed_shards,
        "seconds": {activity: round(seconds, 2) for activity, seconds in report.seconds.items()},
        "notes": report.notes,
    }


def _item_reader(index: TASHIndex, options: Namespace, id_column: str | None) -> VectorReader:
    """Reads the index's own columns unless others are named, but not those that only a plugin writes."""
    names = options.keep_columns
    if names is None:
        is_plugins = [
            field.name == METADATA and isinstance(field.type, pa.JsonType) for field in index.schema
        ]
        names = [
            name
            for name, skip in zip(index.schema.names, is_plugins, strict=True)
            if not skip and name[0] != "_"
        ]
    try:
        return reader_for(index.d, options.inputs, options.column, id_column, keep_columns=names)
    except InputError as error:
        if options.keep_columns is not None or not names:
            raise
        reader_for(index.d, options.inputs, options.column, id_column)  # raises any other cause
        raise InputError(f"{error}. The index has {listed(names)}: --keep-columns reads fewer") from error


def add(options: Namespace) -> Facts:
    with updating(options, options.inputs) as (index, output):
        reader = _item_reader(index, options, options.id_column)
        if index.has_keys and not options.id_column:
            raise ValueError(f"{options.index} has string ids, so the new vectors need --id-column")
        repeated = 0
        for batch in reader.with_progress("Adding"):
            with access.reading(index) as collection:
                keys = keys_for(collection.ids, batch)
                columns = columns_for(collection.ids, batch)
                if options.id_column:
                    repeated += int((rows_for(collection.ids, batch) >= 0).sum())
            if keys is None and options.id_column:
                index.add_with_ids(batch.vectors, batch.ids, columns=columns)
            else:
                index.add(batch.vectors, keys=keys, columns=columns)
        if repeated:
            advice = "old and new are both kept, where tash update would replace them"
            warnings.warn(f"{repeated:,} ids were in the index already; {advice}", stacklevel=1)
    first_id = None if options.id_column else int(index.ids[-len(reader)])
    return {
        "output": str(output),
        "added": len(reader),
        "first_id": first_id,
        "ntotal": index.ntotal,
        "notes": reader.notes,
    }


def update(options: Namespace) -> Facts:
    with updating(options, options.inputs) as (index, output):
        reader = _item_reader(index, options, options.id_column or remembered(index, "id_column"))
        duplicates: Any = options.duplicates or remembered(index, "duplicates") or "refuse"
        report = update_index(index, reader, sync=options.sync, duplicates=duplicates)
    return {"output": str(output), **asdict(report), "ntotal": index.ntotal, "notes": reader.notes}


def remove(options: Namespace) -> Facts:
    if bool(options.ids or options.ids_from) == bool(options.where):
        raise ValueError("say what to remove: either ids, or a filter with --where")
    notes = []
    with updating(options, []) as (index, output):
        if options.where:
            removed = index.remove_ids(given_filter(options.where, index.schema))
        else:
            ids, unknown = named_ids(index, options.ids, options.ids_from, options.id_column)
            removed = index.remove_ids(ids)
            if unknown:
                notes.append(f"not in the index: {listed(unknown)}")
    return {"output": str(output), "removed": removed, "ntotal": index.ntotal, "notes": notes}


def retrain(options: Namespace) -> Facts:
    with updating(options, options.vectors or []) as (index, output):
        index.retrain(given_vectors(index, options, output))
    return {"output": str(output), "ntotal": index.ntotal, **layout_facts(index.layout, index.nlist)}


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
    with turn_to_write(output):
        if not options.discard_labels:
            check_no_labels(output)
        with merging_into(output, files, shift) as index:
            ntotal = index.ntotal
            if given[0].is_folder:
                apply_tuning(given[0], index)
    return {"output": str(output), "merged": len(files), "ntotal": ntotal, "file_bytes": output.size}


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
