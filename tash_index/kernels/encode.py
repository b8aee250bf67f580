"""Vectors to codes in one call, so that a single row costs little more than its share of a batch.

`encoder/lists/model.py` explains the model, and `blocks.py` the layout of a code.
"""

import numpy as np

from ..base.arrays import Array
from .binary import Factors, choose_bits
from .blocks import BIAS_UNIT, TRAILING_BYTES, decode_scales, encode_scale
from .norms import dot
from .project import Projection, Projector, project_rows
from .simd.compiler import inline, kernel, subroutine
from .simd.records import Record, array
from .simd.scratch import scratch
from .simd.spans import keep_alive, span
from .simd.vector import greater, lesser, splat, sum_lanes

_LEAST_SCALE = np.float32(1e-35)  # a normal float32, as a scale's field needs
_LEAST_COSINE = 0.3  # dividing by less would let a badly coded row swamp every estimate
_LEAST_SCALE_PER_LENGTH = 0.55  # keeps a bias within int16
_LENGTH, _ALONG_ANCHOR = range(2)  # what is measured of a residual r: |r| and r·anchor


class Encoder(Record):
    columns: Projector  # multiplies by W
    factors: Factors
    centre: Array = array(np.float32)  # (d,)
    origin: Array = array(np.float32)  # (d,)
    centred: Array = array(np.float32, 2)  # (lists, d): the centroids less the centre
    radii: Array = array(np.float32)  # (lists,)
    is_l2: bool


@subroutine
def _split(encoder: Encoder, row: Array, number: int, unit: Array, anchor: Array, measures: Array) -> None:
    """Fill in a row's unit residual in list `number`, its anchor (centroid - origin), and their measures."""
    centre = encoder.centre
    origin = encoder.origin
    centred = encoder.centred[number]
    for j in range(len(row)):
        unit[j] = row[j] - centre[j] - centred[j]
    for j in range(len(row)):
        anchor[j] = centre[j] - origin[j] + centred[j]
    length = np.sqrt(dot(unit, unit))
    measures[_LENGTH] = length
    measures[_ALONG_ANCHOR] = dot(unit, anchor)
    shrink = np.float32(1) / length if length > 0 else np.float32(0)
    for j in range(len(row)):
        unit[j] *= shrink


@inline
def _put_word(code: Array, at: int, value: int) -> None:
    code[at] = value & 255
    code[at + 1] = value >> 8 & 255


@subroutine
def _assemble(
    encoder: Encoder,
    number: int,
    bits: Array,
    gradient: Array,
    targets: Array,
    measures: Array,
    estimator: Array,
    code: Array,
) -> None:
    """Write one row's code. `targets` is (2, width): Wᵀ times its unit residual u, and times its anchor."""
    code_bytes = len(code) - TRAILING_BYTES
    bits = bits[: 8 * code_bytes]  # the padding's bits and gradients mean nothing
    for byte in range(code_bytes):
        packed = 0
        for bit in range(8):  # as `Frame.storage_order`
            packed |= (bits[bit * code_bytes + byte] > 0) << bit
        code[byte] = packed

    # With v = Wb: the scale is |r| / |v| times a power of the cosine between r and v.
    length = np.float64(measures[_LENGTH])
    overlap = dot(bits, targets[0])
    decoded_length = np.sqrt(greater(overlap - dot(bits, gradient), 0.01))
    cosine = lesser(greater(overlap / decoded_length, _LEAST_COSINE), 1.0)
    per_length = greater(cosine ** estimator[0] / decoded_length, _LEAST_SCALE_PER_LENGTH)
    stored = encode_scale(greater(np.float32(length * per_length), _LEAST_SCALE))
    scale = np.float64(sum_lanes(decode_scales(splat(stored, 1))))

    radius = encoder.radii[number]
    along_anchor = dot(bits, targets[1])
    if encoder.is_l2:
        counted = length * length * (1 - (1 - estimator[1]) * (1 - cosine * cosine))
        bias = (counted / scale + 2 * along_anchor) / (scale + radius)
    else:
        bias = (measures[_ALONG_ANCHOR] / scale - along_anchor) / greater(radius, 1e-30)
    units = lesser(greater(bias / BIAS_UNIT, -32767.0), 32767.0)
    _put_word(code, code_bytes, np.int64(stored))
    _put_word(code, code_bytes + 2, np.int64(units + 32768.5) - 32768)
    _put_word(code, code_bytes + 4, number)
    _put_word(code, code_bytes + 6, number >> 16)


@kernel
def encode(
    encoder: Encoder, projection: Projection, x: Array, lists: Array, estimators: Array, codes: Array
) -> None:
    """Code each row of float32 (n, d) `x` in each of its int32 (n, copies) `lists`.

    `estimators` is float64 (m, 2), rows of `model.Estimator`, and `codes` uint8 (m, n · copies, size).
    """
    count = lists.size
    copies = lists.shape[1]
    width = len(encoder.columns.matrix.scales)
    parts = scratch((2 * count, x.shape[1]), np.float32)
    targets = scratch((2 * count, width), np.float32)
    measures = scratch((count, 2), np.float32)
    bits = scratch((count, width), np.float32)
    gradients = scratch((count, width), np.float32)
    for i in range(count):
        number = np.int64(span(lists)[i // copies, i % copies])
        _split(
            encoder,
            span(x)[i // copies],
            number,
            span(parts)[2 * i],
            span(parts)[2 * i + 1],
            span(measures)[i],
        )
    project_rows(encoder.columns, projection, parts, targets)
    for i in range(count):
        for j in range(width):
            span(gradients)[i, j] = span(targets)[2 * i, j]
    choose_bits(encoder.factors, gradients, bits)
    for trial in range(len(estimators)):
        for i in range(count):
            _assemble(
                encoder,
                np.int64(span(lists)[i // copies, i % copies]),
                span(bits)[i],
                span(gradients)[i],
                span(targets)[2 * i :],
                span(measures)[i],
                span(estimators)[trial],
                span(codes)[trial, i],
            )
    keep_alive(parts, targets, measures, bits, gradients)
