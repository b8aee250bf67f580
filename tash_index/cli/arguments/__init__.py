"""The commands and their options. Nothing here imports numba or FAISS, so `--help` is quick."""

import argparse
from importlib import metadata
from typing import Any, NoReturn

from . import changing, converting, graphs, inspecting, labelling, searching
from .options import add_reporting

_EXAMPLES = """examples:
  tash demo
  tash build embeddings/ -o index.arrow --id-column doc_id
  tash search index.arrow queries.npy -k 10 -o results.csv

'tash COMMAND --help' lists a command's options."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tash: error: {message} (see '{self.prog} --help')\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any) -> None:
        try:
            print("tash", metadata.version("tash-index"))
        except metadata.PackageNotFoundError:
            print("tash (from a source tree)")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="tash",
        description="Build, search and maintain nearest-neighbour indexes of vector files.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    add_reporting(top, False)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in (changing, searching, graphs, inspecting, converting, labelling):
        group.declare(commands)
    return top
