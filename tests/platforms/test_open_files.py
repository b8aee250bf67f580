"""Saving over files that are in use, which Windows restricts. Nothing here needs a kernel."""

import subprocess
import sys

import numpy as np
import pytest
from support import python_command, python_environment

from tash_index.storage import read_tree, write_tree

ROWS = np.arange(100_000)


def save(path, rows):
    write_tree(path, "rows", {"rows": rows})


def load(path, mmap=False):
    return read_tree(path, "rows", lambda tree: tree["rows"], mmap)


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "données 索引.arrow", ROWS)
    return tmp_path / "données 索引.arrow"


def test_saving_over_mapped_files_leaves_each_reader_its_own(path):
    first = load(path, mmap=True)
    save(path, ROWS + 1)
    second = load(path, mmap=True)
    save(path, ROWS + 2)
    for offset, rows in enumerate([first, second, load(path)]):
        np.testing.assert_array_equal(rows, ROWS + offset)
    del first, second
    save(path, ROWS)
    assert list(path.parent.iterdir()) == [path]


def test_saving_over_a_file_that_another_process_maps(path):
    server = """
        import sys
        from tash_index.storage import read_tree
        rows = read_tree(sys.argv[1], "rows", lambda tree: tree["rows"], True)
        print("mapped", flush=True)
        sys.stdin.read()
        print(rows.sum())
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_command(server, path), env=python_environment(), **pipes) as process:
        assert process.stdout.readline() == "mapped\n"
        save(path, ROWS + 1)
        assert int(process.communicate()[0]) == ROWS.sum()
    np.testing.assert_array_equal(load(path), ROWS + 1)


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows lets a program forbid replacing a file")
def test_a_program_that_forbids_it_is_named_as_the_cause(path):
    with path.open("rb"), pytest.raises(PermissionError, match="another program has it open"):
        save(path, ROWS + 1)
    np.testing.assert_array_equal(load(path), ROWS)
    assert list(path.parent.iterdir()) == [path]
