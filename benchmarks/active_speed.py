"""Seconds to propose 200 pairs on a large index."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tash_index import build
from tash_index.active import ActiveLearner

from .timing import best_times, hardware, markdown_table


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--d", type=int, default=128)
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(0)
    classes = rng.integers(20, size=options.rows)
    x = rng.standard_normal((options.rows, options.d), np.float32)
    x[:, :8] += 2 * rng.standard_normal((20, 8), np.float32)[classes]
    index = build(x)

    learner = ActiveLearner(index)
    rows = []
    for labels in (0, 1000, 4000):
        while len(learner.labels[0]) < labels:
            pairs = learner.propose(200)
            learner.record(pairs, np.equal(*classes[pairs.T]))
        calls: dict[str, Callable[[], object]] = {
            "running learner": partial(learner.propose, 200),
            "new learner": lambda: ActiveLearner(index).propose(200),
            "new, with vectors=": lambda: ActiveLearner(index, vectors=x).propose(200),
        }
        rows.append([f"{labels:,}", *(f"{seconds:.2f}" for seconds in best_times(calls, 3).values())])
    print(f"{hardware()}\n{options.rows:,} × {options.d}\n\n{markdown_table(['Labels', *calls], rows)}")
