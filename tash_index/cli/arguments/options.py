"""The options that several commands share, and how a command is declared."""

import argparse
import re
from typing import Any

_INPUTS = (
    "files, folders, globs or URIs of vectors: Parquet, Arrow, .npy, .npz, .fvecs, .bvecs, .ivecs, .fbin, "
    "HDF5, safetensors, CSV, TSV, word vectors (.txt, .vec) or JSON Lines; text may be compressed"
)


def size(text: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500MB or 2GiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def recall(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0 and at most 1")
    return float(text)


SHARED: dict[str, dict[str, Any]] = {
    "index": {"metavar": "INDEX", "help": "an index file"},
    "inputs": {"nargs": "+", "metavar": "INPUT", "help": _INPUTS},
    "--column": {
        "metavar": "NAME",
        "help": "the column or matrix that holds the vectors, if that is unclear: a name, a path such as "
        "data.embedding, or a range of columns such as 2-129",
    },
    "--id-column": {
        "metavar": "NAME",
        "help": "a column of integer, string or UUID ids; in CSV also its number, -1 being the last",
    },
    "--metric": {
        "type": str.lower,
        "choices": ("l2", "ip", "cosine"),
        "default": "l2",
        "help": "default: l2",
    },
    "--target-recall": {
        "type": recall,
        "default": 0.95,
        "metavar": "R",
        "help": "the share of the true k nearest to find (default: 0.95)",
    },
    "-k": {"type": count, "default": 10, "help": "neighbours per query (default: 10)"},
    "--queries": {
        "nargs": "+",
        "metavar": "FILE",
        "help": "typical queries (default: a sample of the items)",
    },
    "--vectors": {
        "nargs": "+",
        "metavar": "INPUT",
        "help": "the index's vectors, in the order they were added; needed if it has no rerank store",
    },
    "--recall": {
        "type": recall,
        "dest": "search_recall",
        "metavar": "R",
        "help": "the share of the true k nearest to find (default: the index's target)",
    },
    "--nprobe": {"type": count, "metavar": "N", "help": "inverted lists to scan (default: the index's)"},
    "--nflip": {"type": int, "metavar": "N", "help": "multihash bits to flip (default: the index's)"},
    "--k-factor": {"type": float, "metavar": "F", "help": "rerank k * F candidates (default: the index's)"},
}
EFFORT = "--recall --nprobe --nflip --k-factor"
IN_PLACE = "where to save (default: update INDEX)"


def add_reporting(parser: argparse.ArgumentParser, default: Any) -> None:
    group = parser.add_argument_group("reporting")
    for names, text in (
        (["--json"], "print the result as JSON"),
        (["-q", "--quiet"], "draw no progress bars"),
        (["--traceback"], "show where an error arose"),
    ):
        group.add_argument(*names, action="store_true", default=default, help=text)


def command(commands: Any, handler: str, summary: str, shared: str = "", output: str | None = None) -> Any:
    """Add a command that runs `handler`, a function in `cli/`, and takes these `SHARED` options.

    `output` describes `-o`, which is required unless the description names a default.
    """
    name = handler.split(".")[1].rstrip("_")
    sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    sub.set_defaults(handler=handler)
    if output:
        sub.add_argument("-o", "--output", metavar="FILE", required="default" not in output, help=output)
    for option in shared.split():
        sub.add_argument(option, **SHARED[option])
    add_reporting(sub, argparse.SUPPRESS)
    return sub
