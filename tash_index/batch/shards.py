"""A job's folder, and the step that fills it. Each shard is an ordinary index of some of the rows."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.parallel import thread_count
from ..collection.collection import NO_ROWS, Encoded
from ..collection.columns import checked_columns
from ..collection.ids import Entries
from ..index import access
from ..storage import BadFileError
from .identities import without_rows
from .locations import Location
from .reader import InputError, VectorReader

_OURS = re.compile(r"job\.json|(model|shard)-[0-9a-f-]+\.arrow(\.\w+\.tmp)?|\.tash-.*\.tmp")


class Stopwatch:
    """Seconds by activity."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def add(self, activity: str, seconds: float) -> None:
        self.seconds[activity] = self.seconds.get(activity, 0) + seconds

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add(activity, time.perf_counter() - start)


@dataclass(frozen=True)
class ShardFolder:
    """File names carry the attempt's `token`, so a worker left over from another job can spoil nothing."""

    location: Location
    token: str = ""

    @property
    def model(self) -> Location:
        return self.location / f"model-{self.token}.arrow"

    def shard(self, number: int) -> Location:
        return self.location / f"shard-{self.token}-{number:05}.arrow"

    def read_state(self) -> dict[str, Any]:
        """Empty if there is none, or it is damaged."""
        with suppress(FileNotFoundError, ValueError), (self.location / "job.json").open() as file:
            state = json.loads(file.read())
            if isinstance(state, dict) and {"job", "token", "layouts", "bounds", "search"} <= state.keys():
                return state
        return {}

    def write_state(self, state: dict[str, Any]) -> None:
        with (self.location / "job.json").replacing() as file:
            file.write(json.dumps(state).encode())

    def clear(self) -> None:
        """Delete what a job wrote, and the folder too unless it holds something else."""
        filesystem, others = self.location.filesystem, False
        for file in self.location.files():
            if _OURS.fullmatch(file.path.removeprefix(f"{self.location.path}/")):
                filesystem.delete_file(file.path)
            else:
                others = True
        if not others and self.location.is_folder:
            filesystem.delete_dir(self.location.path)


def is_whole(index_file: Location) -> bool:
    try:
        index_file.read_index()
    except (FileNotFoundError, BadFileError):
        return False
    return True


class Shard(NamedTuple):
    number: int
    start: int
    stop: int
    dropped: Array  # the rows from `start` to `stop` that are left out, ascending


def shards_between(bounds: list[int], dropped: Array = NO_ROWS) -> list[Shard]:
    pieces = np.split(dropped, np.searchsorted(dropped, bounds[1:-1]))
    return [Shard(number, *span, pieces[number]) for number, span in enumerate(pairwise(bounds))]


def check_unchanged(reader: VectorReader) -> None:
    for location, stamp in zip(reader.locations, reader.stamps, strict=True):
        if location.stamp() != stamp:
            raise InputError(f"{location} changed while it was being read: run this again")


def shard_bounds(reader: VectorReader, shard_rows: int) -> list[int]:
    """Where shards start, and the end. Cuts fall where reading can start cheaply, if one is near."""
    bounds = [0]
    while bounds[-1] < len(reader):
        entry = reader.entry_before(bounds[-1] + shard_rows)
        near = entry == len(reader) or entry > bounds[-1] + shard_rows // 2
        bounds.append(entry if near else bounds[-1] + shard_rows)
    return bounds


def grouped(reader: VectorReader, shards: list[Shard]) -> list[list[Shard]]:
    """Shards that lie deep in one row group or text file go to one task, which decodes it once."""
    tasks: list[list[Shard]] = []
    for shard in shards:
        wasted = shard.start - reader.entry_before(shard.start)
        if tasks and tasks[-1][-1].stop == shard.start and wasted > (shard.stop - shard.start) // 2:
            tasks[-1].append(shard)
        else:
            tasks.append([shard])
    return tasks


def encode_shards(
    reader: VectorReader,
    folder: ShardFolder,
    shards: list[Shard],
    on_rows: Callable[[int], object] | None = None,
) -> Stopwatch:
    """Encode and save consecutive shards. It may run anywhere, and more than once."""
    watch = Stopwatch()
    with watch("reading"):
        index = folder.model.read_index()
    batches = reader.batches(shards[0].start, shards[-1].stop, [shard.start for shard in shards])
    for shard in shards:
        index.reset()
        start = shard.start
        waiting: list[Array] = []
        encoded: list[Encoded] = []
        entries: list[Entries] = []
        with access.writing(index) as collection:
            while start < shard.stop:
                with watch("reading"):
                    whole = next(batches)
                    batch = without_rows(whole, shard.dropped)
                    entries.append(
                        Entries(batch.ids, batch.keys, checked_columns(batch.columns, len(batch.ids)))
                    )
                waiting.append(batch.vectors)
                start += len(whole.ids)
                if start == shard.stop or len(waiting) >= thread_count():  # enough work for every thread
                    with watch("encoding"):
                        encoded.append(
                            collection.encode(np.concatenate(waiting) if waiting[1:] else waiting[0])
                        )
                    waiting.clear()
                if on_rows:
                    on_rows(len(whole.ids))
            with watch(
                "encoding"
            ):  # without the index's upkeep, which could change the model that shards share
                collection.append(Encoded.joined(encoded), *Entries.joined(entries))
        with watch("writing"):
            folder.shard(shard.number).write_index(index)
    return watch
