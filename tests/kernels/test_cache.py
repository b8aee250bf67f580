"""Compiling: not at import, once per machine, safely cached, and not needing anywhere to write."""

import errno
import os
import shutil
import subprocess
from pathlib import Path

import numba
import pytest
from support import ROOT, python_command, python_environment, run_python

from tash_index.kernels.simd import compiler

EVERY_CALL = """
    import importlib, pkgutil, sys, tempfile, warnings
    import numba.core.event, numpy as np
    with numba.core.event.install_recorder("numba:compile") as compiled:
        from tash_index import *
        from tash_index import kernels
        for module in pkgutil.walk_packages(kernels.__path__, "tash_index.kernels."):
            importlib.import_module(module.name)
    from tash_index.kernels.simd.compiler import KERNELS
    from frozen.make import example
    from support import BASE, COVERING, QUERIES, clustered

    def signatures():
        return {(kernel.py_func, signature) for kernel in KERNELS for signature in kernel.signatures}

    assert not compiled.buffer and not signatures(), "importing compiled something"
    NAMES = ["lists", "flat", "untrained"]
    warm_up()
    warm = signatures()
    assert not [kernel for kernel in KERNELS if not kernel.signatures]
    warnings.simplefilter("ignore")
    folder, many = tempfile.TemporaryDirectory(), clustered(2500)
    for index in [config.filled() for config in COVERING[::2]] + [example(name) for name in NAMES]:
        write_index(index, f"{folder.name}/a")
        index = read_index(f"{folder.name}/a", mmap=True)
        for x in (QUERIES, QUERIES[:1], QUERIES[::2], np.asfortranarray(QUERIES, np.float64)):
            index.search(x, 3), index.range_search(x, 1), index.search_and_reconstruct(x, 3, filter=[1, 2])
            index.add(x), index.reconstruct(1), index.reconstruct_batch(np.frombuffer(bytes(16), np.int64))
            if index.is_trained:
                index.add_sa_codes(np.broadcast_to(index.sa_encode(x[:1]), (2, index.sa_code_size())))
                index.sa_decode(index.sa_encode(x)), index.encode(x)
        index.add(many), index.search(QUERIES, 3, filter=index.ids[1:]), index.merge_from(clone_index(index))
        index.to_arrow(), index.to_faiss(), index.remove_ids(index.ids[99:999]), index.remove_ids([1])
        if index.rerank:
            index.retrain(), index.tune(0.9, 2), ActiveLearner(index).run(lambda pairs: pairs[:, 0] % 2, 9)
    example("lists-basis").search(np.ones((20, 256)), 3)
    build(BASE), TASH(16).fit(BASE).transform(QUERIES), TASH.paper(8, rounds=1).fit(BASE).encode(QUERIES)
    assert signatures() == warm, signatures() - warm
"""


def test_import_compiles_nothing_and_nothing_compiles_after_warm_up():
    run_python(EVERY_CALL)
    script = """
        from tash_index import warm_up
        from tash_index.kernels.simd.compiler import KERNELS
        warm_up()
        print([kernel for kernel in KERNELS if kernel.stats.cache_misses])
    """
    if any(os.access(folder, os.W_OK) for folder in compiler.cache_folders()):
        assert run_python(script) == "[]\n"


def test_an_install_with_nowhere_to_write(tmp_path):
    """Files stand where the folders would be made, which stops root too."""
    package = shutil.copytree(
        ROOT / "tash_index", tmp_path / "tash_index", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (package / "kernels" / "__pycache__", home := tmp_path / "home"):
        blocked.touch()
    script = """
        import tash_index
        index = tash_index.TASHIndex(2)
        index.add_with_ids([[0, 0], [1, 1]], [7, 9])
        print(tash_index.__path__[0], index.contains([9, 1]))
    """
    places = {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home),
        "NUMBA_CACHE_DIR": "",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    before = set(tmp_path.rglob("*"))
    done = subprocess.run(
        python_command(script), cwd=tmp_path, env=python_environment(**places), capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == (f"{package} [ True False]\n", "")
    assert set(tmp_path.rglob("*")) == before


def double(number):
    return 2 * number


@pytest.fixture
def was_cached(tmp_path, monkeypatch):
    """Calls a small kernel as a new process would, and says whether it came from the cache."""
    monkeypatch.setattr(compiler, "cache_folders", lambda: [tmp_path / "first", tmp_path / "second"])
    monkeypatch.setattr(compiler, "KERNELS", [])

    def call(number=21):
        kernel = compiler.kernel(double)
        assert kernel(number) == 2 * number
        return bool(kernel.stats.cache_hits)

    return call


def test_the_cache_tells_types_sources_and_bounds_checks_apart(was_cached, tmp_path, monkeypatch):
    assert [was_cached(), was_cached(), was_cached(0.25), was_cached(0.25), was_cached()] == [0, 1, 0, 1, 1]
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
    assert not was_cached() and len(list(tmp_path.glob("first/*"))) == 3
    monkeypatch.setattr(compiler, "_SOURCES", "edited")
    assert not was_cached() and len(list(tmp_path.glob("first/*"))) == 1


def test_a_damaged_cache_entry_is_compiled_again(was_cached, tmp_path):
    was_cached()
    (entry,) = tmp_path.glob("first/*")
    for length in (0, entry.stat().st_size // 2):
        os.truncate(entry, length)
        assert [was_cached(), was_cached()] == [False, True]


def test_a_read_only_cache_is_still_read_and_the_next_folder_written(was_cached, tmp_path, monkeypatch):
    write_bytes = Path.write_bytes

    def refuse_in_first(path, data):
        if path.parent.name == "first":
            raise OSError(errno.EROFS, "Read-only file system")
        write_bytes(path, data)

    was_cached()
    monkeypatch.setattr(Path, "write_bytes", refuse_in_first)
    assert [was_cached(), was_cached(0.25), was_cached(0.25)] == [True, False, True]
    assert [len(list(tmp_path.glob(f"{name}/*"))) for name in ("first", "second")] == [1, 1]


def test_bounds_checking_guards_vector_loads_and_stores(tmp_path):
    script = """
        import numpy as np
        from tash_index.kernels.simd.compiler import inline, kernel
        from tash_index.kernels.simd.vector import load, store

        @inline
        def step(values, source, target):
            store(values, target, load(values, source, 8))

        @kernel
        def move(values, source, target):
            step(values, source, target)

        for source, target in [(8, 0), (9, 0), (-1, 0), (0, 9), (0, -1)]:
            try:
                print(move(np.zeros(32, np.float32)[8:24], source, target))
            except IndexError as error:
                print(error)
    """
    printed = run_python(script, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.splitlines() == ["None"] + ["index is out of bounds"] * 4
