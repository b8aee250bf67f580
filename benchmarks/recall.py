"""Whether the recall target holds for every kind of search, on each real set.

`python -m benchmarks recall [SET ...]` builds with the defaults, and prints the recall that each case reaches
at each target. The truth is a float64 search in NumPy. Nothing is timed.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import faiss
import numpy as np

from tash_index import SearchParameters, TASHIndex, build
from tash_index.base.arrays import Array

from .batch import blended
from .datasets import SETS, Dataset, add_data_option, all_scores, load, short_name
from .timing import markdown_table

TARGETS = (0.90, 0.95, 0.99)
TOLERANCE = 0.02

_QUERIES, _QUERIES_FOR_ONE = 600, 3000  # for a standard error of about 0.005
_TOPICS = 20
_WINDOW_STEPS = 10


class Case(NamedTuple):
    """Searches of an index whose item with id i is `x[i]`."""

    searched: TASHIndex
    x: Array
    queries: Array
    k: int = 10
    allowed: Sequence[Array] = ()  # the ids that each filter allows; the queries take turns with them
    present: Array | None = None  # the ids in the index, if not all


def recalls(case: Case) -> list[float]:
    """At each of the `TARGETS`. A tie with the k-th true neighbour counts as a hit."""
    hits = np.zeros(len(TARGETS))
    filters: Sequence[Array | None] = case.allowed or [None]
    for turn, allowed in enumerate(filters):
        queries = case.queries[turn :: len(filters)]
        ids = next(ids for ids in (allowed, case.present, np.arange(len(case.x))) if ids is not None)
        asked = [SearchParameters(target_recall=target) for target in TARGETS]
        found = np.hstack(
            [case.searched.search(queries, case.k, params=one, filter=allowed)[1] for one in asked]
        )
        assert np.isin(found, ids).all()
        places = np.searchsorted(ids, found)
        for scores in all_scores(case.x[ids], queries, case.searched.metric):
            kth = np.partition(scores, case.k - 1, axis=1)[:, case.k - 1 : case.k]
            good = np.take_along_axis(scores, places[: len(scores)], 1) <= kth + 1e-13 * np.abs(kth)
            hits += good.reshape(len(scores), len(TARGETS), case.k).sum(axis=(0, 2))
            places = places[len(scores) :]
    return list(hits / (len(case.queries) * case.k))


class Cases:
    """Each public method gives some named cases."""

    def __init__(self, data: Dataset, rows: int) -> None:
        self._rng = np.random.default_rng(0)
        self._x = data.train[:rows]
        self._many_queries = data.test
        self._queries = data.test[:_QUERIES]
        self._metric = data.metric
        means = faiss.Kmeans(data.d, _TOPICS, niter=10, spherical=data.metric != "l2", seed=1)
        means.train(self._x)
        self._topics = means.assign(self._x)[1]
        self._query_topics = means.assign(data.test)[1]

    def _built(self, x: Array) -> TASHIndex:
        return build(x, self._metric)

    def _near(self, centres: Array, share: float) -> Array:
        """Each of the (n, d) centres, moved by a `share` of a difference between two rows."""
        a, b = self._x[self._rng.integers(len(self._x), size=(2, len(centres)))]
        return centres + np.float32(share) * (a - b)

    def unchanged(self) -> Iterator[tuple[str, Case]]:
        usual = Case(self._built(self._x), self._x, self._queries)
        yield "k = 10", usual
        yield "k = 1", usual._replace(k=1, queries=self._many_queries)
        yield "k = 100", usual._replace(k=100, queries=self._queries[:200])
        yield "k = 1,000", usual._replace(k=1000, queries=self._queries[:100])
        single = [
            rows for topic in range(_TOPICS) if len(rows := np.flatnonzero(self._topics == topic)) > 100
        ]
        yield "Topic, 5%", usual._replace(allowed=single)
        several = [np.flatnonzero((self._topics + shift) % _TOPICS < 6) for shift in range(0, _TOPICS, 4)]
        yield "Topics, 30%", usual._replace(allowed=several)
        yield "Random 5%", usual._replace(allowed=[np.flatnonzero(self._rng.random(len(self._x)) < 0.05)])
        blends = self._many_queries[self._rng.integers(len(self._many_queries), size=(2, _QUERIES))].mean(
            axis=0
        )
        yield "Blended queries", usual._replace(queries=blends)
        noise = self._rng.standard_normal(self._queries.shape, np.float32) * self._x[:5000].std(axis=0)
        yield "Noisy queries", usual._replace(queries=self._queries + noise)

        # These change the index, so they come last.
        x = self._x
        for name, count in (("Small burst", 1000), ("Burst", len(x) // 4)):
            burst = self._near(np.tile(x[count], (count + _QUERIES, 1)), 0.1)
            usual.searched.add(burst[:count])
            x = np.vstack([x, burst[:count]])
            yield name, Case(usual.searched, x, burst[count:])

    def sliding_window(self) -> Iterator[tuple[str, Case]]:
        """Half of the topics are built; the others then arrive in steps, while the first leave."""
        order = np.argsort(self._topics, kind="stable")
        x, half = self._x[order], len(order) // 2
        index = self._built(x[:half])
        for old in np.array_split(np.arange(half), _WINDOW_STEPS):
            index.add(x[half + old])
            index.remove_ids(old)
        queries = self._many_queries[self._query_topics > self._topics[order[half]]][:_QUERIES]
        yield "Sliding window", Case(index, x, queries, present=np.arange(half, 2 * half))

    def copies(self) -> Iterator[tuple[str, Case]]:
        copied = np.repeat(self._x[: len(self._x) // 24], 12, axis=0)
        relatives = blended(self._x[: len(self._x) // 40], len(self._x), 0)
        for name, x in (
            ("Copies", copied),
            ("Near copies", self._near(copied, 0.03)),
            ("Relatives", relatives),
        ):
            yield name, Case(self._built(x), x, self._queries)

    def awkward_units(self) -> Iterator[tuple[str, Case]]:
        both = np.vstack([self._queries, self._x[: len(self._x) // 2]])
        centred = (both - both.mean(axis=0)) / both.std()
        axes = np.linalg.svd(centred[:2000], full_matrices=False).Vh[:24].T
        places = self._rng.uniform(-150, 150, (_TOPICS, 2))[
            np.r_[self._query_topics[:_QUERIES], self._topics][: len(both)]
        ]
        forms = {
            "Coordinates": (places + 0.01 * centred @ axes[:, :2], "l2"),
            "Mixed units": (
                centred @ axes * self._rng.permutation(np.logspace(-2, 4, 24)) + 1e5 * np.eye(24)[0],
                "l2",
            ),
            "Near-parallel": (0.003 * centred + self._rng.standard_normal(both.shape[1]), "cosine"),
        }
        for name, (rows, metric) in forms.items():
            queries, x = np.split(rows.astype(np.float32), [len(self._queries)])
            yield name, Case(build(x, metric), x, queries)

    def growth(self) -> Iterator[tuple[str, Case]]:
        x = self._x[: len(self._x) // 2]
        index = self._built(x[:50])
        for part in np.array_split(x[50:], 25):
            index.add(part)
        yield "Grown from 50", Case(index, x, self._queries)
        index.retrain()
        yield "Then retrained", Case(index, x, self._queries)


GROUPS: dict[str, Callable[[Cases], Iterator[tuple[str, Case]]]] = {
    name: method for name, method in vars(Cases).items() if not name.startswith("_")
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET|FILE")
    parser.add_argument("--rows", type=int, default=120_000, help="the most rows of a set (%(default)s)")
    parser.add_argument("--cases", nargs="+", choices=GROUPS, default=GROUPS)
    add_data_option(parser)
    options = parser.parse_args(arguments)
    table: dict[str, dict[str, list[float]]] = {}
    for source in options.sets:
        data = load(source, options.data, _QUERIES_FOR_ONE)
        cases = Cases(data, options.rows)
        for group in options.cases:
            for name, case in GROUPS[group](cases):
                reached = table.setdefault(name, {})[short_name(data.name)] = recalls(case)
                print(
                    f"{short_name(data.name)}, {name}: {_cell(reached)} ({case.searched.rerank})", flush=True
                )
    names = list(next(iter(table.values())))
    print(
        markdown_table(["Case", *names], [[name, *map(_cell, row.values())] for name, row in table.items()])
    )
    shortfalls = np.array(TARGETS) - [reached for row in table.values() for reached in row.values()]
    print(
        f"{np.count_nonzero(shortfalls > TOLERANCE)} of {shortfalls.size} figures are over {TOLERANCE} short."
    )
    print(f"The worst is {shortfalls.max():.3f} short.")


def _cell(reached: list[float]) -> str:
    """A figure that misses its target by more than the tolerance is bold."""
    marks = [
        "**" if recall < target - TOLERANCE else "" for recall, target in zip(reached, TARGETS, strict=True)
    ]
    return " ".join(
        f"{mark}{recall:.3f}{mark}".replace("0.", ".") for recall, mark in zip(reached, marks, strict=True)
    )
