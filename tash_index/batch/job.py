"""The out-of-core build: sample, train, encode shard by shard, merge, tune, save."""

import json
import secrets
import time
import warnings
from concurrent.futures import Executor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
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
from .identities import dropped_rows, without_rows
from .locations import Location, Place
from .merging import merging_into
from .outputs import check_no_labels, check_output, turn_to_write
from .planning import BuildSettings
from .reader import SHARDS_ENDING, Inputs, VectorReader
from .scratch import spilled
from .sharded import tuning_of
from .shards import ShardFolder, Stopwatch, check_unchanged, is_whole, shard_bounds, shards_between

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
    discard_labels: bool = False,
    filesystem: Any = None,
    verbose: bool = False,
) -> BuildReport:
    """Build a tuned index of vector files, holding only its codes and a bounded buffer in memory.

    Shards go to the folder `output` + ".shards", from which a killed build resumes. The index does not
    depend on `executor`, `shard_rows` or interruptions. Without `merge`, only the shards are written,
    untuned. Pass `queries` if they will not look like the inputs. An index that holds labelled pairs is
    replaced only with `discard_labels`.
    """
    with progress.shown(verbose):
        watch = Stopwatch()
        with watch("reading"):
            reader = (
                inputs if isinstance(inputs, VectorReader) else VectorReader(inputs, filesystem=filesystem)
            )
        queries = None if queries is None else checks.vectors(queries, reader.d, "queries")
        output = Location.of(output, filesystem)
        check_output(output, reader.locations, holds_index=True)
        if merge and not discard_labels:
            check_no_labels(output)
        job = _Job(reader, output, settings or BuildSettings(), shard_rows, watch)
        report = job.run(executor, queries, merge, discard_labels)
        if merge and not keep_shards:
            with watch("writing"):
                job.folder.clear()
        report.seconds = dict(watch.seconds)
    return report


class _Unsuitable(Exception):
    """Abandons the unfinished output, so that another layout can be tried."""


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
        checks.integer(len(reader), "the number of vectors", 1, checks.MAX_ROWS)
        self.reader = reader
        self.output = output
        self.settings = settings
        self.watch = watch
        self.folder = ShardFolder(output.extended(SHARDS_ENDING))
        self._shard_rows = checks.integer(
            _SHARD_VALUES // reader.d if shard_rows is None else shard_rows, "shard_rows"
        )
        self._usual = settings.layout(reader.d, rerank=settings.rerank or "sq8")
        self._notes = list(reader.notes)
        with watch("reading"):
            self._dropped = dropped_rows(reader, settings.duplicates)
        if len(self._dropped):
            self._notes.append(
                f"left out {len(self._dropped):,} rows: the {settings.duplicates} of each id stays"
            )
        self._sample: Array | None = None
        self._id_bytes = self._excess_per_bit = 0
        described = [FORMAT_VERSION, reader.stamps, reader.columns, asdict(settings), shard_rows]
        self._fingerprint = xxhash.xxh3_128_hexdigest(json.dumps(described, default=str).encode())
        self._affordable([settings.layout(reader.d, nbits=settings.nbits or 8 * (settings.nhash or 1))])

    def run(
        self, executor: Executor | None, queries: Array | None, merge: bool, discard_labels: bool
    ) -> BuildReport:
        layouts = self._resume() or self._start(
            planning.candidate_layouts(self.settings, self.reader.d, self._training_sample())
        )
        while True:
            self._sample = None
            shards, resumed = self._encode(executor)
            if not merge:
                size = sum(shard.size for shard in shards)
                nlist = self.folder.model.read_index().nlist
                return self._report(self.folder.location, layouts[0], nlist, size, resumed, None)
            with suppress(_Unsuitable), turn_to_write(self.output):
                if not discard_labels:  # again, because some may have come during the build
                    check_no_labels(self.output)
                nlist, tuning = self._merge_and_tune(shards, layouts, queries)
                break
            layouts = self._start(layouts[1:])
        self._finish(tuning)
        return self._report(self.output, layouts[0], nlist, self.output.size, resumed, tuning)

    def _merge_and_tune(
        self, shards: list[Location], layouts: list[Layout], queries: Array | None
    ) -> tuple[int, TuneReport]:
        """Saves the index and gives its `nlist`, unless it is too large or a later layout may do better."""
        layout, *others = layouts
        with ExitStack() as saving:
            with self.watch("writing"):
                index = saving.enter_context(merging_into(self.output, shards))
            if not self._fits(layout, index):
                raise _Unsuitable
            tuning = self._tune(index, queries)
            if not tuning and any(planning.is_finer(o, layout) and self._may_fit(o) for o in others):
                raise _Unsuitable
            nlist = index.nlist
            self._state |= tuning_of(index)
            with self.watch("writing"):
                saving.close()
        return nlist, tuning

    def _report(
        self, output: Location, layout: Layout, nlist: int, size: int, resumed: int, tuning: TuneReport | None
    ) -> BuildReport:
        shards = len(self._state["bounds"]) - 1
        rows = len(self.reader) - len(self._dropped)
        return BuildReport(str(output), rows, layout, nlist, size, shards, resumed, tuning, {}, self._notes)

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
        arguments = layouts[0]._asdict()
        if layouts[0].manages_lists and self.settings.memory is None:
            arguments["nbits"] = self.settings.nbits  # None lets training fit it to the rows
        with self.watch("training"):
            model = TASHIndex(**arguments)
            model.train(sample, expected_rows=len(self.reader))
        layouts = [layouts[0]._replace(nbits=model.nbits), *layouts[1:]]
        if self.settings.rerank is None and self.settings.memory is None:
            with access.writing(model) as collection:  # so that rows added later can get a finer store
                collection.layout = collection.layout._replace(rerank="auto")
        if self.reader.columns.id is not None:  # so that later commands need not be told again
            with access.writing(model) as collection:
                collection.notes = {
                    "id_column": self.reader.columns.id,
                    "duplicates": self.settings.duplicates,
                }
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
        shards = shards_between(self._state["bounds"], self._dropped)
        with self.watch("reading"):
            waiting = [shard for shard in shards if not is_whole(self.folder.shard(shard.number))]
        began, spent = time.perf_counter(), run_shards(self.reader, self.folder, waiting, executor).seconds
        elapsed = time.perf_counter() - began
        for activity, seconds in spent.items():  # tasks overlap, so their shares divide the wall time
            self.watch.add(activity, elapsed * seconds / sum(spent.values()))
        check_unchanged(self.reader)
        return [self.folder.shard(shard.number) for shard in shards], len(shards) - len(waiting)

    def _tune(self, index: TASHIndex, queries: Array | None) -> TuneReport:
        """A large input is not read again if the rerank store can stand in for it."""
        vectors = None
        with self.watch("reading"):
            if planning.sample_size(self._usual, index.ntotal) == index.ntotal:
                vectors = self.reader.take(np.delete(np.arange(len(self.reader)), self._dropped))
            elif not index.rerank:
                batches = self.reader.with_progress("Reading")
                vectors = spilled((without_rows(b, self._dropped).vectors for b in batches), self.output)
        with self.watch("tuning"):
            target, k = self.settings.target_recall, self.settings.k
            return index.tune(target, k, queries=queries, vectors=vectors, warn=False)

    def _finish(self, tuning: TuneReport) -> None:
        with self.watch("writing"):
            self.folder.write_state(self._state)
        if not tuning:
            cure = "a larger memory budget" if self.settings.memory else "a finer rerank store or more bits"
            message = (
                f"the best recall is {tuning.recall:.3f}, short of {tuning.target_recall}: it needs {cure}"
            )
            warnings.warn(message, stacklevel=4)
