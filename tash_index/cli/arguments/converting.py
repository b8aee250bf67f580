"""The command that converts to and from FAISS's files."""

from typing import Any

from .options import command


def declare(commands: Any) -> None:
    summary = "turn a FAISS file into an index, or an index into a FAISS file"
    convert = command(commands, "converting.convert", summary, "--column --id-column", "the file to write")
    convert.add_argument("source", metavar="FILE", help="a FAISS file or an index; its content tells which")
    convert.add_argument(
        "--vectors",
        nargs="+",
        metavar="INPUT",
        help="the vectors that the FAISS file was built from, to rebuild from them and not from its codes",
    )
