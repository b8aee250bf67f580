"""`tash eval`: recall, speed and size against exact search."""

import importlib.util
import math
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..base import progress
from ..base.arrays import Array
from ..base.parallel import thread_count
from ..batch.locations import Location
from ..batch.outputs import check_output
from ..batch.reader import find_files
from ..index import TASHIndex, access
from ..operations.exact import exact_neighbours
from ..operations.tuning import trial_for
from ..search.parameters import SearchParameters
from .reporting import Facts
from .shared import asked_settings, counts_of, given_queries, given_vectors

_EXACT_VALUES = 1 << 24  # exact search is timed on this much, and is linear beyond
_TIMING_SECONDS = 0.1
_TARGETS = (0.7, 0.8, 0.9, 0.95, 0.99)
_SWEEP = (0.125, 0.25, 0.5, 1, 2, 4)


def least_seconds(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """The best of two or more runs, so that the first may load what it needs."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < 7 and sum(times[1:]) < _TIMING_SECONDS):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def eval_(options: Namespace) -> Facts:
    source, plot = Location.of(options.index), options.plot and Location.of(options.plot)
    if plot:
        _check_plot(plot, [source, *find_files((options.queries or []) + (options.vectors or []))])
    index = source.read_index()
    if index.ntotal < 2:
        raise ValueError(f"{source} has {index.ntotal} items, too few to evaluate")
    k, given = min(options.k, index.ntotal - 1), given_queries(index.d, options)
    vectors = given_vectors(index, options)
    with access.reading(index) as collection:
        trial = trial_for(collection, [k], given, vectors, "eval")
    queries = trial.queries[~trial.is_blend]
    own = access.settings(index)
    current = own.overridden(asked_settings(options))

    def measure(settings: SearchParameters) -> Facts:
        seconds = least_seconds(partial(index.search, queries, k, params=settings))
        used = {name: value for name, value in vars(settings).items() if value is not None}
        recall = float(trial.measure(settings, k).mean())
        return {**used, "recall": recall, "queries_per_second": len(queries) / seconds}

    if index.nlist and current.nprobe is None:
        current = replace(current, target_recall=current.target_recall or index.target_recall)
        sweep = [
            replace(current, target_recall=target)
            for target in sorted({*_TARGETS, current.target_recall or 0})
        ]
    else:
        current = SearchParameters(**counts_of(index)).overridden(asked_settings(options))
        sweep = _around(current, index)
    curve = [measure(sweep[number]) for number in progress.rounds("Measuring", len(sweep))]
    ours, (exact_speed, notes) = curve[sweep.index(current)], _exact_speed(index, queries, k)
    if given is None:
        notes.append(
            "the queries are items, which are hidden from the search; --queries gives an independent test"
        )
    if vectors is None and index.is_trained and index.rerank != "float32":
        notes.append(
            f"the true neighbours come from the {index.rerank} rerank store; --vectors makes them exact"
        )
    facts = {
        "index": str(source),
        "ntotal": index.ntotal,
        "queries": len(queries),
        "k": k,
        "threads": thread_count(),
        **(counts_of(index) if current == own else {}),
        **ours,
        "exact_queries_per_second": exact_speed,
        "speedup": ours["queries_per_second"] / exact_speed,
        "file_bytes": source.size,
        "exact_bytes": 4 * index.d * index.ntotal,
        "plot": options.plot,
        "curve": curve,
        "notes": notes,
    }
    if plot:
        _draw(plot, facts)
    return facts


def _around(current: SearchParameters, index: TASHIndex) -> list[SearchParameters]:
    """Cheaper and dearer settings, with the current ones among them."""

    def scaled(factor: float) -> SearchParameters:
        nprobe, k_factor = current.nprobe, current.k_factor
        return replace(
            current,
            nprobe=nprobe and max(min(round(nprobe * factor), index.nlist), 1),
            k_factor=k_factor and max(round(k_factor * math.sqrt(factor), 1), 1.0),
        )

    return list(dict.fromkeys(current if factor == 1 else scaled(factor) for factor in _SWEEP))


def _exact_speed(index: TASHIndex, queries: Array, k: int) -> tuple[float, list[str]]:
    with access.reading(index) as collection:
        rows = collection.ids.live_rows()[: _EXACT_VALUES // index.d]
        base, mapped = collection.space.apply(collection.reconstruct(rows)), collection.space.apply(queries)
    seconds = least_seconds(partial(exact_neighbours, mapped, [base], k, index.metric))
    notes = [f"exact search was timed on {len(rows):,} items and scaled to all"] * (len(rows) < index.ntotal)
    return len(queries) / seconds * len(rows) / index.ntotal, notes


def _check_plot(plot: Location, inputs: list[Location]) -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise ImportError("--plot needs the extra: pip install 'tash-index[plot]'")
    check_output(plot, inputs, holds_index=False)
    if plot.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"cannot write {plot}: a plot's name must end in .png, .svg or .pdf")


def _draw(plot: Location, facts: Facts) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    recalls, speeds = ([point[name] for point in facts["curve"]] for name in ("recall", "queries_per_second"))
    axes.plot(recalls, speeds, "o-", label=f"this index, {facts['file_bytes'] / 1e6:,.1f} MB")
    axes.plot(facts["recall"], facts["queries_per_second"], "*", markersize=16, label="its current settings")
    exact = f"exact search, {facts['exact_bytes'] / 1e6:,.1f} MB"
    axes.plot(1, facts["exact_queries_per_second"], "s", color="black", label=exact)
    axes.set(xlabel=f"Recall {facts['k']}@{facts['k']}", ylabel="Queries per second", yscale="log")
    axes.set_title(f"{facts['index']}: {facts['ntotal']:,} items", parse_math=False)
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    with plot.replacing() as file:
        figure.savefig(file, format=plot.suffix[1:], dpi=110)
