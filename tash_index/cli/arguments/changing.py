"""The commands that make an index or change its items."""

import argparse
from typing import Any

from .options import IN_PLACE, command, count, size
from .searching import WHERE, names

_KEPT: dict[str, Any] = {"type": names, "action": "extend", "metavar": "NAME,..."}
_KEPT_AGAIN = "the columns to read (default: those of the index; '' for none)"
_DISCARD: dict[str, Any] = {
    "action": "store_true",
    "help": "replace an index even if it holds labelled pairs",
}


def declare(commands: Any) -> None:
    new = "the index to write"
    _add_build_options(
        command(
            commands,
            "changing.build",
            "build a tuned index of vector files; a killed build resumes",
            "inputs --column --id-column --metric --target-recall -k --queries",
            new,
        )
    )
    add = command(
        commands, "changing.add", "add vectors to an index", "index inputs --column --id-column", IN_PLACE
    )
    add.add_argument("--keep-columns", **_KEPT, help=_KEPT_AGAIN)

    summary = "add and replace items by id, encoding only those that changed"
    update = command(commands, "changing.update", summary, "index inputs --column --id-column", IN_PLACE)
    update.add_argument("--sync", action="store_true", help="also remove the items that the inputs lack")
    update.add_argument("--keep-columns", **_KEPT, help=_KEPT_AGAIN)
    update.add_argument(
        "--duplicates",
        choices=("refuse", "first", "last"),
        help="the row that counts where an id is repeated (default: as in the build)",
    )

    remove = command(commands, "changing.remove", "remove items by id or by a filter", "index", IN_PLACE)
    remove.add_argument("ids", nargs="*", metavar="ID", help="the ids of the items")
    remove.add_argument("--ids-from", metavar="FILE", help="a text file with an id on each line, or a table")
    remove.add_argument("--id-column", metavar="NAME", help="the table's column of ids, if it has several")
    remove.add_argument("--where", **WHERE)

    summary = "learn the model again from the items, keeping ids, columns, labels and settings"
    command(commands, "changing.retrain", summary, "index --vectors --column --id-column", IN_PLACE)

    merge = command(commands, "changing.merge", "join indexes that share a model", "", new)
    merge.add_argument("indexes", nargs="+", metavar="INDEX", help="index files, or a folder of shards")
    merge.add_argument(
        "--ids",
        choices=("keep", "shift"),
        help="where indexes share ids: keep them, or shift each index's above the earlier ones'",
    )
    merge.add_argument("--discard-labels", **_DISCARD)


def _add_build_options(build: argparse.ArgumentParser) -> None:
    build.add_argument(
        "--keep-columns", **_KEPT, help="columns to keep beside the vectors, for --where and --select"
    )
    build.add_argument(
        "--duplicates",
        choices=("refuse", "first", "last", "all"),
        default="refuse",
        help="the rows to keep where an id is repeated (default: refuse)",
    )
    build.add_argument("--discard-labels", **_DISCARD)
    option = build.add_argument_group("the index (chosen for you unless given)").add_argument
    option("--memory", type=size, metavar="SIZE", help="the most that the index may take, such as 2GB")
    option(
        "--store", type=str.lower, choices=("ivf", "flat", "multihash"), default="ivf", help="default: ivf"
    )
    option(
        "--rerank", type=str.lower, choices=("none", "sq8", "fp16", "float32"), help="how vectors are kept"
    )
    option("--nbits", type=count, metavar="N", help="bits per code, a multiple of 8")
    option("--nlist", type=count, metavar="N", help="inverted lists, for ivf")
    option("--nhash", type=count, metavar="N", help="hash tables, for multihash")
    option("--seed", type=int, default=0, metavar="N", help="default: 0")
    option = build.add_argument_group("the job").add_argument
    option("--scheduler", metavar="ADDRESS", help="encode on this Dask cluster (default: on this machine)")
    option("--shard-rows", type=count, metavar="N", help="rows per shard (default: 128 MiB of float32)")
    option("--keep-shards", action="store_true", help="keep the folder FILE.shards, which can be searched")
    option("--no-merge", action="store_true", help="write only FILE.shards, with untuned search settings")
