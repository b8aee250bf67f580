"""What several commands do alike: describing an index, updating it, and finding its vectors."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..batch import VectorReader
from ..batch.locations import Location
from ..batch.outputs import check_output
from ..batch.reader import find_files
from ..batch.scratch import mapped_vectors
from ..index import TASHIndex, access
from ..search.parameters import SearchParameters
from ..stores.protocol import Layout
from .reporting import Facts

_CHECKED_ROWS = 500
_MOST_MISMATCH = 0.9  # of the squared distance between unrelated rows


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
    """The search settings that this index uses; None for the others."""
    return {
        "nprobe": index.nprobe if index.nlist else None,
        "nflip": index.nflip if index.nhash else None,
        "k_factor": index.k_factor if index.rerank else None,
    }


def asked_settings(options: Namespace) -> SearchParameters:
    return SearchParameters(options.nprobe, options.k_factor, options.nflip)


@contextmanager
def updating(options: Namespace, inputs: Sequence[Any]) -> Iterator[tuple[TASHIndex, Location]]:
    """The index and where it will go. It is saved there if the block ends without an error."""
    source, output = Location.of(options.index), Location.of(options.output or options.index)
    stamp = source.stamp() if source.is_file else None
    index = source.read_index()
    check_output(output, find_files(inputs), holds_index=True)
    yield index, output
    if output.is_same_file(source) and source.stamp() != stamp:
        raise RuntimeError(
            f"another program changed {source} meanwhile, so nothing was saved: run this again"
        )
    output.write_index(index)


def reader_for(
    d: int, inputs: Any, column: str | None, id_column: str | None = None, *, queries: bool = False
) -> VectorReader:
    reader = VectorReader(inputs, column, id_column, queries=queries)
    if reader.d != d:
        raise ValueError(f"{reader.locations[0]} has dimension {reader.d}, but the index has {d}")
    return reader


def given_queries(d: int, options: Namespace) -> Array | None:
    if not options.queries:
        return None
    # `--column train` must not pick the queries too, so it counts only where they need a choice.
    try:
        return reader_for(d, options.queries, None, queries=True).take()
    except ValueError:
        if options.column is None:
            raise
        return reader_for(d, options.queries, options.column, queries=True).take()


def given_vectors(index: TASHIndex, options: Namespace, near: Location | None = None) -> Array | None:
    """`--vectors`, checked to be the index's own; None if the rerank store is to stand in for them."""
    if not options.vectors:
        if index.is_trained and not index.rerank:
            raise ValueError(
                f"{options.index} holds only codes: pass the files it was built from as --vectors"
            )
        return None
    reader = reader_for(index.d, options.vectors, options.column)
    if len(reader) != index.ntotal:
        raise ValueError(f"--vectors has {len(reader):,} rows, but the index has {index.ntotal:,} items")
    vectors = mapped_vectors(reader, near)
    places = np.random.default_rng(0).integers(len(vectors), size=_CHECKED_ROWS)
    with access.reading(index) as collection:
        given = collection.space.apply(vectors[places])
        held = collection.space.apply(collection.reconstruct(collection.ids.live_rows()[places]))
    unrelated = np.square(np.roll(given, 1, axis=0) - held, dtype=np.float64).sum()
    if (
        np.ptp(given, axis=0).any()
        and np.square(given - held, dtype=np.float64).sum() > _MOST_MISMATCH * unrelated
    ):
        raise ValueError("--vectors are not this index's vectors in the order they were added")
    return vectors
