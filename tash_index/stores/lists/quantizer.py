"""What the inverted lists have learned: which lists a vector goes to, and its codes there."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ...base import checks
from ...base.arrays import Array
from ...base.parallel import serial_blas
from ...base.per_thread import PerThread
from ...encoder.lists.centroids import Routing
from ...encoder.lists.model import BinaryModel
from ...encoder.lists.training import Recipe, train_model
from ...kernels.clusters import choose_further
from ...kernels.pipeline import Workspace
from ...kernels.route import Router
from ...storage import Tree
from ..protocol import MOST_COPIES, Layout
from .groups import Groups

_LEAST_ROWS_PER_LIST = 32  # of training rows: with fewer, centroids follow single rows
_FIRST_SHORTLIST, _FIRST_VISITS = 256, 4096  # what a thread's working space starts with; it grows on demand

# Groups and further lists. The figures are the fastest that a sweep on text embeddings and SIFT found; speed
# is flat around each.
_GROUPED_ROWS = 100_000  # fewer are scanned faster than groups are
_GROUPED_BYTES = 250_000  # of centroids: a product with fewer costs less than groups do
_LEAST_GROUPED_LISTS = 512
_LISTS_PER_ROOT, _LEAST_ROWS_PER_GROUPED_LIST = 11, 64
_ROWS_FOR_MOST_COPIES = 500_000  # a third list helps the hardest queries, which dominate only here
_SPILLED_BYTES = 60_000  # of codes that a query needs: with no groups, a second list pays from there on
_LEAST_SPILLED_LISTS = 128
_CANDIDATES_PER_COPY = 8  # the nearest lists, among which a row's are chosen
_ORTHOGONALITY = 2.0  # SOAR's λ


def flat_nlist(layout: Layout, rows: int) -> float:
    """Balances scoring every centroid, which costs in proportion to d, against scanning `nbits` per row."""
    return max(min(3 * math.sqrt(rows * layout.nbits / (layout.d + 32)), rows / _LEAST_ROWS_PER_LIST), 1)


def grouped_nlist(layout: Layout, rows: int) -> float:
    """The lists if they are found through groups; 0 for an index that has no use for those."""
    if (
        not layout.manages_lists
        or rows < _GROUPED_ROWS
        or flat_nlist(layout, rows) * layout.d < _GROUPED_BYTES
    ):
        return 0
    return min(_LISTS_PER_ROOT * math.sqrt(rows), rows / _LEAST_ROWS_PER_GROUPED_LIST)


def copies_for(layout: Layout, rows: int) -> int:
    """The lists that hold each row, if it is to be in several."""
    is_cheap = layout.nbits < layout.d  # a code is then under an eighth of a row's bytes
    wanted = MOST_COPIES if is_cheap and rows >= _ROWS_FOR_MOST_COPIES else 2
    # Entries are numbered in 32 bits, and the index must have room to grow.
    return min(wanted, max(checks.MAX_ROWS // (4 * rows), 1))


def _scans_much(model: BinaryModel, rows: int) -> bool:
    """Whether neighbours lie so far apart that a second list for each row saves more than it costs."""
    lists = model.centroids.count
    scanned_bytes = model.needed_nprobe / lists * rows * model.code_size
    return not model.shells and lists >= _LEAST_SPILLED_LISTS and scanned_bytes >= _SPILLED_BYTES


def _routing(model: BinaryModel) -> Routing:
    return Routing(Groups.of(model).router(model)) if model.centroids.int7 else model.centroids.routing


class Quantizer:
    """A row's standalone code is `copies` codes end to end, that of its nearest list first."""

    def __init__(
        self, model: BinaryModel, groups: Groups | None = None, copies: int = 1, was_split: bool = False
    ) -> None:
        self.model = model
        self.groups = groups
        self.copies = copies
        self.was_split = was_split
        self.nlist = model.centroids.count
        self.totals = np.zeros(3, np.int64)  # of all searches so far: see `Plan`

    @classmethod
    def train(cls, layout: Layout, x: Array, expected_rows: int) -> Self:
        most = max(len(x) / _LEAST_ROWS_PER_LIST, 1)
        nlist = (
            layout.nlist
            if isinstance(layout.nlist, int)
            else round(min(flat_nlist(layout, expected_rows), most))
        )
        grouped = round(min(grouped_nlist(layout, expected_rows), most))
        reranked = layout.rerank is not None
        recipe = Recipe(
            layout.metric,
            layout.nbits,
            nlist,
            grouped if grouped >= _LEAST_GROUPED_LISTS else 0,
            reranked,
            layout.seed,
        )
        model, has_groups = train_model(x, recipe, _routing)
        if not has_groups or not model.centroids.int7:
            is_spilled = layout.manages_lists and _scans_much(model, expected_rows)
            return cls(model, None, copies_for(layout, expected_rows) if is_spilled else 1)
        with serial_blas():
            return cls(model, Groups.of(model), copies_for(layout, expected_rows))

    def ideal_nlist(self, layout: Layout, rows: int) -> float:
        """How many lists of this kind suit so many rows."""
        return (self.groups and grouped_nlist(layout, rows)) or flat_nlist(layout, rows)

    def with_lists(self, kept: Array, added: Array) -> Self:
        """See `Centroids.changed`. Codes in kept lists stay valid. Call it under `serial_blas`."""
        centroids = self.model.centroids.changed(kept, added)
        model = replace(
            self.model, centroids=centroids, needed_nprobe=min(self.model.needed_nprobe, centroids.count)
        )
        return type(self)(
            model, self.groups and Groups.of(model), self.copies, self.was_split or len(added) > 0
        )

    @cached_property
    def router(self) -> Router:
        return self.groups.router(self.model) if self.groups else self.model.router

    @cached_property
    def workspaces(self) -> PerThread[Workspace]:
        return PerThread(partial(Workspace.sized, self.router, _FIRST_SHORTLIST, _FIRST_VISITS))

    @cached_property
    def _routing(self) -> Routing:
        return Routing(self.router)

    def assign(self, x: Array) -> Array:
        """int32 (n, copies): the lists of each row of float32 (n, d) `x`."""
        if self.copies == 1:
            return self.model.nearest_list(x) if self.groups is None else self._routing.nearest(x)[0]
        centroids = self.model.centroids
        candidates = self._routing.nearest(x, min(_CANDIDATES_PER_COPY * self.copies, self.nlist))[0]
        lists = np.empty((len(x), self.copies), np.int32)
        choose_further(x, centroids.centre, centroids.centred, _ORTHOGONALITY, candidates, lists)
        return lists

    def encode(self, x: Array) -> Array:
        """uint8 (n, copies · model.code_size)."""
        x = np.ascontiguousarray(x)
        return self.model.encode(x, self.assign(x)).reshape(len(x), self.copies * self.model.code_size)

    def tree(self) -> Tree:
        return self.model.tree() | {
            "groups": self.groups.tree() if self.groups else {},
            "copies": self.copies,
            "was_split": self.was_split,
        }

    @classmethod
    def restore(cls, tree: Tree, layout: Layout) -> Self:
        model = BinaryModel.restore(tree, layout.metric, layout.d, layout.nbits)
        if layout.rerank is None and model.is_l2 != (layout.metric == "l2"):
            raise ValueError("the lists' model is of another metric")
        groups = Groups.restore(tree["groups"], model) if tree.get("groups") else None
        may_spill = layout.rerank is not None and not model.shells
        most_copies = min(MOST_COPIES, model.centroids.count) if may_spill else 1
        return cls(
            model,
            groups,
            checks.integer(tree.get("copies", 1), "copies", 1, most_copies),
            bool(tree.get("was_split")),
        )
