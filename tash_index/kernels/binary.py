"""Choosing the bits b in {-1, +1} that minimise |u - Wb|², given the targets t = Wᵀu.

|b|² is constant, so μI may be added to WᵀW. With WᵀW + μI = RRᵀ and R upper triangular, the cost is
|R⁻¹t - Rᵀb|², whose j-th term depends only on bits 0 to j. Bits are decided in that order, each seeing
the error of those before it; then single bits are flipped for as long as that helps.
"""

import numpy as np

from ..base.arrays import Array
from .matmul import PANEL, accumulate
from .simd.compiler import inline, kernel, subroutine
from .simd.records import Record, array
from .simd.scratch import scratch
from .simd.spans import keep_alive, span
from .simd.vector import at_most, load, lowest_bit, multiply_add, store

_SWEEPS = 8  # a cap: nearly every row settles within three


class Factors(Record):
    """Square matrices, padded to a whole number of panels."""

    whiten: Array = array(np.float32, 4)  # R⁻ᵀ, as `matmul.pack` makes it
    feedback: Array = array(np.float32, 4)  # -R
    colour: Array = array(np.float32, 4)  # Rᵀ
    gram: Array = array(np.float32, 2)  # WᵀW, row by row
    diagonal: Array = array(np.float32)  # of WᵀW; infinite in the padding
    ridge: float  # μ


@inline
def _times_lower(a: Array, panels: Array, out: Array) -> None:
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = 0
    for panel in range(len(panels)):
        accumulate(a, panels, out, len(a), panel, panel, range(panel * PANEL, a.shape[1]))


@subroutine
def _decide(errors: Array, feedback: Array, bits: Array) -> None:
    rows, width = errors.shape
    for panel in range(len(feedback)):
        start = panel * PANEL
        accumulate(bits, feedback, errors, rows, panel, panel, range(start))
        for j in range(start, start + PANEL):
            effect = load(feedback, (panel * width + j) * PANEL, PANEL)
            for row in range(rows):
                bit = np.float32(1) if errors[row, j] > 0 else np.float32(-1)
                bits[row, j] = bit
                at = row * width + start
                store(errors, at, multiply_add(load(errors, at, PANEL), effect, bit))


@subroutine
def _flip(bits: Array, gradient: Array, gram: Array, diagonal: Array) -> None:
    width = len(bits)
    for _ in range(_SWEEPS):
        changed = False
        for start in range(0, width, PANEL):
            pending = -1
            while True:
                slack = load(diagonal, start, PANEL)
                slack = multiply_add(slack, load(bits, start, PANEL), load(gradient, start, PANEL))
                pending_gains = at_most(slack, np.float32(-1e-12)) & pending
                if not pending_gains:
                    break
                lane = lowest_bit(pending_gains)
                j, pending, changed = start + lane, -2 << lane, True
                change = bits[j] + bits[j]
                bits[j] = -bits[j]
                for at in range(0, width, PANEL):
                    column = load(gram, j * width + at, PANEL)
                    store(gradient, at, multiply_add(load(gradient, at, PANEL), column, change))
        if not changed:
            break


@kernel
def choose_bits(factors: Factors, targets: Array, bits: Array) -> None:
    """Fill `bits`, and replace `targets` by the gradients Wᵀ(u - Wb). Both are float32 (n, padded bits)."""
    errors = scratch(targets.shape, np.float32)
    ridge = np.float32(factors.ridge)
    _times_lower(span(targets), factors.whiten, span(errors))
    _decide(span(errors), factors.feedback, span(bits))
    _times_lower(span(errors), factors.colour, span(targets))
    for row in range(len(bits)):
        signs = span(bits)[row]
        gradient = span(targets)[row]
        for j in range(len(signs)):
            gradient[j] += ridge * signs[j]
        _flip(signs, gradient, factors.gram, factors.diagonal)
    keep_alive(errors)
