"""Race TASHIndex against graph indexes and inverted lists, and write a Markdown report and a plot.

If a set's peers have not been screened (see `peers`), that is done first, and takes minutes to hours.
Results add to those already in the output folder, so sets and measures can be run in pieces.
"""

import argparse
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .. import datasets, timing
from . import checkouts, report
from .build_time import build_times
from .cache import Cache
from .codes import CodeContest
from .options import LEAST_ROWS, add_set_options, cache_folder, chosen_sets
from .plot import plot
from .screen import MAIN_GOAL, Screening
from .speed import BASELINE, MEASURES, OURS, Race, costs

_GROUPS = {"speed": [*MEASURES, "costs"], "size": ["codes", "bytes"]}
_CODES_QUERIES = 500

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.rounds < 1 or options.codes_rows < LEAST_ROWS:
        parser.error(f"--rounds must be at least 1, and --codes-rows at least {LEAST_ROWS}")
    if options.baseline and not (options.baseline / "tash_index/__init__.py").is_file():
        parser.error(f"{options.baseline} is not a checkout of this project: it has no tash_index package")
    measures = {measure for name in options.measures for measure in _GROUPS.get(name, [name])}
    if options.peers_only:
        measures -= {"build", "costs"}
    saved = options.out / "search.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for data in chosen_sets(parser, options):
        name = datasets.short_name(data.name)
        about = _about(data)
        if results.get(name, {}).get("about") != about:  # figures of another source or machine don't mix
            results[name] = {"about": about}
        for measure, result in _run(data, measures, options):
            log.info("%s: %s done", name, measure)
            results[name][measure] = result
            options.out.mkdir(parents=True, exist_ok=True)
            saved.write_text(json.dumps(results, indent=1))
    if not options.prepare:
        text = report.markdown(results)
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "search.md").write_text(text, "utf-8")
        plot(results, options.out / "search.png")
        print(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add_set_options(parser)
    add = parser.add_argument
    add(
        "--measures",
        nargs="+",
        choices=[*_GROUPS, *_GROUPS["speed"], *_GROUPS["size"], "build"],
        default=["speed"],
        metavar="NAME",
        help=f"speed (the default) is {', '.join(_GROUPS['speed'])}. For an index with no rerank store there "
        f"are also build, and size, which is {' and '.join(_GROUPS['size'])}",
    )
    add("--baseline", type=Path, metavar="FOLDER", help="another checkout of this project, to race as well")
    add("--out", type=Path, default=Path("build/benchmarks"), help="folder for results (%(default)s)")
    add("--rounds", type=int, default=5, help="timings of which the best counts (%(default)s)")
    add("--codes-rows", type=int, default=25_600, help="rows for the size measures (%(default)s)")
    add("--peers-only", action="store_true", help="leave TASHIndex out")
    add("--prepare", action="store_true", help="only build TASHIndex and find its settings, for a later race")
    return parser


def _about(data: datasets.Dataset) -> dict[str, Any]:
    return {
        "rows": len(data.train),
        "d": data.d,
        "metric": data.metric,
        "queries": len(data.test),
        "hardware": timing.hardware(),
        "source": checkouts.source_digest(checkouts.THIS_CHECKOUT),
    }


def _run(
    data: datasets.Dataset, measures: set[str], options: argparse.Namespace
) -> Iterator[tuple[str, Any]]:
    if measures.intersection(_GROUPS["speed"]):
        yield from _race(Cache(cache_folder(options), data), measures, options)
    if options.prepare:
        return
    if measures.intersection(_GROUPS["size"]):
        part = data.subset(options.codes_rows, _CODES_QUERIES)
        contest = CodeContest(Cache(cache_folder(options), part), not options.peers_only)
        if "codes" in measures:
            yield "codes", {"rows": len(part.train), "sizes": contest.equal_bytes()}
        if "bytes" in measures:
            yield "bytes", contest.bytes_for_target()
    if "build" in measures:
        yield "build", build_times(data)


def _race(cache: Cache, measures: set[str], options: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    chosen = {name: measure for name, measure in MEASURES.items() if name in measures}
    with ExitStack() as stack:
        racing = {} if options.peers_only else {OURS: checkouts.here(cache)}
        if options.baseline:
            racing[BASELINE] = stack.enter_context(checkouts.elsewhere(options.baseline, cache))
        if options.prepare:
            for checkout in racing.values():
                for measure in chosen.values():
                    checkout.best_settings(measure.goal)
            return
        screening = Screening(cache)
        if not screening.trials(MAIN_GOAL):
            screening.run()
        yield "peers", {family.name: len(screening.tried(family)) for family in screening.families}
        race = Race(screening, racing, options.rounds)
        for name, measure in chosen.items():
            yield name, race.run(measure)
        if "costs" in measures:
            yield "costs", costs(screening, racing[OURS])
