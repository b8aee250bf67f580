"""What a trained TASH needs in order to encode."""

from typing import Self

import numpy as np

from ...base import checks
from ...base.arrays import Array
from ...kernels.matmul import FixedMatrix
from ...storage import Tree, array_field
from .antisparse import Solution, Solver

MAX_STEPS = 100_000
LEAST_SCALE = 1e-18  # any accepted vector, divided by it, still fits float32


def bounded_field(tree: Tree, name: str, *shape: int | None) -> Array:
    """A float32 array of a saved model whose products with accepted vectors cannot overflow."""
    values = array_field(tree, name, np.float32, *shape)
    if not values.size or np.abs(values).max() > 2 * checks.MAX_MAGNITUDE:
        raise ValueError(f"{name} is empty or holds impossibly large values")
    return values


class TashModel:
    """Solves problem (7) for checked float32 rows, on the calling thread. No row affects another."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.mean = bounded_field(tree, "mean", None)
        self.projection = bounded_field(tree, "projection", None, len(self.mean))
        self.dictionary = bounded_field(tree, "dictionary", len(self.projection), None)
        self.nbits = checks.nbits(self.dictionary.shape[1])
        self.scale = checks.real(tree["scale"], "scale", LEAST_SCALE, 1 / LEAST_SCALE)
        self.lam = checks.real(tree["lam"], "lam", 0, checks.MAX_MAGNITUDE)
        self.steps = checks.integer(tree["steps"], "steps", 0, MAX_STEPS)
        penalty = checks.real(tree["penalty"], "penalty", 1e-6, 1e6)
        gain, start = (bounded_field(tree, name, *self.dictionary.shape) for name in ("gain", "start"))
        self._project = FixedMatrix(self.projection.T / np.float32(self.scale))
        self._start = FixedMatrix(start)
        self._solver = Solver(self.dictionary, gain, self.lam, penalty)

    def tree(self) -> Tree:
        return dict(self._tree)

    def __reduce__(self) -> tuple[type[Self], tuple[Tree]]:
        return type(self), (self._tree,)  # packed matrices suit one CPU only

    def targets(self, x: Array) -> Array:
        """Px for each centred and scaled row: float32 (n, dim)."""
        return self._project.apply(x - self.mean)

    def solve(self, x: Array) -> Solution:
        targets = self.targets(x)
        return self._solver.solve(targets, self._start.apply(targets), self.steps)

    def encode(self, x: Array) -> Array:
        """The solutions' signs: uint8 (n, nbits / 8), lowest bit first."""
        targets = self.targets(x)
        signs = self._solver.signs(targets, self._start.apply(targets), self.steps)
        return np.packbits(signs, axis=1, bitorder="little")
