"""The columns, and the filters on them that each cell of the table draws."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tash_index.base.arrays import Array

SHARES = (0.5, 0.1, 0.025, 0.01, 0.001, 0.0001)
KINDS = ("equality", "range", "conjunction")
ORDERS = ("random", "topical")

_LEAF_ROWS = 32
_AXIS_SAMPLE, _AXIS_ROUNDS = 2000, 4

Filter = dict[str, Any]


def topical_ranks(x: Array) -> Array:
    """Each row's place in an order that halves the rows again and again along their main axis.

    So any run of places is a topic, of whatever size.
    """
    rng = np.random.default_rng(0)
    order = np.arange(len(x))
    parts = [order]
    while parts:
        rows = parts.pop()
        if len(rows) > _LEAF_ROWS:
            sample = x[rng.choice(rows, min(len(rows), _AXIS_SAMPLE), replace=False)]
            sample -= sample.mean(axis=0)
            axis = sample[0]
            for _ in range(_AXIS_ROUNDS):
                axis = (sample @ axis) @ sample
                axis /= np.linalg.norm(axis) or 1
            rows[:] = rows[np.argsort(x[rows] @ axis)]
            parts += np.array_split(rows, 2)
    return np.argsort(order)


class Cell(NamedTuple):
    """Filters that each keep `share` of the rows, which lie at random or on one topic."""

    order: str
    kind: str
    share: float

    @property
    def name(self) -> str:
        return f"{self.order}-{self.kind}-{self.share}"

    @property
    def groups(self) -> int:
        """The distinct values of the column that is tested for equality."""
        return round(1 / self.share) if self.kind == "equality" else int(1 / math.sqrt(self.share) + 0.6)

    def filters(self, rows: int, count: int) -> list[Filter]:
        """Tenants come again, as they do in a service. Ranges are nearly all distinct."""
        rng = np.random.default_rng(0)
        column = f"{self.order}{self.groups}"
        groups = rng.integers(self.groups, size=count).tolist()
        if self.kind == "equality":
            return [{column: group} for group in groups]
        width = max(round(rows * self.share * (self.groups if self.kind == "conjunction" else 1)), 1)
        ranges = [
            {"$gte": low, "$lt": low + width} for low in rng.integers(rows - width + 1, size=count).tolist()
        ]
        if self.kind == "range":
            return [{self.order: bounds} for bounds in ranges]
        return [{column: group, "price": bounds} for group, bounds in zip(groups, ranges, strict=True)]


def all_cells() -> Iterator[Cell]:
    return (Cell(order, kind, share) for order in ORDERS for kind in KINDS for share in SHARES)


def columns_for(topical: Array) -> dict[str, Array]:
    rows = len(topical)
    rng = np.random.default_rng(0)
    columns = {"topical": topical, "random": rng.permutation(rows), "price": rng.permutation(rows)}
    for cell in all_cells():
        columns[f"{cell.order}{cell.groups}"] = columns[cell.order] * cell.groups // rows
    return {name: values.astype(np.int32) for name, values in columns.items()}


def mask_of(filter: Filter, columns: dict[str, Array]) -> Array:
    """By NumPy alone, for the peers and for judging."""
    tests = [
        (columns[name] >= test["$gte"]) & (columns[name] < test["$lt"])
        if isinstance(test, dict)
        else columns[name] == test
        for name, test in filter.items()
    ]
    return np.logical_and.reduce(tests)
