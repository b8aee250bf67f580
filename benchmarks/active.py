"""What labelled pairs do for the first results of an index from `build`.

The oracle says whether two items have the same class, and a result counts if it has its query's class.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tash_index import ActiveLearner, TASHIndex, build, clone_index
from tash_index.base.arrays import Array

from .datasets import Dataset, add_data_option, load
from .timing import hardware, markdown_table, recall

BUDGETS = (500, 1000, 2000, 4000)
_FIRST_ROUND, _ROUND = 50, 200  # as in `ActiveLearner.run`


class Condition(NamedTuple):
    name: str
    is_active: bool  # or else the pairs are uniformly random
    wrong_share: float


CONDITIONS = (
    Condition("active", True, 0),
    Condition("active, 10% wrong", True, 0.1),
    Condition("random", False, 0),
    Condition("random, 10% wrong", False, 0.1),
)


def same_class(data: Dataset, found: Array) -> Array:
    """bool (queries, k)."""
    assert data.train_labels is not None and data.test_labels is not None
    return data.train_labels[found] == data.test_labels[:, None]


def refined_copies(data: Dataset, start: TASHIndex, condition: Condition, seed: int) -> Iterator[TASHIndex]:
    """For each budget, `start` as one refinement from that many answers leaves it."""
    assert data.train_labels is not None
    rng = np.random.default_rng(seed)
    learner = ActiveLearner(clone_index(start), seed=seed)
    labels = 0
    for budget in BUDGETS:
        while labels < budget:
            count = min(budget - labels, _ROUND, max(_FIRST_ROUND, labels // 2))
            if condition.is_active:
                pairs = learner.propose(count)
            else:
                pairs = rng.choice(start.ntotal, (count, 2), replace=False)
            is_wrong = rng.random(len(pairs)) < condition.wrong_share
            learner.record(pairs, np.equal(*data.train_labels[pairs.T]) ^ is_wrong)
            labels += count
        index = clone_index(learner.index)
        ActiveLearner(index).teach()
        yield index


def learning_curves(
    data: Dataset,
    start: TASHIndex,
    conditions: Sequence[Condition],
    seeds: int,
    measure: Callable[[TASHIndex], Sequence[float]],
) -> dict[str, Array]:
    """For each condition, (seeds, budgets, measures)."""
    return {
        condition.name: np.array(
            [list(map(measure, refined_copies(data, start, condition, seed))) for seed in range(seeds)]
        )
        for condition in conditions
    }


def labelled_sets(
    description: str, rows: int, queries: int, arguments: Sequence[str] | None
) -> tuple[Iterator[Dataset], int]:
    """The sets that the command line names, and its number of seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sets", nargs="*", default=["fashion", "wordnet"], help="sets or HDF5 files with classes"
    )
    parser.add_argument("--rows", type=int, default=rows)
    parser.add_argument("--queries", type=int, default=queries)
    parser.add_argument("--seeds", type=int, default=3)
    add_data_option(parser)
    options = parser.parse_args(arguments)

    def checked(name: str) -> Dataset:
        data = load(name, options.data).subset(options.rows, options.queries)
        if data.train_labels is None:
            parser.error(f"{name} has no class labels")
        return data

    return map(checked, options.sets), options.seeds


def report(data: Dataset, seeds: int) -> str:
    def measure(index: TASHIndex) -> list[float]:
        scores, found = index.search(data.test, 10)
        hits = same_class(data, found)
        return [hits[:, 0].mean(), hits.mean(), recall(data, found), np.median(scores[:, -1])]

    start = build(data.train, data.metric)
    before = measure(start)
    rows = [["none", *[f"{before[0]:.3f} / {before[1]:.3f}"] * len(BUDGETS), "", f"{before[2]:.2f}", "1.00"]]
    for name, runs in learning_curves(data, start, CONDITIONS, seeds, measure).items():
        means = runs.mean(axis=0)
        worst = (runs[..., :2] - before[:2]).min()
        curve = [f"{first:.3f} / {tenth:.3f}" for first, tenth in means[:, :2]]
        rows.append([name, *curve, f"{worst:+.3f}", f"{means[-1, 2]:.2f}", f"{means[-1, 3] / before[3]:.2f}"])
    header = [
        "Questions",
        *(f"{budget:,}" for budget in BUDGETS),
        "Worst change",
        "Old neighbours",
        "Tenth score",
    ]
    return markdown_table(header, rows)


def main(arguments: Sequence[str] | None = None) -> None:
    sets, seeds = labelled_sets(__doc__, 60_000, 5000, arguments)
    print(hardware())
    for data in sets:
        print(f"\n{data.name}: precision at 1 / at 10, by labels\n\n{report(data, seeds)}", flush=True)
