"""The paper's model (6), minimised over A, D, P and Q in turn:

    ½‖DA − PX‖² + λΣ‖aᵢ‖∞ + (β/2)(‖QᵀPX − X‖² + ‖P − Q‖²),   ‖dⱼ‖ ≤ 1,  QQᵀ = I

X is given in its principal axes, where XXᵀ is diagonal, so the P and Q steps invert nothing.
Matrices have the paper's shapes, except that samples are rows: `x` is Xᵀ and `codes` is Aᵀ.
"""

import numpy as np

from ...base.arrays import Array, squared_lengths
from ...base.parallel import cross_product, map_chunks, map_rows
from . import antisparse

CHUNK_ROWS = 960
_COLUMNS_PER_BLOCK = 64
_DICTIONARY_SWEEPS = 3
_START_RIDGE = 1e-2
_START_ROWS = 4096


def product(x: Array, matrix: Array) -> Array:
    """`x @ matrix` in float32, over fixed chunks of rows."""
    narrow = matrix.astype(np.float32)
    return map_rows(lambda rows: rows @ narrow, x, CHUNK_ROWS)


def nearest_orthonormal(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


class Training:
    """The four variables, and one method to improve each. Use it under `serial_blas`."""

    def __init__(self, x: Array, energies: Array, dictionary: Array, lam: float, beta: float) -> None:
        self.x, self.energies, self.lam, self.beta = x, energies, lam, beta
        self.dictionary = dictionary
        self.projection = self.anchor = np.eye(len(dictionary), x.shape[1])  # P and Q start as PCA
        self.targets = np.ascontiguousarray(x[:, : len(dictionary)])
        self.penalty = antisparse.usual_penalty(self.targets, dictionary.shape[1], lam)
        self.state = product(self.targets, antisparse.gain_matrix(dictionary, self.penalty))
        self.codes = np.zeros_like(self.state)

    def update_codes(self, steps: int) -> None:
        """Problem (8), from the last round's state. A row keeps its old code unless the new one is better."""
        gain = antisparse.gain_matrix(self.dictionary, self.penalty)
        solver = antisparse.Solver(self.dictionary, gain, self.lam, self.penalty)
        atoms = self.dictionary.T.astype(np.float32)

        def improve(rows: slice) -> None:
            targets, old = self.targets[rows], self.codes[rows]
            solution = solver.solve(targets, self.state[rows], steps)
            self.state[rows], new = solution.state, solution.values()
            better = self._costs(new, atoms, targets) < self._costs(old, atoms, targets)
            np.copyto(old, new, where=better[:, None])

        map_chunks(improve, len(self.x), CHUNK_ROWS)

    def update_dictionary(self, sweeps: int = _DICTIONARY_SWEEPS) -> None:
        """Problem (9), by exact minimisation over one column at a time."""
        gram, wanted = cross_product(self.codes, self.codes), cross_product(self.codes, self.targets)
        atoms = self.dictionary.T.copy()
        for _ in range(sweeps):
            for first in range(0, len(atoms), _COLUMNS_PER_BLOCK):
                block = slice(first, first + _COLUMNS_PER_BLOCK)
                _update_atoms(atoms[block], gram[block, block], wanted[block] - gram[block] @ atoms)
        self.dictionary = atoms.T

    def update_projection(self) -> None:
        """Equation (10)."""
        pull = self.dictionary @ cross_product(self.codes, self.x)
        pull += self.beta * self.anchor * (self.energies + 1)
        self.projection = pull / ((1 + self.beta) * self.energies + self.beta)
        self.targets = product(self.x, self.projection.T)

    def update_anchor(self) -> None:
        """Problem (11). It is a Procrustes problem, whose global solution is one SVD."""
        self.anchor = nearest_orthonormal(self.projection * (self.energies + 1))

    def objective(self) -> float:
        """The value of (6), per row."""
        atoms = self.dictionary.T.astype(np.float32)

        def total(rows: slice) -> float:
            return self._costs(self.codes[rows], atoms, self.targets[rows]).sum(dtype=np.float64)

        coding = sum(map_chunks(total, len(self.x), CHUNK_ROWS))
        p, q = self.projection, self.anchor
        lost = self.energies @ (1 + (p * (p - 2 * q)).sum(axis=0))  # ‖QᵀPX − X‖², as QQᵀ = I
        return float(coding + self.beta / 2 * (lost + ((p - q) ** 2).sum())) / len(self.x)

    def encoder_matrices(self, steps: int) -> tuple[Array, Array]:
        """The solver's gain, and the linear map from a target to the state nearest its fixed point."""
        gain = antisparse.gain_matrix(self.dictionary, self.penalty)
        solver = antisparse.Solver(self.dictionary, gain, self.lam, self.penalty)
        stride = max(1, len(self.x) // max(_START_ROWS, 16 * len(gain)))
        targets, states = self.targets[::stride].copy(), self.state[::stride].copy()

        def settle(rows: slice) -> None:
            states[rows] = solver.solve(targets[rows], states[rows], steps).state

        map_chunks(settle, len(targets), CHUNK_ROWS)
        gram = cross_product(targets, targets) + _START_RIDGE * np.eye(len(gain))
        start = np.linalg.solve(gram, cross_product(targets, states) + _START_RIDGE * gain)
        return gain, start.astype(np.float32)

    def _costs(self, codes: Array, atoms: Array, targets: Array) -> Array:
        errors = codes @ atoms - targets
        return squared_lengths(errors) / 2 + self.lam * np.abs(codes).max(axis=1)


def _update_atoms(atoms: Array, gram: Array, slopes: Array) -> None:
    """Move each row of `atoms` to its best place in the unit ball. `slopes` is minus the gradient."""
    moves = np.zeros_like(atoms)
    for j in np.flatnonzero(gram.diagonal() > 0):
        free = atoms[j] + (slopes[j] - gram[j] @ moves) / gram[j, j]
        moves[j] = free / max(1.0, (free @ free) ** 0.5) - atoms[j]
    atoms += moves
