"""Around the choice of bits: residuals going in, standalone codes coming out."""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array
from .blocks import BIAS_UNIT, SCALE_SHIFT
from .norms import dot
from .simd.compiler import inline, kernel
from .simd.vector import reinterpret

_LEAST_SCALE = np.float32(1e-35)
_LEAST_COSINE = np.float32(0.3)
_LEAST_SCALE_PER_LENGTH = np.float32(0.55)  # keeps a bias within int16


class Estimator(NamedTuple):
    """With cos the cosine between a residual r and its decoded direction v:"""

    power: float  # the scale is |r| / |v| times cos to this power: 1 is least squares, -1 unbiased
    error_share: float  # the share of the squared coding error that L2 distances include


@kernel
def split_residuals(
    x: Array, centre: Array, origin: Array, spokes: Array, lists: Array, out: Array, facts: Array
) -> None:
    """Fill `out` with unit residuals, then anchors (centroid - origin), and `facts` with |r|, r·anchor."""
    for i in range(len(x)):
        row, spoke, residual, anchor = x[i], spokes[lists[i]], out[i], out[len(x) + i]
        for j in range(len(row)):
            residual[j] = row[j] - centre[j] - spoke[j]
        for j in range(len(row)):
            anchor[j] = centre[j] - origin[j] + spoke[j]
        length = np.sqrt(dot(residual, residual))
        facts[i, 0], facts[i, 1] = length, dot(residual, anchor)
        shrink = np.float32(1) / length if length > 0 else np.float32(0)
        for j in range(len(row)):
            residual[j] *= shrink


@inline
def _put(code: Array, at: int, size: int, value: int) -> None:
    for byte in range(size):
        code[at + byte] = value >> 8 * byte & 255


@kernel
def assemble_codes(
    bits: Array,
    gradients: Array,
    targets: Array,
    facts: Array,
    lists: Array,
    radii: Array,
    estimator: Estimator,
    is_l2: bool,
    codes: Array,
) -> None:
    """`targets` is Wᵀ times the output of `split_residuals`; `bits` and `gradients` are `choose_bits`'s."""
    code_bytes = codes.shape[1] - 8
    for i in range(len(codes)):
        for byte in range(code_bytes):
            packed = 0
            for bit in range(8):  # as `Frame.storage_order`
                packed |= (bits[i, np.uint64(bit * code_bytes + byte)] > 0) << bit
            codes[i, byte] = packed
        length, radius, overlap = facts[i, 0], radii[lists[i]], dot(bits[i], targets[i])
        decoded_length = np.sqrt(max(overlap - dot(bits[i], gradients[i]), np.float32(0.01)))
        cosine = min(max(overlap / decoded_length, _LEAST_COSINE), np.float32(1))
        per_length = max(np.float32(cosine**estimator.power) / decoded_length, _LEAST_SCALE_PER_LENGTH)
        stored = reinterpret(max(length * per_length, _LEAST_SCALE), np.int32) + (1 << SCALE_SHIFT - 1)
        stored >>= SCALE_SHIFT
        scale = np.float64(reinterpret(np.int32(stored << SCALE_SHIFT), np.float32))
        along_anchor = dot(bits[i], targets[len(codes) + i])
        if is_l2:
            counted = length * length * (1 - (1 - estimator.error_share) * (1 - cosine * cosine))
            bias = (counted / scale + 2 * along_anchor) / (scale + radius)
        else:
            bias = (facts[i, 1] / scale - along_anchor) / max(radius, 1e-30)
        _put(codes[i], code_bytes, np.int64(2), ~stored)
        _put(
            codes[i],
            code_bytes + 2,
            np.int64(2),
            np.int64(min(max(bias / BIAS_UNIT, -32767), 32767) + 32768.5) - 32768,
        )
        _put(codes[i], code_bytes + 4, np.int64(4), np.int64(lists[i]))
