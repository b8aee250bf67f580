"""The commands and their options."""

import argparse
import re
from importlib import metadata
from typing import Any, NoReturn

_INPUTS = (
    "files, folders, globs or URIs of vectors: Parquet, Arrow, .npy, .npz, .fvecs, .bvecs, .ivecs, .fbin, "
    "HDF5, CSV or TSV"
)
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


# Options that several commands share.
_SHARED: dict[str, dict[str, Any]] = {
    "index": {"metavar": "INDEX", "help": "an index file"},
    "inputs": {"nargs": "+", "metavar": "INPUT", "help": _INPUTS},
    "--column": {
        "metavar": "NAME",
        "help": "the vector column or matrix, if there are several; in CSV also a range such as 2-129",
    },
    "--id-column": {
        "metavar": "NAME",
        "help": "a column of integer or string ids; in CSV also its number, -1 being the last",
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
    "--nprobe": {"type": count, "metavar": "N", "help": "inverted lists to scan (default: the index's)"},
    "--nflip": {"type": int, "metavar": "N", "help": "multihash bits to flip (default: the index's)"},
    "--k-factor": {"type": float, "metavar": "F", "help": "rerank k * F candidates (default: the index's)"},
}
_EFFORT = "--nprobe --nflip --k-factor"


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="tash",
        description="Build, search and maintain nearest-neighbour indexes of vector files.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    _add_manner(top, False)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(handler: str, summary: str, shared: str = "", output: str | None = None) -> Any:
        """Without a default named in `output`, the output is required."""
        sub = commands.add_parser(
            handler.split(".")[1].rstrip("_"), help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        sub.set_defaults(handler=handler)
        if output:
            sub.add_argument("-o", "--output", metavar="FILE", required="default" not in output, help=output)
        for name in shared.split():
            sub.add_argument(name, **_SHARED[name])
        _add_manner(sub, argparse.SUPPRESS)
        return sub

    in_place, new = "where to save (default: update INDEX)", "the index to write"
    _add_build_options(
        command(
            "changing.build",
            "build a tuned index of vector files; a killed build resumes",
            "inputs --column --id-column --metric --target-recall -k --queries",
            new,
        )
    )
    command("changing.add", "add vectors to an index", "index inputs --column --id-column", in_place)

    results = "a .csv, .tsv, .parquet or .arrow table of results (default: CSV on standard output)"
    search = command("searching.search", "find each query's nearest items", f"-k --column {_EFFORT}", results)
    search.add_argument("index", metavar="INDEX", help="an index file, or a build's folder of shards")
    search.add_argument("inputs", **_SHARED["inputs"] | {"metavar": "QUERIES"})
    search.add_argument("--id-column", metavar="NAME", help="a column that names the queries")

    truth = "--queries --vectors --column -k"
    summary = "save the cheapest search settings that reach a recall"
    command("changing.tune", summary, f"index --target-recall {truth}", in_place)
    summary = "measure recall, speed and size against exact search"
    evaluate = command("evaluating.eval_", summary, f"index {truth} {_EFFORT}")
    evaluate.add_argument("--plot", metavar="FILE", help="draw recall against speed, as .png, .svg or .pdf")
    command("inspecting.info", "describe an index", "index")
    verify = command("inspecting.verify", "check every byte of indexes")
    verify.add_argument("indexes", nargs="+", metavar="INDEX", help="index files, or folders of shards")

    merge = command("changing.merge", "join indexes that share a model", "", new)
    merge.add_argument("indexes", nargs="+", metavar="INDEX", help="index files, or a folder of shards")
    merge.add_argument(
        "--ids",
        choices=("keep", "shift"),
        help="where indexes share ids: keep them, or shift each index's above the earlier ones'",
    )
    summary = "turn a FAISS file into an index, or an index into a FAISS file"
    convert = command("converting.convert", summary, "", "the file to write")
    convert.add_argument("source", metavar="FILE", help="a FAISS file or an index; its content tells which")

    table = "a .csv, .tsv, .parquet or .arrow table to fill in"
    pairs = command(
        "labelling.pairs",
        "write pairs of items to label as similar or not",
        "index --vectors --column",
        table,
    )
    pairs.add_argument("-n", "--count", type=count, default=200, metavar="N", help="default: 200")
    pairs.add_argument("--seed", type=int, default=0, help="another seed gives other pairs")
    refine = command(
        "labelling.refine",
        "learn what 'near' means from labelled pairs",
        "index --vectors --column",
        in_place,
    )
    refine.add_argument(
        "tables", nargs="+", metavar="TABLE", help="tables with the columns id_a, id_b and similar"
    )

    summary = "build, save, reload and search a sample, beside FAISS IVFPQ"
    demo = command("demo.demo", summary, "--column --metric --target-recall")
    demo.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="your vectors (default: Fashion-MNIST images)"
    )
    command("inspecting.warmup", "compile the kernels into the cache, as for a container image")
    return top


def _add_manner(parser: argparse.ArgumentParser, default: Any) -> None:
    group = parser.add_argument_group("reporting")
    for names, text in (
        (["--json"], "print the result as JSON"),
        (["-q", "--quiet"], "draw no progress bars"),
        (["--traceback"], "show where an error arose"),
    ):
        group.add_argument(*names, action="store_true", default=default, help=text)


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
