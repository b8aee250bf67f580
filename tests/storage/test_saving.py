"""Saving is atomic and durable, and needs no second copy of the index."""

import errno
import gzip
import io
import itertools
import os
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import (
    BASE,
    EXTRA,
    QUERIES,
    Config,
    D,
    assert_same,
    file_bytes,
    large_index,
    python_command,
    python_environment,
)

from tash_index import read_index, write_index
from tash_index.base import platforms
from tash_index.storage import Stream, replacing, write_tree
from tash_index.storage import writer as writer_module

CONFIG = Config("lists", "sq8", "l2")
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows lacks these calls")


@pytest.fixture
def saved(tmp_path):
    """The path of an index with no rows, alone in its folder."""
    write_index(CONFIG.empty(), tmp_path / "index.arrow")
    return tmp_path / "index.arrow"


class Failures:
    """Makes the n-th of all the wrapped calls raise."""

    def __init__(self, error):
        self.error, self.left, self.calls = error, -1, []

    def wrap(self, name, function):
        def call(*arguments):
            self.calls.append(name)
            self.left -= 1
            if self.left == -1:
                raise self.error
            return function(*arguments)

        return call


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_step_leaves_one_whole_file(saved, monkeypatch, error):
    index, old, failures = CONFIG.filled(), saved.read_bytes(), Failures(error)
    new = file_bytes(index)

    class File(io.BufferedWriter):
        write, flush = (failures.wrap(name, getattr(io.BufferedWriter, name)) for name in ("write", "flush"))

    open_movable = platforms.open_movable
    create = failures.wrap("open", lambda path, mode: File(open_movable(path, mode).detach()))
    monkeypatch.setattr(platforms, "open_movable", create)
    for owner, name in [(Path, "chmod"), (Path, "replace"), (os, "fsync")]:
        monkeypatch.setattr(owner, name, failures.wrap(name, getattr(owner, name)))
    for step in itertools.count():
        failures.left, failures.calls = step, []
        try:
            write_index(index, saved)
            break
        except type(error) as raised:
            assert raised is error
        renamed = "replace" in failures.calls[:step]
        assert saved.read_bytes() == (new if renamed else old) and list(saved.parent.iterdir()) == [saved]
        saved.write_bytes(old)
    assert step == len(failures.calls) > 50 and saved.read_bytes() == new
    order = [name for name, _ in itertools.groupby(failures.calls)]
    of_the_folder = [] if sys.platform == "win32" else ["fsync"]
    assert order == ["open", "chmod", "write", "flush", "fsync", "replace", "flush", *of_the_folder]


@on_posix
def test_a_full_disk(saved):
    import resource

    index, old, limits = CONFIG.filled(), saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(old), limits[1]))
            write_index(index, saved)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == old and list(saved.parent.iterdir()) == [saved]


STALLED_WRITER = """
    import sys, numpy as np
    from tash_index.storage import Stream, write_tree

    def chunks():
        yield np.zeros(1 << 20, np.uint8)
        print("half way", flush=True)
        sys.stdin.read()

    write_tree(sys.argv[1], "index", {"rows": Stream(np.uint8, (2 << 20,), chunks())})
"""


def test_a_killed_writer_leaves_the_old_file_and_no_lasting_litter(saved):
    old, pipes = saved.read_bytes(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python_command(STALLED_WRITER, saved), env=python_environment(), **pipes) as writer:
        assert writer.stdout.readline().strip() == b"half way"
        write_index(CONFIG.empty(), saved)  # leaves a living writer's file alone
        writer.kill()
        assert writer.wait() == (1 if sys.platform == "win32" else -9)
    (leftover,) = set(saved.parent.iterdir()) - {saved}
    assert saved.read_bytes() == old and leftover.stat().st_size >= 1 << 20
    write_index(CONFIG.empty(), saved)
    assert list(saved.parent.iterdir()) == [saved]


def test_litter_of_other_targets_goes_once_it_is_old(saved):
    recent, old = (saved.with_name(f".tash-{name}-0.tmp") for name in "ab")
    recent.touch()
    old.touch()
    os.utime(old, (0, 0))
    write_index(CONFIG.empty(), saved)
    assert set(saved.parent.iterdir()) == {saved, recent}


def test_two_writers_of_one_path_both_succeed(saved):
    with replacing(saved) as first:
        first.write(b"first")
        with replacing(saved) as second:
            second.write(b"second")
        assert saved.read_bytes() == b"second"
    assert saved.read_bytes() == b"first"


@on_posix
def test_a_file_system_without_locks_or_folder_sync(saved, monkeypatch):
    def refuse(descriptor, *_):
        if _ or stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.ENOTSUP, "not supported")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(os, "fsync", refuse)
    write_index(CONFIG.filled(), saved)
    assert read_index(saved).ntotal


@on_posix
def test_permissions_and_links_are_kept(saved):
    link = saved.with_name("latest")
    link.symlink_to(saved)
    saved.chmod(0o600)
    write_index(CONFIG.filled(), link)
    assert link.is_symlink() and read_index(saved).ntotal and stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_wrong_targets_are_named(saved):
    index = CONFIG.empty()
    for call, error, message in [
        (lambda: write_index(index, saved.parent / "absent" / "a"), FileNotFoundError, "no folder"),
        (lambda: write_index(index, saved.parent), OSError, "not a regular file"),
        (lambda: write_index(saved, index), TypeError, "TASHIndex and then a path"),
        (lambda: write_index(index, io.StringIO()), TypeError, "binary mode"),
        (lambda: read_index(saved.with_name("absent")), FileNotFoundError, "absent"),
        (lambda: read_index(None), TypeError, "path or a binary file"),
        (lambda: read_index(io.BytesIO(), mmap=True), ValueError, "needs a path"),
        (lambda: write_tree(saved, "index", {"a": Stream(np.uint8, (3,), [])}), ValueError, "do not add up"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert read_index(saved).is_trained


class Dribble(io.RawIOBase):
    """As a pipe: it cannot seek, and moves a few bytes per call."""

    def __init__(self, data=b""):
        self.data = io.BytesIO(data)

    def write(self, data):
        return self.data.write(data[:999])

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[:999])


def test_file_objects(tmp_path):
    index, dribble = CONFIG.filled(), Dribble()
    write_index(index, dribble)
    assert dribble.data.getvalue() == file_bytes(index) and not dribble.closed
    with gzip.open(tmp_path / "a.gz", "wb") as file:
        file.write(b"header")
        write_index(index, file)
    with gzip.open(tmp_path / "a.gz") as file:
        file.read(len(b"header"))
        assert_same(read_index(file).search(QUERIES, 5), index.search(QUERIES, 5))
    small = file_bytes(CONFIG.empty())
    assert file_bytes(read_index(Dribble(small))) == small


def test_saving_makes_no_second_copy(store_config, tmp_path):
    """Even where every column has grown and lost rows since it was made."""
    index = large_index(store_config._replace(rerank="float32"), 200_000, keys=True)
    index.add(EXTRA)
    index.remove_ids(np.arange(0, 200_000, 50))
    pool, default = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        write_index(index, tmp_path / "a")
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
    assert peak < 4e6 and index.nbytes > 25e6
    loaded = read_index(tmp_path / "a")
    assert loaded.to_arrow().equals(index.to_arrow())


def test_arrays_longer_than_one_arrow_value(saved, monkeypatch):
    """Pieces are 1 GiB; lowering that exercises what a column above 2 GiB does."""
    monkeypatch.setattr(writer_module, "_PIECE", 1000)
    index = CONFIG.filled()
    write_index(index, saved)
    assert_same(read_index(saved, mmap=True).search(QUERIES, 5), index.search(QUERIES, 5))
    rows = pa.ipc.open_file(saved).read_all().to_pylist()
    pieces = [row["data"] for row in rows if row["name"] == "rerank/rows"]
    assert len(pieces) > 10 and b"".join(pieces) == index.sa_encode(BASE)[:, -(D + 8) :].tobytes()
