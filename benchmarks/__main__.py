"""Run one benchmark. `python -m benchmarks NAME --help` gives its options."""

import argparse
import ast
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

_PROGRAM = "python -m benchmarks"


def commands(folder: Path = Path(__file__).parent) -> dict[str, str]:
    """The modules and packages that have a `main`, each with the first line of its docstring.

    They are parsed, not imported, because some need packages that the others don't.
    """
    sources = {path.stem: path for path in folder.glob("[!_]*.py")}
    sources |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    found = {}
    for name, path in sorted(sources.items()):
        module = ast.parse(path.read_bytes())
        if any(map(_binds_main, module.body)):
            found[name] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def _binds_main(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return any((alias.asname or alias.name) == "main" for alias in statement.names)
    return isinstance(statement, ast.FunctionDef) and statement.name == "main"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(_PROGRAM, description=__doc__)
    subcommands = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    for name, summary in commands().items():
        subcommands.add_parser(name, help=summary.replace("%", "%%"))
    name = parser.parse_args(arguments[:1] or ["--help"]).name
    sys.argv[0] = f"{_PROGRAM} {name}"  # what the benchmark's own parser calls itself
    importlib.import_module(f"benchmarks.{name}").main(arguments[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
