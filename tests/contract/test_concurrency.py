"""Threads, forked and spawned children, and Ctrl-C."""

import itertools
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from support import (
    BASE,
    EXTRA,
    QUERIES,
    ROWS,
    STORES,
    Config,
    assert_same,
    clustered,
    exact_scores,
    run_python,
)

from tash_index import clone_index
from tash_index.base import parallel
from tash_index.index.locking import IndexLock
from tash_index.kernels.simd.compiler import COMPILING

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork.*:DeprecationWarning", "ignore::tash_index.DecayWarning"
)

PATIENCE = 120  # seconds after which a wait counts as a hang
GROUPS = clustered(1200, seed=4).reshape(-1, 50, BASE.shape[1])
EVERY_ROW = np.vstack([BASE, *GROUPS])  # by id


def in_thread(work):
    done = []
    thread = threading.Thread(target=lambda: done.append(work()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert done, "it hung or failed"
    return done[0]


def churn(index):
    """Adds and removes whole groups, with compactions and retraining along the way."""
    for number, group in enumerate(GROUPS):
        index.add_with_ids(group, ROWS + 50 * number + np.arange(50))
        if number >= 2:
            index.remove_ids(ROWS + 50 * (number - 2) + np.arange(50))
        if number == 15:
            index.retrain()


def check_whole(index):
    """Every group is all there or not at all, and each id comes with its own distance."""
    distances, found = (part[0] for part in index.search(QUERIES[:1], 1000))
    present = found[found >= 0]
    assert len(set(present)) == len(present) >= ROWS and set(np.bincount(present // 50)) <= {0, 50}
    np.testing.assert_allclose(
        distances[: len(present)], exact_scores(QUERIES[:1], EVERY_ROW[present], "l2")[0], 1e-4
    )
    for queries, options in ((QUERIES[:2], {}), (QUERIES, {}), (QUERIES, {"filter": np.arange(500, 1800)})):
        distances, found = index.search(queries, 5, **options)
        np.testing.assert_allclose(
            distances, np.square(queries[:, None] - EVERY_ROW[found]).sum(axis=2), 1e-4
        )


@pytest.fixture
def restless():
    """Threads take turns as often as they can."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("store", STORES)
def test_searches_and_saves_during_changes_are_never_torn(store, restless):
    index = Config(store, "float32", "l2").filled()
    check_whole(index)
    with ThreadPoolExecutor(5) as pool:
        writer = pool.submit(churn, index)

        def read(view):
            while not writer.done():
                check_whole(view(index))

        readers = [pool.submit(read, view) for view in [lambda index: index] * 3 + [clone_index]]
        for task in (writer, *readers):
            task.result(PATIENCE)
    assert index.ntotal == ROWS + 100


def test_writers_lose_nothing_and_opposite_merges_do_not_deadlock(store_config, restless):
    first, second = store_config.empty(), store_config.empty()

    def write(target, other):
        for row in EXTRA[:30]:
            target.add(row[None])
            target.merge_from(other)

    with ThreadPoolExecutor(4) as pool:
        for task in [pool.submit(write, *pair) for pair in [(first, second), (second, first)] * 2]:
            task.result(PATIENCE)
    assert first.ntotal + second.ntotal == 120


def test_a_read_inside_a_read_does_not_wait_for_a_writer():
    """As when a selector's callback asks the index something."""
    lock = IndexLock()
    writer = threading.Thread(target=lock.commit, args=[lambda: None], daemon=True)

    def read():
        with lock.reading():
            writer.start()
            while not lock._committing:
                writer.join(0.001)
            with lock.reading():
                return True

    assert in_thread(read)


def test_chunks_keep_their_order_and_errors_reach_the_caller(set_threads):
    set_threads(4)
    meeting = threading.Barrier(4, timeout=PATIENCE)
    assert parallel.map_chunks(lambda part: (meeting.wait(), part.stop)[1], 38, 5) == [*range(5, 38, 5), 38]
    with pytest.raises(ZeroDivisionError):
        parallel.map_chunks(
            lambda part: (meeting.wait(), 1 // (threading.current_thread() is threading.main_thread())), 4, 1
        )
    assert parallel.thread_count() == 4


def test_a_thread_can_search_after_the_main_thread_has_ended():
    script = """
        import threading
        from support import BASE, Config

        index = Config("lists", None, "l2").filled()
        def serve():
            threading.main_thread().join()
            print(index.search(BASE, 1)[1].shape)
        threading.Thread(target=serve).start()
    """
    assert run_python(script, OMP_NUM_THREADS="2") == f"({ROWS}, 1)\n"


def use_in_child(index, expected):
    assert_same(index.search(BASE, 5), expected)
    faiss.omp_set_num_threads(2)
    index.retrain()
    index.add(EXTRA)
    assert index.search(BASE, 5)[1].min() >= 0


def assert_child_succeeds(method, work, *arguments):
    child = multiprocessing.get_context(method).Process(target=work, args=arguments)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("method, store", [*(("fork", store) for store in STORES), ("spawn", "lists")])
def test_children_work_after_the_parent_has_searched(method, store, set_threads):
    set_threads(2)
    index = Config(store, "sq8", "l2").filled()
    faiss.knn(BASE, BASE, 1)  # starts OpenMP's threads
    assert_child_succeeds(method, use_in_child, index, index.search(BASE, 5))


def check_and_change(index):
    check_whole(index)
    index.add(EXTRA)
    with COMPILING:
        pass


def test_forking_while_other_threads_search_write_and_compile(store_config):
    index, stop = store_config._replace(rerank="float32").filled(), threading.Event()
    check_whole(index)

    def keep_busy(work):
        while not stop.wait(0.002):
            work()

    def compile_something():
        with COMPILING:
            stop.wait(0.01)

    def add_and_remove():
        index.add_with_ids(GROUPS[0], ROWS + np.arange(50))
        index.remove_ids(ROWS + np.arange(50))

    with ThreadPoolExecutor(3) as pool:
        jobs = (add_and_remove, compile_something, lambda: index.search(BASE, 5))
        tasks = [pool.submit(keep_busy, job) for job in jobs]
        try:
            for _ in range(4):
                assert_child_succeeds("fork", check_and_change, index)
        finally:
            stop.set()
        for task in tasks:
            task.result()


def interrupted(work, moment):
    """Sends Ctrl-C at the n-th place in the package where Python could deliver it. False if it ends first."""
    moments = itertools.count()

    def watch(frame, event, _):
        ours = event in ("call", "c_return") and frame.f_globals.get("__name__", "").startswith("tash_index")
        if ours and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.setprofile(watch)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert next(moments) <= moment, "Ctrl-C was swallowed"
    return False


CHANGES = {
    "add": (lambda index, other: index.add_with_ids(EXTRA, np.arange(50) * 2**33, keys=["k"] * 50), 5),
    "remove": (lambda index, other: index.remove_ids(np.arange(50)), 2),
    "merge": (lambda index, other: index.merge_from(other), 7),
    "search": (lambda index, other: index.search(QUERIES, 3, filter=[1, 2, 3]), 3),
    "train": (lambda index, other: index.train(BASE[:100]), 173),
}


@pytest.mark.parametrize("store", ["lists", "multihash"])
@pytest.mark.parametrize("change", CHANGES)
def test_ctrl_c_at_any_moment_leaves_the_old_index_or_the_new(store, change, set_threads):
    set_threads(2)
    config, (work, stride) = Config(store, "sq8", "l2"), CHANGES[change]

    def state(indexes):
        return [(index.ids.tobytes(), index.search(QUERIES[:1], ROWS + 50)[0].tobytes()) for index in indexes]

    def fresh():
        other = config.empty()
        other.add(EXTRA)
        return config.filled(), other

    indexes = fresh()
    old = state(indexes)
    work(*indexes)
    new = now = state(indexes)
    for moment in itertools.count(0, stride):
        indexes = indexes if now == old else fresh()
        if not interrupted(lambda indexes=indexes: work(*indexes), moment):
            break
        now = in_thread(
            lambda indexes=indexes: [index.remove_ids([]) for index in indexes] and state(indexes)
        )
        assert now in (old, new) and parallel.thread_count() == 2
    assert moment >= 5 * stride


def test_ctrl_c_stops_parallel_work_between_chunks(set_threads):
    set_threads(3)
    started, finished, sent = [], [], threading.Event()

    def work(part):
        started.append(part)
        if threading.current_thread() is threading.main_thread():
            sent.set()
            signal.default_int_handler(signal.SIGINT, None)
        sent.wait(PATIENCE)
        threading.Event().wait(0.01)
        finished.append(part)

    with pytest.raises(KeyboardInterrupt):
        parallel.map_chunks(work, 1000, 1)
    assert len(finished) == len(started) - 1 < 100
