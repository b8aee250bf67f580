"""The commands that ask about pairs and learn from the answers."""

from typing import Any

from .options import IN_PLACE, SHARED, command, count
from .searching import names

_INDEX_AND_VECTORS = "index --vectors --column --id-column"


def declare(commands: Any) -> None:
    table = "a .csv, .tsv, .parquet or .arrow table to fill in"
    summary = "write pairs of items for a person to mark as similar or not"
    pairs = command(commands, "labelling.pairs", summary, _INDEX_AND_VECTORS, table)
    pairs.add_argument("-n", "--count", type=count, default=200, metavar="N", help="how many (default: 200)")
    pairs.add_argument(
        "--select",
        type=names,
        action="extend",
        metavar="NAME,...",
        help="the index's columns to show for both items, such as a title or a link",
    )
    pairs.add_argument("--seed", type=int, default=0, help="another seed gives other pairs")

    summary = "improve the first results, from labelled pairs or from clicks"
    refine = command(commands, "labelling.refine", summary, _INDEX_AND_VECTORS, IN_PLACE)
    refine.add_argument(
        "tables",
        nargs="+",
        metavar="TABLE",
        help="tables with the columns id_a, id_b and similar; with --queries, the columns query, id and "
        "clicked, or only the first two if every row is a click",
    )
    clicked = "the tables hold clicks, and each 'query' is a row of these vectors, counted from 0"
    refine.add_argument("--queries", **SHARED["--queries"] | {"help": clicked})
