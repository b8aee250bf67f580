"""`tash graph` and `tash dedup`: jobs over all the items of an index, which stream into a table."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..base import progress
from ..base.arrays import Array
from ..batch.locations import Location
from ..batch.spreading import Result, SavedIndex
from ..index import TASHIndex
from ..search.parameters import SearchParameters
from .reporting import Facts
from .shared import asked_settings
from .tables import check_table_output, names_of, write_table

_ROWS_AT_ONCE = 1 << 19  # of the table: 6 MB of neighbours from a worker, and one Parquet row group


class _Job:
    """The index, the table to write, and where the work runs."""

    def __init__(self, options: Namespace) -> None:
        location = Location.of(options.index)
        if location.is_folder:
            raise ValueError(f"{location} is a folder: join its shards into one index with 'tash merge'")
        self.output = Location.of(options.output)
        check_table_output(self.output, [location])
        self._scheduler = options.scheduler
        self._saved = SavedIndex(location)
        assert isinstance(self._saved.index, TASHIndex)
        self.index = self._saved.index
        self.ids = self.index.ids
        if len(self.ids) < 2:
            raise ValueError(f"{location} has fewer than two items, so none has a neighbour")

    def spread(self, work: Callable[[Any, slice], Result], parts: list[slice]) -> Iterator[Result]:
        """`work(index, part)` for each part of the items, with a progress bar."""
        with progress.bar("Items", len(self.ids)) as advance:
            for part, result in zip(parts, self._saved.map(work, parts, self._scheduler), strict=True):
                advance(len(self.ids[part]))
                yield result


def _parts(count: int, step: int) -> list[slice]:
    """At least one, so that an empty table still has its columns."""
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def graph(options: Namespace) -> Facts:
    job = _Job(options)
    k = min(options.k, len(job.ids) - 1)
    parts = _parts(len(job.ids), _ROWS_AT_ONCE // k + 1)
    work = partial(_neighbours, k=k, params=asked_settings(options))

    def edges() -> Iterator[Any]:
        for part, (distances, found) in zip(parts, job.spread(work, parts), strict=True):
            item, rank = np.divmod(np.arange(found.size), k)
            yield pa.record_batch(
                {
                    "id": names_of(job.index, job.ids[part]).take(item),
                    "rank": rank + 1,
                    "neighbour": names_of(job.index, found),
                    "distance": distances.ravel(),
                }
            )

    write_table(job.output, edges())
    return {"output": str(job.output), "items": len(job.ids), "k": k, "edges": len(job.ids) * k}


def _neighbours(index: TASHIndex, part: slice, k: int, params: SearchParameters) -> tuple[Array, Array]:
    return index.knn_graph(k, params=params, part=part)


def dedup(options: Namespace) -> Facts:
    job = _Job(options)
    threshold = job.index.duplicate_threshold() if options.threshold is None else options.threshold
    firsts = job.index.duplicate_groups(threshold, spread=job.spread)
    _, groups, sizes = np.unique(firsts, return_inverse=True, return_counts=True)
    listed = np.flatnonzero(sizes[groups] > 1)
    listed = listed[np.argsort(groups[listed], kind="stable")]

    def members() -> Iterator[Any]:
        for part in _parts(len(listed), _ROWS_AT_ONCE):
            items = listed[part]
            yield pa.record_batch(
                {"id": names_of(job.index, job.ids[items]), "group": names_of(job.index, firsts[items])}
            )

    write_table(job.output, members())
    return {
        "output": str(job.output),
        "items": len(job.ids),
        "threshold": threshold,
        "groups": int(np.count_nonzero(sizes > 1)),
        "largest_group": int(sizes.max()),
        "duplicates": len(job.ids) - len(sizes),
    }
