"""The commands that ask about pairs and learn from the answers."""

from typing import Any

from .options import IN_PLACE, command, count


def declare(commands: Any) -> None:
    table = "a .csv, .tsv, .parquet or .arrow table to fill in"
    pairs = command(
        commands,
        "labelling.pairs",
        "write pairs of items to label as similar or not",
        "index --vectors --column",
        table,
    )
    pairs.add_argument("-n", "--count", type=count, default=200, metavar="N", help="default: 200")
    pairs.add_argument("--seed", type=int, default=0, help="another seed gives other pairs")
    refine = command(
        commands,
        "labelling.refine",
        "learn what 'near' means from labelled pairs",
        "index --vectors --column",
        IN_PLACE,
    )
    refine.add_argument(
        "tables", nargs="+", metavar="TABLE", help="tables with the columns id_a, id_b and similar"
    )
