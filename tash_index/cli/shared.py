"""What several commands do alike: describing an index, updating it, and finding its vectors."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..base.arrays import Array
from ..batch import InputError, VectorReader
from ..batch.locations import Location
from ..batch.originals import originals
from ..batch.outputs import check_output, turn_to_write
from ..batch.reader import find_files
from ..index import TASHIndex, access
from ..search.parameters import SearchParameters
from ..storage.sharing import FileChangedError
from ..stores.protocol import Layout
from .reporting import Facts


def layout_facts(layout: Layout, nlist: int) -> Facts:
    return {
        "d": layout.d,
        "metric": layout.metric,
        "store": "ivf" if layout.nlist else "multihash" if layout.nhash else "flat",
        "nbits": layout.nbits,
        "nlist": nlist or None,
        "nhash": layout.nhash,
        "rerank": layout.rerank or "none",
    }


def settings_of(index: TASHIndex) -> Facts:
    """The target if it decides how far a search goes, and the counts, which are then averages."""
    return {
        "target_recall": None if access.settings(index).nprobe else index.target_recall,
        **counts_of(index),
    }


def counts_of(index: TASHIndex) -> Facts:
    """The counts that this index uses; None for the others."""
    return {
        "nprobe": index.nprobe if index.nlist else None,
        "nflip": index.nflip if index.nhash else None,
        "k_factor": index.k_factor if index.rerank else None,
    }


def asked_settings(options: Namespace) -> SearchParameters:
    return SearchParameters(
        options.nprobe, options.k_factor, options.nflip, target_recall=options.search_recall
    )


@contextmanager
def updating(options: Namespace, inputs: Sequence[Any]) -> Iterator[tuple[TASHIndex, Location]]:
    """The index and where it will go. It is saved there if the block ends without an error.

    As `edit_index`, but the output may be another file, and either may be remote.
    """
    source = Location.of(options.index)
    output = Location.of(options.output or options.index)
    check_output(output, find_files(inputs), holds_index=True)
    with turn_to_write(output):
        stamp = source.stamp() if source.is_file else None
        index = source.read_index()
        yield index, output
        if output.is_same_file(source) and source.stamp() != stamp:
            raise FileChangedError(source)
        output.write_index(index)


def remembered(index: TASHIndex, option: str) -> Any:
    """An option of the build that made the index, or None."""
    with access.reading(index) as collection:
        return collection.notes.get(option)


def reader_for(
    d: int, inputs: Any, column: str | None, id_column: str | None = None, **more: Any
) -> VectorReader:
    reader = VectorReader(inputs, column, id_column, **more)
    if reader.d != d:
        raise ValueError(f"{reader.locations[0]} has dimension {reader.d}, but the index has {d}")
    return reader


def warn_of_notes(reader: VectorReader) -> VectorReader:
    """For input whose notes have no place in the command's result."""
    for note in reader.notes:
        warnings.warn(note, stacklevel=1)
    return reader


def given_queries(d: int, options: Namespace) -> Array | None:
    if not options.queries:
        return None
    # `--column train` must not pick the queries too, so it counts only where they need a choice.
    try:
        return warn_of_notes(reader_for(d, options.queries, None, queries=True)).take()
    except ValueError:
        if options.column is None:
            raise
        return warn_of_notes(reader_for(d, options.queries, options.column, queries=True)).take()


def given_vectors(index: TASHIndex, options: Namespace, near: Location | None = None) -> Array | None:
    """`--vectors` in the order of `index.ids`; None if the rerank store is to stand in for them."""
    if not options.vectors:
        if index.is_trained and not index.rerank:
            raise ValueError(
                f"{options.index} holds only codes: pass the files it was built from as --vectors"
            )
        return None
    id_column = getattr(options, "id_column", None)
    reader = None
    if id_column is None:
        with suppress(InputError):  # files without the build's id column are matched by their order
            reader = reader_for(index.d, options.vectors, options.column, remembered(index, "id_column"))
    if reader is None:
        reader = reader_for(index.d, options.vectors, options.column, id_column)
    with access.reading(index) as collection:
        return originals(collection, warn_of_notes(reader), near)
