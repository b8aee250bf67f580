"""The command that searches an index."""

from typing import Any

from .options import EFFORT, SHARED, command


def declare(commands: Any) -> None:
    results = "a .csv, .tsv, .parquet or .arrow table of results (default: CSV on standard output)"
    search = command(
        commands, "searching.search", "find each query's nearest items", f"-k --column {EFFORT}", results
    )
    search.add_argument("index", metavar="INDEX", help="an index file, or a build's folder of shards")
    search.add_argument("inputs", **SHARED["inputs"] | {"metavar": "QUERIES"})
    search.add_argument("--id-column", metavar="NAME", help="a column that names the queries")
