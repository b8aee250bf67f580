"""`tash convert`: between FAISS's files and ours."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np

from ..base.arrays import Array
from ..batch.locations import Location
from ..batch.outputs import check_output
from ..batch.reader import find_files, is_index
from ..batch.scratch import spilled
from ..index import TASHIndex
from ..index.faiss_contents import contents_of
from .reporting import Facts
from .shared import layout_facts, reader_for, settings_of, warn_of_notes


def convert(options: Namespace) -> Facts:
    source = Location.of(options.source)
    output = Location.of(options.output)
    exporting = is_index(source)
    if exporting and options.vectors:
        raise ValueError(f"--vectors is for converting a FAISS file, and {source} is an index")
    if not options.vectors and (options.column or options.id_column):
        raise ValueError("--column and --id-column describe --vectors, so give that too")
    check_output(output, [source, *find_files(options.vectors or [])], holds_index=not exporting)
    facts = _to_faiss(source, output) if exporting else _from_faiss(source, output, options)
    return {"output": str(output), **facts, "file_bytes": output.size}


def _to_faiss(source: Location, output: Location) -> Facts:
    index = source.read_index()
    exported = index.to_faiss()
    with output.replacing() as file:
        faiss.write_index(exported, faiss.PyCallbackIOWriter(file.write))
    notes = ["FAISS has no string ids, so the items have their row numbers"] if index.has_keys else []
    return {"format": "faiss", "ntotal": exported.ntotal, "notes": notes}


def _from_faiss(source: Location, output: Location, options: Namespace) -> Facts:
    with source.open() as file:
        try:
            theirs = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        except RuntimeError as error:
            cause = str(error).rpartition("failed: ")[2]
            raise ValueError(
                f"{source} is neither a whole FAISS index of float vectors nor one of ours: {cause}"
            ) from error
    originals = _originals(theirs.d, options, output) if options.vectors else {}
    index = TASHIndex.from_faiss(theirs, **originals)
    output.write_index(index)
    layout = layout_facts(index.layout, index.nlist)
    notes = []
    if not originals and index.ntotal and contents_of(theirs).code_size < theirs.d:
        notes.append(
            "this keeps FAISS's decoded vectors; with --vectors it would be smaller and more accurate"
        )
    return {"format": "tash", "ntotal": index.ntotal, **layout, **settings_of(index), "notes": notes}


def _originals(d: int, options: Namespace, output: Location) -> dict[str, Any]:
    reader = reader_for(d, options.vectors, options.column, options.id_column)
    if reader.has_keys:
        raise ValueError(f"FAISS's ids are integers, but the column {options.id_column} holds strings")
    ids = []

    def chunks() -> Iterator[Array]:
        for batch in warn_of_notes(reader).with_progress("Reading"):
            ids.append(batch.ids)
            yield batch.vectors

    vectors = spilled(chunks(), output)
    if vectors is None:
        raise ValueError("--vectors holds no rows")
    return {"vectors": vectors, "ids": np.concatenate(ids) if options.id_column else None}
