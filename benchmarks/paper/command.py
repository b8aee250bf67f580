"""The paper's experiments on any vector file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from tash_index.base import checks
from tash_index.batch import read_vectors

from ..timing import hardware
from .experiments import EXPERIMENTS, Study
from .protocol import split


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="vectors, in any format that `tash` reads")
    parser.add_argument("--column", help="the column or matrix of vectors, if the file has several")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--bits", nargs="+", type=int, default=[32, 64, 128, 256])
    parser.add_argument("--seeds", type=int, default=1, help="average this many trainings")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="folder for the plots")
    parser.add_argument("--name", help="what the plots' names start with (default: the file's)")
    options = parser.parse_args(arguments)
    try:
        bits, seeds = [checks.nbits(c) for c in options.bits], checks.integer(options.seeds, "--seeds")
        data = split(read_vectors(options.file, options.column))
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    study = Study(data, bits, seeds, options.out / (options.name or options.file.stem))
    rows, d = data.database.shape
    print(f"{rows:,} rows of {d}, {len(data.queries):,} queries. {hardware()}")
    for name in options.only:
        print(f"\n## {name}\n\n{EXPERIMENTS[name](study)}", flush=True)
