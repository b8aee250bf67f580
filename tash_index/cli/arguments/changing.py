"""The commands that make an index or change its items."""

import argparse
from typing import Any

from .options import IN_PLACE, command, count, size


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
    command(
        commands, "changing.add", "add vectors to an index", "index inputs --column --id-column", IN_PLACE
    )

    merge = command(commands, "changing.merge", "join indexes that share a model", "", new)
    merge.add_argument("indexes", nargs="+", metavar="INDEX", help="index files, or a folder of shards")
    merge.add_argument(
        "--ids",
        choices=("keep", "shift"),
        help="where indexes share ids: keep them, or shift each index's above the earlier ones'",
    )


def _add_build_options(build: argparse.ArgumentParser) -> None:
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
