"""The space in which distances are measured: the user's, or one learned from labelled pairs."""

import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ..base.arrays import Array, writable
from ..base.metrics import Metric
from ..base.parallel import serial_blas
from ..kernels.matmul import FixedMatrix
from ..kernels.norms import normalise
from ..storage import Tree, array_field


class ScoreScale(NamedTuple):
    """A rising, piecewise linear function that puts a learned space's scores on the scale users know.

    Scores are as stores give them, lower being nearer. Past either end, they move as far as that end does.
    """

    measured: Array  # float64 (knots,), strictly ascending
    reported: Array  # the same

    @classmethod
    def restore(cls, tree: Tree | None) -> Self | None:
        if tree is None:
            return None
        measured = array_field(tree, "measured", np.float64, None)
        reported = array_field(tree, "reported", np.float64, len(measured))
        if not len(measured) or not (np.diff([measured, reported]) > 0).all():
            raise ValueError("the learned scale of scores does not rise")
        return cls(measured, reported)


class QueryMap(NamedTuple):
    """g ↦ g @ matrix + shift, for a query g that is already in the items' space."""

    matrix: Array  # float32 (d, d)
    shift: Array  # float32 (d,)
    scale: ScoreScale | None = None  # for these queries' scores, in place of the items' scale

    @classmethod
    def restore(cls, tree: Tree | None, d: int) -> Self | None:
        if tree is None:
            return None
        matrix = array_field(tree, "matrix", np.float32, d, d)
        return cls(matrix, array_field(tree, "shift", np.float32, d), ScoreScale.restore(tree["scale"]))


class Space:
    """f(x) = (x - origin) @ matrix, then scaled to unit length for cosine. No matrix means f(x) = x.

    Items lie at f(x). Queries do too, unless clicks have taught them a `query_map`, which follows f.
    """

    def __init__(
        self,
        metric: Metric,
        d: int,
        matrix: Array | None = None,
        origin: Array | None = None,
        scale: ScoreScale | None = None,
    ) -> None:
        """`matrix` is float32 (d, d) and `origin` float32 (d,)."""
        self.metric = metric
        self.matrix = matrix
        self.origin = np.zeros(d, np.float32) if origin is None else origin
        self.scale = scale
        self.query_map: QueryMap | None = None
        self._for_queries: FixedMatrix  # the query map's matrix, if there is one
        self.is_identity = matrix is None and metric != "cosine"
        if matrix is not None:
            self._forward = FixedMatrix(matrix)
            self._backward = FixedMatrix(matrix.T)

    @property
    def is_learned(self) -> bool:
        """Whether labels have changed where items or queries lie."""
        return self.matrix is not None or self.query_map is not None

    def with_query_map(self, query_map: QueryMap | None) -> Self:
        other = copy.copy(self)
        other.query_map = query_map
        if query_map is not None:
            other._for_queries = FixedMatrix(query_map.matrix)
        return other

    def for_items(self) -> Self:
        """The space in which to search with stored items, as a neighbour graph does."""
        return self if self.query_map is None else self.with_query_map(None)

    def _linear(self, x: Array) -> Array:
        return writable(x) if self.matrix is None else self._forward.apply(x - self.origin)

    def apply(self, x: Array) -> Array:
        """f of each row, as a writable array. A zero vector stays zero."""
        return self._finished(self._linear(x))

    def _finished(self, mapped: Array) -> Array:
        return _normalised(mapped)[0] if self.metric == "cosine" else mapped

    def apply_to_queries(self, x: Array) -> Array:
        """The points from which searches for these rows start, as a writable array."""
        if self.query_map is None:
            return self.apply(x)
        return self._finished(self._for_queries.apply(self.apply(x)) + self.query_map.shift)

    def reported(self, scores: Array) -> Array:
        """A search's float32 scores, lower being nearer, on the user's scale. Padding stays as it is."""
        scale = self.scale if self.query_map is None else self.query_map.scale
        if scale is None:
            return scores
        shifts = np.interp(scores, scale.measured, scale.reported - scale.measured)
        return (scores + shifts).astype(np.float32)

    def lengths(self, x: Array) -> Array:
        """The length of each mapped row, before any scaling."""
        return _normalised(self._linear(x))[1]

    def pull_back(self, mapped: Array) -> Array:
        """Rows p with p·(x - origin) = mapped·((x - origin) @ matrix)."""
        return mapped if self.matrix is None else self._backward.apply(mapped)

    def invert(self, mapped: Array) -> Array:
        """Vectors of the user's space that f takes to `mapped`."""
        return mapped if self.matrix is None else self._inverse.apply(mapped) + self.origin

    @cached_property
    def _inverse(self) -> FixedMatrix:
        with serial_blas():
            return FixedMatrix(np.linalg.pinv(np.asarray(self.matrix, np.float64)))

    def tree(self) -> Tree:
        parts = {"scale": self.scale, "query_map": self.query_map}
        learned = {name: as_tree(part) for name, part in parts.items() if part is not None}
        return learned if self.matrix is None else {"matrix": self.matrix, "origin": self.origin} | learned

    @classmethod
    def restore(cls, tree: Tree, metric: Metric, d: int) -> Self:
        if tree.keys() <= {"query_map"}:
            space = cls(metric, d)
        else:
            matrix = array_field(tree, "matrix", np.float32, d, d)
            origin = array_field(tree, "origin", np.float32, d)
            space = cls(metric, d, matrix, origin, ScoreScale.restore(tree.get("scale")))
        return space.with_query_map(QueryMap.restore(tree.get("query_map"), d))


def as_tree(value: Any) -> Any:
    """`value` with each named tuple in it as a dict."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    return {name: as_tree(part) for name, part in value.items()} if isinstance(value, dict) else value


def _normalised(x: Array) -> tuple[Array, Array]:
    units = np.empty_like(x)
    lengths = np.empty(len(x), np.float32)
    normalise(x, units, lengths)
    return units, lengths
