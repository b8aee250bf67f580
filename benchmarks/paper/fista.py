"""The yardstick for the fast encoder: plain FISTA on problem (7), built from the same compiled parts."""

from functools import partial

import numpy as np

from tash_index.base.arrays import Array, aligned_zeros
from tash_index.base.parallel import map_rows
from tash_index.encoder.tash import TASH
from tash_index.encoder.tash.training import CHUNK_ROWS
from tash_index.kernels.antisparse import ROWS_PER_TILE, clip_level
from tash_index.kernels.matmul import PANEL, FixedMatrix, accumulate
from tash_index.kernels.simd.compiler import jit
from tash_index.kernels.simd.vector import load, maximum, minimum, store

from .protocol import Encoder


@partial(jit, nogil=True)
def _descend(pulls: Array, shrink: Array, excess: float, steps: int, room: Array, out: Array) -> None:
    """A gradient step from y is `y @ shrink + pulls`. `out` gets the last one, which has the signs of a."""
    ahead, current, width = room[0], room[1], pulls.shape[1]
    for top in range(0, len(pulls), ROWS_PER_TILE):
        pull, moved = pulls[top : top + ROWS_PER_TILE], out[top : top + ROWS_PER_TILE]
        room[:] = 0
        levels, pace = np.zeros(len(pull), np.float32), 1.0
        for _ in range(steps):
            for offset in range(0, pull.size, PANEL):
                store(moved, offset, load(pull, offset, PANEL))
            accumulate(ahead, shrink, moved, len(pull), np.int64(0), len(shrink) - 1, range(shrink.shape[1]))
            last_pace, pace = pace, (1 + np.sqrt(1 + 4 * pace * pace)) / 2
            momentum = np.float32((last_pace - 1) / pace)
            for row in range(len(pull)):
                levels[row] = clip_level(moved, row, excess, levels[row])
            for row in range(len(pull)):
                for offset in range(row * width, (row + 1) * width, PANEL):
                    new = maximum(minimum(load(moved, offset, PANEL), levels[row]), -levels[row])
                    store(ahead, offset, new + (new - load(current, offset, PANEL)) * momentum)
                    store(current, offset, new)


def fista_encoder(tash: TASH, steps: int) -> Encoder:
    """From a = 0 with the step 1/‖D‖². DᵀD is formed once, so a step is one matrix product."""
    dictionary, nbits = tash.dictionary_, tash.nbits
    rate = 1 / float(np.linalg.norm(dictionary, 2)) ** 2
    shrink = FixedMatrix(np.eye(nbits) - rate * dictionary.T @ dictionary).panels
    width = len(shrink) * PANEL
    pull = FixedMatrix(np.pad(rate * dictionary, ((0, 0), (0, width - nbits))))

    def encode(x: Array) -> Array:
        room, out = (aligned_zeros((*rows, width), np.float32) for rows in [(2, ROWS_PER_TILE), (len(x),)])
        _descend(pull.apply(tash.model_.targets(x)), shrink, rate * tash.lam_, steps, room, out)
        return np.packbits(out[:, :nbits] > 0, axis=1, bitorder="little")

    return lambda x: map_rows(encode, x, CHUNK_ROWS)
