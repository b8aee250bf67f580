"""Build and search one checkout's index through its public names, in this process or as a server.

As a script, this file must work with any release of `tash_index`, so it imports nothing from `benchmarks`.
"""

import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import threadpoolctl
from numpy.typing import NDArray

import tash_index

_WARM_UP_ROWS = 5000


class Runner:
    def build(self, x: NDArray[np.float32], metric: str, path: Path) -> dict[str, float]:
        """Save the index that the defaults give, and return the time that it took to build."""
        tash_index.build(x[:_WARM_UP_ROWS], metric)  # compiles or loads the kernels
        index, cost = with_cost(lambda: tash_index.build(x, metric))
        tash_index.write_index(index, path)
        return cost

    def load(self, path: Path) -> dict[str, Any]:
        """Open a saved index, and describe it."""
        self.index = tash_index.read_index(path)
        facts = {name: getattr(self.index, name) for name in ("nlist", "nbits", "rerank")}
        return facts | {"takes_target": hasattr(self.index, "target_recall")}

    def nbytes(self) -> int:
        return int(self.index.nbytes)

    def search(
        self,
        queries: NDArray[np.float32],
        k: int,
        singly: bool,
        clock: Callable[[], float],
        settings: dict[str, Any],
    ) -> tuple[NDArray[np.int64], float]:
        """The ids found, shape (queries, k), and the seconds per query. `settings` are attributes to set."""
        for name, value in settings.items():
            setattr(self.index, name, value)
        search = self.index.search
        start = clock()
        found = [search(batch, k)[1] for batch in (queries[:, None] if singly else [queries])]
        seconds = clock() - start
        return np.vstack(found), seconds / len(queries)


def with_cost(build: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """What `build` returns, and its time by the clock and summed over all threads."""
    start = time.perf_counter()
    cpu_start = time.process_time()
    built = build()
    return built, {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}


def serve() -> None:
    """Answer pickled calls of a `Runner`'s methods, until standard input is closed."""
    runner = Runner()
    while True:
        try:
            method, arguments, threads = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        if threads != faiss.omp_get_max_threads():
            threadpoolctl.threadpool_limits(threads)
            faiss.omp_set_num_threads(threads)
        pickle.dump(getattr(runner, method)(*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
