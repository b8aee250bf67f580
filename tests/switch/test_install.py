"""What `import faiss` gives with and without `install()`. Each test is a process of its own."""

import importlib.util
import os
import re
import subprocess
import sys

import faiss as native
import numpy as np
import pytest
from support import ROOT, python_environment, run_python

import tash_index.faiss as faiss
from tash_index import TASHIndex

LIBRARIES = "datasets", "langchain_community", "txtai", "autofaiss"


def installed(*names):
    """Those that are. With TASH_REQUIRE_HOSTS=1, all must be."""
    found = [name for name in names if importlib.util.find_spec(name)]
    assert found == list(names) or os.environ.get("TASH_REQUIRE_HOSTS") != "1"
    return found or pytest.skip(f"needs {' or '.join(names)}")


def run_switched(*arguments):
    command = [sys.executable, "-m", "tash_index.faiss", *map(str, arguments)]
    return subprocess.run(command, env=python_environment(), capture_output=True, text=True, timeout=240)


def test_install_reaches_later_imports_and_contrib():
    run_python("""
        import pickle, sys, types, warnings
        import faiss as native, faiss.contrib.factory_tools, tash_index.faiss as switch
        sys.modules["early"] = types.ModuleType("early")
        sys.modules["early"].faiss = native
        with warnings.catch_warnings(record=True) as caught:
            switch.install()
            switch.install()
        assert [str(each.message).split()[0] for each in caught] == ["early"]

        import faiss.contrib.inspect_tools
        from faiss import IndexFlatL2, index_factory
        from faiss.contrib import factory_tools
        assert faiss is switch is factory_tools.faiss is faiss.contrib.inspect_tools.faiss
        index = index_factory(16, "IVF4_HNSW8,PQ4x4fs")
        assert index.tash_index.nbits == 16
        assert factory_tools.reverse_index_factory(index) == "IVF4_HNSW8,PQ4x4fs"
        assert type(pickle.loads(pickle.dumps(IndexFlatL2(4)))) is native.IndexFlatL2
    """)


def test_importing_a_submodule_does_not_undo_the_switch():
    for _ in range(2):  # the second time, it is loaded already
        switched, plain = {}, {}
        exec("import tash_index.faiss as faiss\nimport faiss.contrib.vecs_io", switched)
        exec("import faiss.contrib.vecs_io", plain)
        assert switched["faiss"] is faiss and plain["faiss"] is native
        assert faiss.contrib.vecs_io is native.contrib.vecs_io


def test_a_program_runs_as_it_would_by_itself(tmp_path):
    (tmp_path / "beside.py").write_text("from faiss import IndexPQ")
    program = "import sys, beside\nprint(__name__, sys.argv[1:], beside.IndexPQ.__module__)\nsys.exit(3)"
    (tmp_path / "program.py").write_text(program)
    done = run_switched(tmp_path / "program.py", "-m", "--help")
    assert (done.returncode, done.stdout) == (3, "__main__ ['-m', '--help'] tash_index.faiss.pq\n")


def test_libraries_that_call_faiss_themselves():
    names = installed(*LIBRARIES)
    done = run_switched(ROOT / "integration" / "faiss_libraries.py", *names)
    assert done.returncode == 0, done.stderr
    lines = re.findall(r"^(\w+), (?:built|loaded): an index of (\w+), accuracy ([\d.]+)", done.stdout, re.M)
    assert [line[:2] for line in lines] == [(name, "tash_index") for name in names for _ in range(2)]
    assert min(float(line[2]) for line in lines) >= 0.95


@pytest.mark.parametrize("create", [lambda: TASHIndex(8, 64, nlist=2), lambda: faiss.IndexPQ(8, 8, 8)])
def test_without_install_datasets_saves_an_export(create, tmp_path):
    installed("datasets")
    from datasets import Dataset

    x = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
    rows = Dataset.from_dict({"x": x})
    rows.add_faiss_index("x", custom_index=create(), train_size=len(x))
    (tmp_path / "index").write_text("the old file")
    rows.save_faiss_index("x", tmp_path / "index")
    rows.load_faiss_index("x", tmp_path / "index")
    assert isinstance(rows.get_index("x").faiss_index, native.Index)
    assert rows.search_batch("x", x, 1).total_indices[:, 0].tolist() == list(range(len(x)))


def test_nothing_else_of_faiss_is_given_an_export(tmp_path):
    index = TASHIndex(8)
    (tmp_path / "index").write_text("the old file")
    for attempt in (
        lambda: native.write_index(index, str(tmp_path / "index")),
        lambda: native.IndexIDMap(index),
    ):
        with pytest.raises(TypeError):
            attempt()
    assert (tmp_path / "index").read_text() == "the old file"
