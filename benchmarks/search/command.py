"""Compare TASHIndex with FAISS, LoRANN, rabitqlib and ScaNN, and write a Markdown report and a plot.

The first run on a data set screens the peers, which takes minutes; later runs re-time only the finalists.
Results add to those already in the output folder, so sets and measures can be run in pieces.
"""

import argparse
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import datasets, timing
from . import report
from .build_time import build_times
from .cache import Cache
from .codes import CodeContest
from .screen import Screening
from .speed import MEASURES, Race

_GROUPS = {"speed": [*MEASURES, "curves"], "size": ["codes", "bytes"]}
_ALL = [*_GROUPS["speed"], *_GROUPS["size"], "build"]
_LEAST_ROWS = 1000  # 8-bit codebooks and k = 100 need a few hundred
_CODES_QUERIES = 500

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if min(options.queries, options.rounds) < 1 or options.codes_rows < _LEAST_ROWS:
        parser.error(f"--queries and --rounds must be at least 1, and --codes-rows at least {_LEAST_ROWS}")
    measures = {measure for name in options.measures for measure in _GROUPS.get(name, [name])}
    if options.peers_only:
        measures.discard("build")  # the peers' sizes follow ours
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    try:
        paths = [datasets.locate(source, options.data) for source in options.sets]
    except FileNotFoundError as error:
        parser.error(str(error))
    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / "search.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for path in paths:
        data = _load(parser, path, options.queries)
        about = {"rows": len(data.train), "d": data.d, "metric": data.metric, "queries": len(data.test)}
        about["hardware"] = timing.hardware()
        if results.get(data.name, {}).get("about") != about:
            results[data.name] = {"about": about}
        for measure, result in _run(data, measures, options):
            log.info("%s: %s done", data.name, measure)
            results[data.name][measure] = result
            saved.write_text(json.dumps(results, indent=1))
    text = report.markdown(results)
    (options.out / "search.md").write_text(text, "utf-8")
    print(text)
    if any("curves" in found for found in results.values()):
        report.plot(results, options.out / "search.png")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = ", ".join(datasets.SETS)
    add("sets", nargs="*", default=datasets.SETS, metavar="SET|FILE", help=f"{names}, or an HDF5 file")
    add("--measures", nargs="+", choices=[*_GROUPS, *_ALL], default=_ALL, help="speed and size are groups")
    datasets.add_data_option(parser)
    add("--cache", type=Path, help="folder for screened peers (default: cache, in the data folder)")
    add("--out", type=Path, default=Path("build/benchmarks"), help="folder for results (%(default)s)")
    add("--queries", type=int, default=1000, help="queries in a batch (%(default)s)")
    add("--rounds", type=int, default=5, help="timings of which the best counts (%(default)s)")
    add("--codes-rows", type=int, default=25_600, help="rows for the size measures (%(default)s)")
    add("--peers-only", action="store_true", help="leave TASHIndex out, for instance to fill the cache")
    return parser


def _load(parser: argparse.ArgumentParser, path: Path, queries: int) -> datasets.Dataset:
    try:
        data = datasets.load(path, queries=queries)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use {path}: {error}")
    if len(data.train) < _LEAST_ROWS:
        parser.error(f"{path} has {len(data.train)} rows, and the benchmark needs {_LEAST_ROWS}")
    return data


def _run(
    data: datasets.Dataset, measures: set[str], options: argparse.Namespace
) -> Iterator[tuple[str, Any]]:
    root, with_ours = options.cache or datasets.data_folder(options.data) / "cache", not options.peers_only
    if measures.intersection(_GROUPS["speed"]):
        screening = Screening(Cache(root, data))
        screening.drop_losers()
        yield "peers", screening.tried | {name: f"skipped ({why})" for name, why in screening.skipped.items()}
        race = Race(screening, options.rounds, with_ours)
        yield from ((name, race.run(measure)) for name, measure in MEASURES.items() if name in measures)
        if "curves" in measures:
            yield "curves", race.curves()
    if measures.intersection(_GROUPS["size"]):
        part = data.subset(options.codes_rows, _CODES_QUERIES)
        contest = CodeContest(Cache(root, part), with_ours)
        if "codes" in measures:
            yield "codes", {"rows": len(part.train), "sizes": contest.equal_bytes()}
        if "bytes" in measures:
            yield "bytes", contest.bytes_for_target()
    if "build" in measures:
        yield "build", build_times(data)
