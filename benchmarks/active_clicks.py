"""What clicks do for fresh queries, on a set in which each query wants one item.

A simulated user reads down the unrefined index's results as far as their patience goes, and clicks the wanted
item if they meet it. The log holds that click and the results above it, and nothing of other searches.
"""

import argparse
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tash_index import TASHIndex, build, clone_index
from tash_index.base.arrays import Array

from .datasets import add_data_option, load
from .timing import hardware, markdown_table


class User(NamedTuple):
    patience: int  # results read
    wrong_share: float  # of the clicks, which go to any result read instead
    clicks: int  # the log ends here, or where the queries run out


USERS = (User(10, 0, 5000), User(50, 0, 500), User(50, 0, 5000), User(50, 0.1, 5000))


def click_log(shown: Array, wanted: Array, user: User) -> tuple[Array, Array]:
    """(query row, id) pairs, and whether each was clicked."""
    rng = np.random.default_rng(0)
    queries, ranks = (
        part[: user.clicks] for part in np.nonzero(shown[:, : user.patience] == wanted[:, None])
    )
    is_wrong = rng.random(len(ranks)) < user.wrong_share
    ranks[is_wrong] = rng.integers(user.patience, size=is_wrong.sum())
    search, rank = np.nonzero(np.arange(user.patience) <= ranks[:, None])
    return np.c_[queries[search], shown[queries[search], rank]], rank == ranks[search]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="sentences", help="its test_labels are the wanted rows")
    parser.add_argument("--fresh", type=int, default=2000, help="queries that are kept out of the log")
    add_data_option(parser)
    options = parser.parse_args(arguments)
    data = load(options.set, options.data)
    if data.test_labels is None or len(data.test) <= options.fresh:
        parser.error(f"{options.set} needs test_labels, and more than {options.fresh} queries")
    fresh, logged = np.split(data.test, [options.fresh])
    fresh_wanted, logged_wanted = np.split(data.test_labels, [options.fresh])

    def figures(index: TASHIndex) -> list[str]:
        scores, found = index.search(fresh, 10)
        hits = found == fresh_wanted[:, None]
        return [
            f"{value:.3f}" for value in (hits[:, 0].mean(), hits.any(axis=1).mean(), np.median(scores[:, -1]))
        ]

    start = build(data.train, data.metric)
    shown = start.search(logged, max(user.patience for user in USERS))[1]
    rows = [["0", "", "", *figures(start), ""]]
    for user in USERS:
        index = clone_index(start)
        pairs, clicked = click_log(shown, logged_wanted, user)
        began = time.process_time()
        index.refine(pairs, clicked, queries=logged)
        seconds = time.process_time() - began
        rows.append(
            [
                f"{clicked.sum():,}",
                str(user.patience),
                f"{user.wrong_share:.0%}",
                *figures(index),
                f"{seconds:.0f}",
            ]
        )
    header = ["Clicks", "Results read", "Wrong", "Hit rate at 1", "At 10", "Tenth score", "Core-seconds"]
    print(f"{hardware()}\n\n{data.name}\n\n{markdown_table(header, rows)}")
