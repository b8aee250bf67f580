"""The command that searches an index."""

from typing import Any

from .graphs import SCHEDULER
from .options import EFFORT, SHARED, command

WHERE: dict[str, Any] = {
    "action": "append",
    "metavar": "FILTER",
    "help": """a condition such as tenant=7 or 'price<10', or JSON such as '{"tenant": [7, 8]}'; """
    "if it is repeated, all must hold",
}


def names(text: str) -> list[str]:
    """Names between commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def declare(commands: Any) -> None:
    results = "a .csv, .tsv, .parquet or .arrow table of results (default: CSV on standard output)"
    search = command(
        commands, "searching.search", "find each query's nearest items", f"-k --column {EFFORT}", results
    )
    search.add_argument("index", metavar="INDEX", help="an index file, or a build's folder of shards")
    search.add_argument("inputs", **SHARED["inputs"] | {"metavar": "QUERIES"})
    search.add_argument("--id-column", metavar="NAME", help="a column that names the queries")
    search.add_argument("--where", **WHERE)
    search.add_argument(
        "--select",
        type=names,
        action="extend",
        metavar="NAME,...",
        help="the index's columns to add to the results",
    )
    search.add_argument("--scheduler", **SCHEDULER)
