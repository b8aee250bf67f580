"""The commands that search an index for all of its own items."""

from typing import Any

from .options import EFFORT, command

SCHEDULER = {"metavar": "ADDRESS", "help": "search on this Dask cluster (default: on this machine)"}


def declare(commands: Any) -> None:
    graph = command(
        commands,
        "graphs.graph",
        "find the nearest other items of every item",
        f"index -k {EFFORT}",
        "a .parquet, .arrow, .csv or .tsv table: id, rank, neighbour, distance",
    )
    graph.add_argument("--scheduler", **SCHEDULER)

    dedup = command(
        commands,
        "graphs.dedup",
        "list the groups of items that are near-duplicates; the index is not changed",
        "index",
        "a .parquet, .arrow, .csv or .tsv table: id, and group, the id of its group's first item",
    )
    dedup.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the greatest squared distance, or the least similarity, of two near-duplicates "
        "(default: a fifth of the distance from a typical item to its 50th neighbour)",
    )
    dedup.add_argument("--scheduler", **SCHEDULER)
