"""The package's imports point one way."""

import ast
import graphlib
from importlib.util import resolve_name

from support import ROOT

# A layer may import those after it.
LAYERS = [
    *("__main__", "__init__", "cli", "api", "warmup", "batch", "sklearn", "faiss", "documents", "active"),
    *("index", "operations", "search", "collection", "stores", "encoder", "storage", "kernels", "base"),
]
FILES = sorted((ROOT / "tash_index").rglob("*.py"))


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in FILES}


def imports_of(path):
    """The package's own modules that a file imports, inside functions too."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names:
                target = f"{source}.{name.name}" if f"{source}.{name.name}" in MODULES else source
                if target in MODULES:
                    yield target


def depth(module):
    return LAYERS.index([*module.split("."), "__init__"][1])


def test_imports_point_down():
    pairs = [(name, target) for name, path in MODULES.items() for target in imports_of(path)]
    assert len(pairs) > len(MODULES)
    assert [(name, target) for name, target in pairs if depth(target) < depth(name)] == []


def test_there_is_no_import_cycle():
    graph = {name: set(imports_of(path)) for name, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_few_modules_are_loose():
    assert len(list((ROOT / "tash_index").glob("*.py"))) <= 8


def test_outer_packages_leave_the_index_s_private_parts_alone():
    outer = [path for name, path in MODULES.items() if depth(name) < LAYERS.index("index")]
    reaching = [
        (path.name, node.attr)
        for path in [*outer, *(ROOT / "plugins").rglob("*.py")]
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in ("_collection", "_writing", "_adopt", "_append_rows")
    ]
    assert reaching == []
