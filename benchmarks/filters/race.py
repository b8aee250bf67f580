"""Choosing each side's setting in each cell, timing them, and the report."""

import argparse
import gc
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tash_index import SearchParameters, TASHIndex, build, read_index, write_index
from tash_index.base.arrays import Array

from ..datasets import Dataset, add_data_option, all_scores, data_folder, load
from ..search.cache import Cache
from ..timing import geometric_mean, hardware, markdown_table, recall, threads
from .cells import Cell, Filter, all_cells, columns_for, mask_of, topical_ranks
from .peers import K, Search, Setting, Way, all_ways

_RECALL = 0.9
_TARGETS = (0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.98, 0.995)
_JUDGED = 200  # queries that settings are chosen on; ours are timed on others, whose filters are new to it
_SECONDS = 0.1  # for each timing
_HOPELESS = 1.5  # times the best peer's seconds, beyond which a ladder is not climbed further
_BATCH_GAIN = 15  # more than exact search gains from searching a tenant's queries together


class Race:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.data = cache.data
        self.columns = columns_for(cache.array("filters/topical", lambda: topical_ranks(self.data.train)))
        self.ways = {way.name: way for way in all_ways(cache)}
        self._truth = cache.note("filters truth", self._true_neighbours)

    def filters(self, cell: Cell) -> list[Filter]:
        return cell.filters(len(self.data.train), len(self.data.test))

    def _true_neighbours(self) -> dict[str, list[list[int]]]:
        """In float64, for the judged queries of every cell."""
        scores = np.vstack([*all_scores(self.data.train, self.data.test[:_JUDGED], self.data.metric)])
        truth = defaultdict(list)
        for cell in all_cells():
            for own, filter in zip(scores, self.filters(cell), strict=False):
                allowed = np.flatnonzero(mask_of(filter, self.columns))
                best = allowed[np.argpartition(own[allowed], K - 1)[:K]]
                truth[cell.name].append(best[np.argsort(own[best])].tolist())
        return truth

    def recall(self, cell: Cell, found: Array, masks: list[Array]) -> float:
        """Of the first queries. A row that its filter excludes is a miss."""
        allowed = np.array([mask[ids] for mask, ids in zip(masks, found, strict=False)])
        judged = replace(self.data, neighbors=np.array(self._truth[cell.name]))
        return recall(judged, np.where(allowed, found, -1))

    def masks(self, cell: Cell) -> list[Array]:
        return [mask_of(filter, self.columns) for filter in self.filters(cell)[:_JUDGED]]

    def _searches(self, cell: Cell, way: Way, setting: Setting, filters: list[Filter]) -> list[Search]:
        distinct = {str(filter): filter for filter in filters}
        recurs = cell.kind == "equality"
        made = {
            key: way.prepared(mask_of(filter, self.columns), recurs, setting)
            for key, filter in distinct.items()
        }
        return [made[str(filter)] for filter in filters]

    def peer_settings(self, cell: Cell) -> dict[str, tuple[Setting, float]]:
        """For each way that reaches the recall in time to matter, its best setting and seconds per query."""
        masks = self.masks(cell)
        chosen: dict[str, tuple[Setting, float]] = {}
        chosen["exact"] = [], self._time_singly(cell, self.ways["exact"], [], 10)
        for way in list(self.ways.values())[1:]:
            for ladder in way.ladders():
                for setting in ladder:
                    searches = [way.prepared(mask, False, setting) for mask in masks]
                    start = time.thread_time()
                    found = np.vstack(
                        [search(query[None]) for search, query in zip(searches, self.data.test, strict=False)]
                    )
                    seconds = (time.thread_time() - start) / len(found)
                    reached = self.recall(cell, found, masks) >= _RECALL
                    if reached and seconds < chosen.get(way.name, ([], math.inf))[1]:
                        chosen[way.name] = setting, seconds
                    if reached or seconds > _HOPELESS * min(best for _, best in chosen.values()):
                        break
        return chosen

    def _time_singly(self, cell: Cell, way: Way, setting: Setting, count: int) -> float:
        searches = self._searches(cell, way, setting, self.filters(cell)[:count])
        calls = [
            partial(search, query[None]) for search, query in zip(searches, self.data.test, strict=False)
        ]
        calls[0]()
        return min(_seconds_each(calls), _seconds_each(calls))

    def _time_grouped(self, cell: Cell, way: Way, setting: Setting) -> float:
        """With one call for all the queries of each tenant."""
        filters = self.filters(cell)
        groups = defaultdict(list)
        for query, filter in enumerate(filters):
            groups[str(filter)].append(query)
        some = list(groups.values())[: max(_JUDGED * len(groups) // len(filters), 1)]
        searches = self._searches(cell, way, setting, [filters[queries[0]] for queries in some])
        calls = [
            partial(search, self.data.test[queries]) for search, queries in zip(searches, some, strict=True)
        ]
        start = time.thread_time()
        done = sum(len(call()) for call in calls)
        return (time.thread_time() - start) / done

    def best_peers(self, cell: Cell) -> list[tuple[float, str]]:
        """Seconds per query and the winner's name, for single queries and then for a batch."""
        chosen = self.cache.note(f"filters {cell.name}", partial(self.peer_settings, cell))
        least = min(seconds for _, seconds in chosen.values())
        singly, grouped = [], []
        for name, (setting, seconds) in chosen.items():
            label = " ".join(map(str, [name, *setting]))
            if seconds < _HOPELESS * least:
                singly.append((self._time_singly(cell, self.ways[name], setting, _JUDGED), label))
            if cell.kind == "equality" and seconds < (_BATCH_GAIN if name == "exact" else 3) * least:
                grouped.append((self._time_grouped(cell, self.ways[name], setting), label))
        return [min(singly), min(singly + grouped)]

    def our_setting(self, cell: Cell, index: TASHIndex) -> tuple[SearchParameters, float]:
        """The lowest target that reaches the recall, or else the highest; and the recall."""
        masks = self.masks(cell)
        for target in _TARGETS:
            params = SearchParameters(target_recall=target)
            found = index.search(
                self.data.test[:_JUDGED], K, params=params, filters=self.filters(cell)[:_JUDGED]
            )[1]
            if (reached := self.recall(cell, found, masks)) >= _RECALL:
                break
        return params, reached

    def our_seconds(self, cell: Cell, index: TASHIndex, params: SearchParameters) -> list[float]:
        """Per query, singly and in a batch. Tenants have been seen before; other filters are new."""
        queries = self.data.test[_JUDGED:]
        filters = self.filters(cell)[_JUDGED:]
        half = len(queries) // 2
        calls = [
            partial(index.search, query[None], K, params=params, filter=filter)
            for query, filter in zip(queries, filters, strict=True)
        ]
        if cell.kind != "equality":
            singly = _seconds_each(calls[:half])
            batch = slice(half, half + math.ceil(_SECONDS / singly))
        else:
            batch = slice(None)
            for _ in range(2):
                index.search(queries, K, params=params, filters=filters)
            singly = _seconds_each(calls)
        search = partial(index.search, queries[batch], K, params=params, filters=filters[batch])
        return [singly, _seconds_each([search]) / len(queries[batch])]


def _seconds_each(calls: Sequence[Callable[[], Any]]) -> float:
    """This thread's mean time for the first of the calls, as many as fit in `_SECONDS`."""
    start = time.thread_time()
    deadline = time.perf_counter() + _SECONDS
    done = 0
    for call in calls:
        call()
        done += 1
        if time.perf_counter() > deadline:
            break
    return (time.thread_time() - start) / done


def _our_index(race: Race, rebuild: bool) -> TASHIndex:
    data = race.data
    if rebuild:
        (race.cache.folder / "filters" / "ours.arrow").unlink(missing_ok=True)

    def save(path: Path) -> None:
        write_index(build(data.train, data.metric, columns=race.columns), path)

    return read_index(race.cache.file("filters/ours.arrow", save))


def _first_rows(data: Dataset, rows: int) -> Dataset:
    """Without true neighbours, which depend on the filter."""
    return Dataset(data.name, data.metric, data.train[:rows].copy(), data.test, np.empty((0, K), np.int64))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Filtered search against FAISS's three ways.")
    parser.add_argument("--set", default="phrases")
    parser.add_argument(
        "--rows", type=int, default=400_000, help="at least 400,000, so that every filter keeps k"
    )
    parser.add_argument("--queries", type=int, default=2200)
    parser.add_argument("--cells", nargs="+", default=[""], help="only those whose names hold one of these")
    parser.add_argument("--prepare", action="store_true", help="only fill the cache for FAISS")
    parser.add_argument("--reuse", action="store_true", help="keep our index from the last run")
    add_data_option(parser)
    options = parser.parse_args(arguments)
    data = _first_rows(load(options.set, options.data, options.queries), options.rows)
    cells = [cell for cell in all_cells() if any(part in cell.name for part in options.cells)]
    race = Race(Cache(data_folder(options.data) / "cache", data))
    if options.prepare:
        with threads(1):
            for cell in cells:
                print(
                    cell.name,
                    race.cache.note(f"filters {cell.name}", partial(race.peer_settings, cell)),
                    flush=True,
                )
        return
    index = _our_index(race, not options.reuse)

    rows, ratios = [], []
    with threads(1):
        for cell in cells:
            params, reached = race.our_setting(cell, index)
            gc.freeze()  # or one collection of the set-up's objects could outlast the timing that it lands in
            row = [cell.order, cell.kind, f"{100 * cell.share:g}%", f"{reached:.3f}"]
            for ours, (theirs, label) in zip(
                race.our_seconds(cell, index, params), race.best_peers(cell), strict=True
            ):
                row += [f"{1e6 * ours:.1f}", f"{1e6 * theirs:.1f} ({label})", f"{theirs / ours:.1f}"]
                ratios.append(theirs / ours)
            rows.append(row)
            print(*row, file=sys.stderr)
    timings = ["Ours, µs", "FAISS, µs", "Ratio"]
    header = ["Rows", "Filter", "Share", "Our recall", *timings, *(f"Batch: {name}" for name in timings)]
    summary = f"Ratios: least {min(ratios):.1f}, geometric mean {geometric_mean(ratios):.1f}"
    print(
        f"{data.name}, {len(data.train):,} rows",
        hardware(),
        markdown_table(header, rows),
        summary,
        sep="\n\n",
    )
