"""`tash convert`: between FAISS's files and ours."""

from argparse import Namespace

import faiss

from ..batch.locations import Location
from ..batch.outputs import check_output
from ..batch.reader import is_index
from ..index import TASHIndex
from .reporting import Facts
from .shared import layout_facts, settings_of


def convert(options: Namespace) -> Facts:
    source, output = Location.of(options.source), Location.of(options.output)
    exporting = is_index(source)
    check_output(output, [source], holds_index=not exporting)
    facts = _to_faiss(source, output) if exporting else _from_faiss(source, output)
    return {"output": str(output), **facts, "file_bytes": output.size}


def _to_faiss(source: Location, output: Location) -> Facts:
    index = source.read_index()
    exported = index.to_faiss()
    with output.replacing() as file:
        faiss.write_index(exported, faiss.PyCallbackIOWriter(file.write))
    notes = ["FAISS has no string ids, so the items have their row numbers"] * index.has_keys
    notes += ["the FAISS index ranks by the codes alone, without the rerank store"] * bool(index.rerank)
    return {"format": "faiss", "ntotal": exported.ntotal, "notes": notes}


def _from_faiss(source: Location, output: Location) -> Facts:
    with source.open() as file:
        try:
            theirs = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        except RuntimeError as error:
            cause = str(error).rpartition("failed: ")[2]
            raise ValueError(
                f"{source} is neither a whole FAISS index of float vectors nor one of ours: {cause}"
            ) from error
    index = TASHIndex.from_faiss(theirs)
    output.write_index(index)
    layout = layout_facts(index.layout, index.nlist)
    return {"format": "tash", "ntotal": index.ntotal, **layout, **settings_of(index)}
