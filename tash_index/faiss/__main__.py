"""Run a Python program in which `import faiss` gives TASH indexes in place of PQ indexes."""

import argparse
import runpy
import sys
from pathlib import Path

from .importing import install


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("-m", action="store_true", help="PROGRAM is a module, as in `python -m`")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGUMENT ...]")
    options = parser.parse_args()
    if not options.command:
        parser.error("name the program to run")
    program = options.command[0]
    if not options.m and not Path(program).exists():
        parser.error(f"there is no file {program}")
    install()
    sys.argv = options.command
    if options.m:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(program).resolve().parent)  # as `python PROGRAM` does
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
