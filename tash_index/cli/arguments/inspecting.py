"""The commands that measure, check and describe an index, and try the library out."""

from typing import Any

from .options import EFFORT, IN_PLACE, command


def declare(commands: Any) -> None:
    truth = "--queries --vectors --column --id-column -k"
    summary = "set the recall that searches aim for, and measure what it takes"
    command(commands, "changing.tune", summary, f"index --target-recall {truth}", IN_PLACE)
    summary = "measure recall, speed and size against exact search"
    evaluate = command(commands, "evaluating.eval_", summary, f"index {truth} {EFFORT}")
    evaluate.add_argument("--plot", metavar="FILE", help="draw recall against speed, as .png, .svg or .pdf")
    command(commands, "inspecting.info", "describe an index", "index")
    verify = command(commands, "inspecting.verify", "check every byte of indexes")
    verify.add_argument("indexes", nargs="+", metavar="INDEX", help="index files, or folders of shards")

    summary = "build, save, reload and search a sample, beside FAISS IVFPQ"
    demo = command(commands, "demo.demo", summary, "--column --metric --target-recall")
    demo.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="your vectors (default: Fashion-MNIST images)"
    )
    command(commands, "inspecting.warmup", "compile the kernels into the cache, as for a container image")
