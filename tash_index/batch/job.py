"""The out-of-core build: sample, train, encode shard by shard, merge, tune, save."""

import json
import secrets
import time
import warnings
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

import xxhash

from ..base import checks, progress
from ..base.arrays import Array
from ..index import TASHIndex, access
from ..operations.tuning import TuneReport
from ..storage import FORMAT_VERSION
from ..storage.tree import tree_bytes
from ..stores.protocol import Layout
from . import planning
from .executors import run_shards
from .locations import Location, Place
from .merging import merge_indexes
from .outputs import check_output
from .planning import BuildSettings
from .reader import SHARDS_ENDING, InputError, Inputs, VectorReader
from .scratch import mapped_vectors
from .shards import Shard, ShardFolder, Stopwatch, is_whole, shard_bounds

_SHARD_VALUES = 1 << 25


@dataclass
class BuildReport:
    """What a build chose and did. `output` is the index, or the folder of shards if they were not merged."""

    output: str
    rows: int
    layout: Layout
    nlist: int
    nbytes: int  # on disk
    shards: int
    resumed_shards: int
    tuning: TuneReport | None
    seconds: dict[str, float] = field(default_factory=dict)  # of wall time, by activity
    notes: list[str] = field(default_factory=list)


def build_index(
    inputs: Inputs | VectorReader,
    output: Place,
    settings: BuildSettings | None = None,
    *,
    queries: Any = None,
    executor: Executor | None = None,
    shard_rows: int | None = None,
    keep_shards: bool = False,
    merge: bool = True,
    filesystem: Any = None,
    verbose: bool = False,
) -> BuildReport:
    """Build a tuned index of vector files, holding only its codes and a bounded buffer in memory.

    Shards go to the folder `output` + ".shards", from which a killed build resumes. The index does not
    depend on `executor`, `shard_rows` or interruptions. Without `merge`, only the shards are written,
    untuned. Pass `queries` if they will not look like the inputs.
    """
    with progress.shown(verbose):
        watch = Stopwatch()
        with watch("reading"):
            reader = (
                inputs if isinstance(inputs, VectorReader) else VectorReader(inputs, filesystem=filesystem)
            )
        queries = None if queries is None else checks.vectors(queries, reader.d, "queries")
        job = _Job(reader, Location.of(output, filesystem), settings or BuildSettings(), shard_rows, watch)
        report = job.run(executor, queries, merge)
        if merge and not keep_shards:
            with watch("writing"):
                job.folder.clear()
        report.seconds = dict(watch.seconds)
    return report


class _Job:
    """Tries layouts in turn until one fits the budget and reaches the recall; nearly always the first."""

    def __init__(
        self,
        reader: VectorReader,
        output: Location,
        settings: BuildSettings,
        shard_rows: int | None,
        watch: Stopwatch,
    ) -> None:
        check_output(output, reader.locations, holds_index=True)
        checks.integer(len(reader), "the number of vectors", 1, checks.MAX_ROWS)
        self.reader, self.output, self.settings, self.watch = reader, output, settings, watch
        self.folder = ShardFolder(output.extended(SHARDS_ENDING))
        self._shard_rows = checks.integer(
            _SHARD_VALUES // reader.d if shard_rows is None else shard_rows, "shard_rows"
        )
        self._usual, self._notes = settings.layout(reader.d), list(reader.notes)
        self._sample: Array | None = None
        self._id_bytes = self._excess_per_bit = 0
        described = [FORMAT_VERSION, reader.stamps, reader.columns, asdict(settings), shard_rows]
        self._fingerprint = xxhash.xxh3_128_hexdigest(json.dumps(described, default=str).encode())
        self._affordable([settings.layout(reader.d, nbits=settings.nbits or 8 * (settings.nhash or 1))])

    def run(self, executor: Executor | None, queries: Array | None, merge: bool) -> BuildReport:
        layouts = self._resume() or self._start(
            planning.candidate_layouts(self.settings, self.reader.d, self._training_sample())
        )
        while True:
            self._sample = None
            shards, resumed = self._encode(executor)
            layout, *others = layouts
            if not merge:
                size, model = sum(shard.size for shard in shards), self.folder.model.read_index()
                return self._report(self.folder.location, layout, model.nlist, size, resumed, None)
            with self.watch("writing"):
                index = merge_indexes(shards, near=self.output)
            if self._fits(layout, index):
                may_improve = any(planning.is_finer(o, layout) and self._may_fit(o) for o in others)
                tuning = self._tune(index, queries)
                if tuning or not may_improve:
                    break
            del index
            layouts = self._start(others)
        self._finish(index, tuning)
        return self._report(self.output, layout, index.nlist, self.output.size, resumed, tuning)

    def _report(
        self, output: Location, layout: Layout, nlist: int, size: int, resumed: int, tuning: TuneReport | None
    ) -> BuildReport:
        shards = len(self._state["bounds"]) - 1
        return BuildReport(
            str(output), len(self.reader), layout, nlist, size, shards, resumed, tuning, {}, self._notes
        )

    def _resume(self) -> list[Layout]:
        """The layouts that an earlier run of this very job had left to try."""
        state = self.folder.read_state()
        if state and state["job"] != self._fingerprint:
            self._notes.append(
                "the inputs or settings changed since the last run, so its shards were discarded"
            )
        elif state:
            self._state, self.folder = state, ShardFolder(self.folder.location, state["token"])
            if is_whole(self.folder.model):
                return [Layout(*layout) for layout in state["layouts"]]
        return []

    def _training_sample(self) -> Array:
        if self._sample is None:
            with self.watch("reading"):
                self._sample = self.reader.take(planning.training_rows(self._usual, len(self.reader)))
        return self._sample

    def _may_fit(self, layout: Layout) -> bool:
        unforeseen = self._id_bytes + self._excess_per_bit * layout.nbits
        size = planning.estimated_bytes(layout, len(self.reader)) + unforeseen
        return self.settings.memory is None or size <= self.settings.memory

    def _fits(self, layout: Layout, index: TASHIndex) -> bool:
        """Also learns by how much the estimates for other layouts will fall short."""
        size = index.nbytes + planning.FILE_OVERHEAD
        with access.reading(index) as collection:
            self._id_bytes = tree_bytes(collection.ids.tree())
        excess = size - self._id_bytes - planning.estimated_bytes(layout, len(self.reader))
        self._excess_per_bit = max(excess, 0) // layout.nbits
        return self.settings.memory is None or size <= self.settings.memory

    def _affordable(self, layouts: list[Layout]) -> list[Layout]:
        if not (kept := [layout for layout in layouts if self._may_fit(layout)]):
            raise ValueError(
                f"no index of {len(self.reader):,} vectors with these settings fits in "
                f"{self.settings.memory:,} bytes: raise the memory budget"
            )
        return kept

    def _start(self, layouts: list[Layout]) -> list[Layout]:
        """Train the first layout that may fit, and begin a folder for it."""
        layouts, sample = self._affordable(layouts), self._training_sample()
        with self.watch("training"):
            model = TASHIndex(**layouts[0]._asdict())
            model.train(sample, expected_rows=len(self.reader))
        with self.watch("writing"):
            self.folder.clear()
            self.folder = folder = ShardFolder(self.folder.location, secrets.token_hex(4))
            folder.location.filesystem.create_dir(folder.location.path)
            folder.model.write_index(model)
            self._state = {
                "job": self._fingerprint,
                "token": folder.token,
                "layouts": layouts,
                "bounds": shard_bounds(self.reader, self._shard_rows),
                "search": {},
            }
            folder.write_state(self._state)
        return layouts

    def _encode(self, executor: Executor | None) -> tuple[list[Location], int]:
        """Returns the files of all shards, and how many were there already."""
        shards = [Shard(number, *span) for number, span in enumerate(pairwise(self._state["bounds"]))]
        with self.watch("reading"):
            waiting = [shard for shard in shards if not is_whole(self.folder.shard(shard.number))]
        began, spent = time.perf_counter(), run_shards(self.reader, self.folder, waiting, executor).seconds
        elapsed = time.perf_counter() - began
        for activity, seconds in spent.items():  # tasks overlap, so their shares divide the wall time
            self.watch.add(activity, elapsed * seconds / sum(spent.values()))
        for location, stamp in zip(self.reader.locations, self.reader.stamps, strict=True):
            if location.stamp() != stamp:
                raise InputError(f"{location} changed during the build: run it again")
        return [self.folder.shard(shard.number) for shard in shards], len(shards) - len(waiting)

    def _tune(self, index: TASHIndex, queries: Array | None) -> TuneReport:
        """A large input is not read again if the rerank store can stand in for it."""
        vectors = None
        with self.watch("reading"):
            if planning.sample_size(self._usual, index.ntotal) == index.ntotal:
                vectors = self.reader.take()
            elif not index.rerank:
                vectors = mapped_vectors(self.reader, self.output)
        with self.watch("tuning"):
            target, k = self.settings.target_recall, self.settings.k
            return index.tune(target, k, queries=queries, vectors=vectors, warn=False)

    def _finish(self, index: TASHIndex, tuning: TuneReport) -> None:
        chosen = {name: getattr(tuning, name) for name in ("nprobe", "nflip", "k_factor")}
        with self.watch("writing"):
            self.output.write_index(index)
            self.folder.write_state(
                self._state | {"search": {n: v for n, v in chosen.items() if v is not None}}
            )
        if not tuning:
            cure = "a larger memory budget" if self.settings.memory else "a finer rerank store or more bits"
            message = (
                f"the best recall is {tuning.recall:.3f}, short of {tuning.target_recall}: it needs {cure}"
            )
            warnings.warn(message, stacklevel=4)
