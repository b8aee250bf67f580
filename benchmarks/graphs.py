"""The neighbour graph of a whole set, build included: our transformer beside pynndescent.

`python -m benchmarks graphs [SET ...] [-k 15] [--rows N]`. Everything runs once on one thread, after a
small run that compiles it, and is timed in CPU seconds. pynndescent runs as its transformer with the
defaults, and as a bare `NNDescent` that prepares nothing for later queries, at each of `--settings`.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tash_index.base.arrays import Array

from .datasets import Dataset, add_data_option, ground_truth, load
from .timing import hardware, markdown_table, recall, threads

_JUDGED_ROWS = 1000
_WARM_UP_ROWS = 5000
_SETTINGS = "2x3,3x2,4x2,4x3,8x2,8x3,8x20"

Graph = Callable[[Array], Array]  # from (n, d) rows to (n, k + 1) neighbours, each row among its own


def methods(metric: str, k: int, target_recall: float, settings: str) -> dict[str, Graph]:
    from pynndescent import NNDescent, PyNNDescentTransformer

    from tash_index.sklearn import TASHNeighborsTransformer

    def transformed(make: Callable, x: Array, **options: float) -> Array:
        return (
            make(n_neighbors=k, metric=metric, n_jobs=1, **options)
            .fit_transform(x)
            .indices.reshape(-1, k + 1)
        )

    def bare(x: Array, trees: int, rounds: int) -> Array:
        return NNDescent(
            x, metric, n_neighbors=k + 1, n_trees=trees, n_iters=rounds, n_jobs=1
        ).neighbor_graph[0]

    found: dict[str, Graph] = {
        "TASHNeighborsTransformer": partial(
            transformed, TASHNeighborsTransformer, target_recall=target_recall
        ),
        "PyNNDescentTransformer": partial(transformed, PyNNDescentTransformer),
    }
    for setting in settings.split(","):
        trees, rounds = map(int, setting.split("x"))
        found[f"NNDescent, {trees} trees, {rounds} rounds"] = partial(bare, trees=trees, rounds=rounds)
    return found


def without_own(found: Array, rows: Array, k: int) -> Array:
    """(n, k): the first of each row's neighbours that are not the row itself."""
    own_last = np.argsort(found == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, own_last[:, :k], 1)


def compare(data: Dataset, options: argparse.Namespace) -> list[list[str]]:
    x = data.train[: options.rows]
    rows = np.random.default_rng(0).choice(len(x), min(len(x), _JUDGED_ROWS), replace=False)
    truth = without_own(ground_truth(x, x[rows], data.metric), rows, options.k)
    judged = Dataset(data.name, data.metric, x, x[rows], truth)
    metric = {"l2": "euclidean", "cosine": "cosine"}[data.metric]
    table = []
    seconds = []
    for name, graph in methods(metric, options.k, options.target_recall, options.settings).items():
        graph(x[:_WARM_UP_ROWS])
        start = time.process_time()
        found = graph(x)
        seconds.append(time.process_time() - start)
        reached = recall(judged, without_own(found[rows], rows, options.k))
        table.append([name, f"{seconds[-1]:.2f}", f"{reached:.3f}", f"{seconds[-1] / seconds[0]:.2f}"])
    return table


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["fashion"], metavar="SET", help="under L2 or cosine")
    parser.add_argument("-k", type=int, default=15)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--target-recall", type=float, default=0.95)
    parser.add_argument("--settings", default=_SETTINGS, help=f"trees x rounds (default: {_SETTINGS})")
    add_data_option(parser)
    options = parser.parse_args(arguments)
    print(hardware())
    for name in options.sets:
        data = load(name, options.data, 1)
        with threads(1):
            table = compare(data, options)
        print(f"\n{data.name}: {len(data.train[: options.rows]):,} rows, k = {options.k}\n")
        print(markdown_table(["Method", "CPU, s", "Recall", "Time over ours"], table), flush=True)
