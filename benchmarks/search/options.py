"""The options that `search` and `peers` share."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

from .. import datasets

LEAST_ROWS = 1000  # 8-bit codebooks and k = 100 need a few hundred


def add_set_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    names = ", ".join(datasets.SETS)
    add("sets", nargs="*", default=datasets.SETS, metavar="SET|FILE", help=f"{names}, or an HDF5 file")
    datasets.add_data_option(parser)
    add("--cache", type=Path, help="folder for built indexes and their settings (default: DATA/cache)")
    add("--queries", type=int, default=1000, help="queries to time (%(default)s)")


def cache_folder(options: argparse.Namespace) -> Path:
    return Path(options.cache or datasets.data_folder(options.data) / "cache")


def chosen_sets(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Iterator[datasets.Dataset]:
    """Each set in turn, with progress logged. A name that is unknown is refused before any set is loaded."""
    if options.queries < 1:
        parser.error("--queries must be at least 1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    try:
        paths = [datasets.locate(source, options.data) for source in options.sets]
    except FileNotFoundError as error:
        parser.error(str(error))
    for path in paths:
        try:
            data = datasets.load(path, queries=options.queries)
        except (OSError, ValueError) as error:
            parser.error(f"cannot use {path}: {error}")
        if len(data.train) < LEAST_ROWS:
            parser.error(f"{path} has {len(data.train)} rows, and the benchmark needs {LEAST_ROWS}")
        yield data
