"""`mmap=True` copies nothing, shares its pages, and still allows changes."""

import gc
import re
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import BASE, EXTRA, QUERIES, Config, assert_same, file_bytes, large_index, run_python

from tash_index import read_index, write_index

CONFIG, COUNT = Config("lists", "float32", "l2"), 200_000
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """4 MB of lists and 15 MB of rerank rows."""
    path = tmp_path_factory.mktemp("mapped") / "large.arrow"
    write_index(large_index(CONFIG, COUNT), path)
    read_index(path).search(QUERIES, 5)  # so that no test counts the compiler's memory
    return path


def mapped_bytes(path):
    """This process's use of the file's pages, by the kernel's own account."""
    totals = Counter()
    for area in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
        if area.partition("\n")[0].endswith(str(path)):
            totals.update({name: 1024 * int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", area)})
    return totals


@on_linux
def test_nothing_is_copied_until_it_changes(large):
    before = large.read_bytes()
    tracemalloc.start()
    index = read_index(large, mmap=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    index.search(QUERIES, 5)
    usage = mapped_bytes(large)
    assert peak < 1e6 and usage["Anonymous"] == 0 and usage["Rss"] > 0.9 * len(before)
    index.remove_ids([5])
    assert 0 < mapped_bytes(large)["Anonymous"] <= 65536
    assert large.read_bytes() == before and read_index(large, mmap=True).contains([5])[0]
    del index
    gc.collect()
    assert not mapped_bytes(large)


@on_linux
def test_pages_are_shared_and_the_rerank_store_may_exceed_memory(large):
    """The child may have too little memory of its own for the rerank rows, as its last step shows."""
    script = """
        import faiss, re, resource, sys
        from pathlib import Path
        from support import QUERIES
        from tash_index import read_index

        def use(mmap):
            index = read_index(sys.argv[1], mmap)
            index.remove_ids([1])
            return index, index.search(QUERIES, 5)[1].sum()

        faiss.omp_set_num_threads(1)
        expected = use(False)[1]
        used = 1024 * int(re.search(r"VmData:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
        resource.setrlimit(resource.RLIMIT_DATA, (used + 12_000_000,) * 2)
        index, found = use(True)
        assert found == expected
        areas = Path("/proc/self/smaps").read_text().split(sys.argv[1])[1:]
        print(sum(int(size) for area in areas for size in re.findall(r"Shared_\\w+: +(\\d+)", area)[:2]))
        try:
            use(False)
        except MemoryError:
            print("too large to load")
    """
    index = read_index(large, mmap=True)
    shared_kilobytes, verdict = run_python(script, large).splitlines()
    assert 1024 * int(shared_kilobytes) > 0.9 * index.nbytes and verdict == "too large to load"


@pytest.mark.filterwarnings("ignore::tash_index.DecayWarning")
def test_the_rerank_store_stays_in_the_file_through_any_change(tmp_path):
    write_index(CONFIG.filled(), tmp_path / "a")
    mapped, loaded = read_index(tmp_path / "a", mmap=True), read_index(tmp_path / "a")
    for index in (mapped, loaded):
        index.add(EXTRA)
        index.remove_ids(np.arange(0, 640, 2))
        index.retrain()
        index.add(BASE[:3])
        index.remove_ids([1])
    assert mapped._collection.vectors.is_mapped and not loaded._collection.vectors.is_mapped
    write_index(mapped, tmp_path / "a")
    for index in (mapped, read_index(tmp_path / "a")):
        assert_same(index.search_and_reconstruct(QUERIES, 400), loaded.search_and_reconstruct(QUERIES, 400))


def test_a_mapped_index_changes_as_a_loaded_one_and_outlives_its_file(some_config, tmp_path):
    path, loaded = tmp_path / "a", some_config.filled()
    write_index(loaded, path)
    mapped = read_index(path, mmap=True)
    write_index(some_config.empty(), path)
    path.unlink()
    for index in (mapped, loaded):
        index.add(EXTRA[:1], keys=["one"])
        index.remove_ids([0, 77, 600])
        index.add(EXTRA)
    assert_same(mapped.search(QUERIES, 10), loaded.search(QUERIES, 10))
    assert file_bytes(mapped) == file_bytes(loaded)


@on_linux
def test_a_loaded_index_frees_the_parts_that_it_has_replaced(large):
    def resident():
        return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    index = read_index(large)
    codes, before = index.sa_encode(EXTRA), resident()
    index.reset()
    assert before - resident() > 0.8 * large.stat().st_size
    assert_same([index.sa_encode(EXTRA)], [codes])  # the model, in the same block of memory, is intact
