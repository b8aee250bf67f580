"""Vectors to standalone codes and back, each in one call, so that a single row costs little more than its
share of a batch. `encoder/binary_model.py` explains the model."""

from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from .binary import Factors, choose_bits
from .blocks import BIAS_UNIT, BLOCK, SCALE_SHIFT, TRAILING_BYTES, copy_out
from .code_fields import Estimator, assemble_codes, split_residuals
from .matmul import PANEL
from .norms import log_polar
from .route import Routed, Routes, route
from .simd.compiler import inline, kernel, subroutine
from .simd.scratch import scratch
from .simd.vector import load, reinterpret, splat, store

SPAN = 2 * PANEL  # dimensions decoded at once


class Encoder(NamedTuple):
    nearest: Routes  # finds a row's list, from its log-polar form if `least_length` is not 0
    least_length: float
    columns: Routes  # multiplies by W
    factors: Factors
    centre: Array
    origin: Array
    spokes: Array
    radii: Array
    is_l2: bool


@kernel
def encode(plan: Any, x: Array, power: float, error_share: float, codes: Array) -> None:
    """`plan` is a `Plan` of an `Encoder`; the two numbers are the `Estimator`."""
    model, (count, d) = plan.steps, x.shape
    width = len(model.columns.column_gains)
    lists, lengths = scratch(count, np.int32), scratch(2 * count, np.float32)
    counts, gaps = scratch(count, np.int32), scratch(count, np.float32)
    probes, products = scratch((count, 1), np.int32), scratch((count, 1), np.float32)
    found = Routed(counts, probes, products, scratch((count, 0), np.float32), lengths, gaps)
    projected = Routed(counts, probes, products, scratch((2 * count, width), np.float32), lengths, gaps)
    parts, facts = scratch((2 * count, d), np.float32), scratch((count, 2), np.float32)
    work = scratch((3, count, width), np.float32)
    polar = scratch((count * (model.least_length > 0), len(model.nearest.origin)), np.float32)
    if len(polar):
        log_polar(x, model.least_length, polar)
    route(polar if len(polar) else x, model.nearest, np.int64(1), found)
    for i in range(count):
        lists[i] = found.probes[i, 0]
    split_residuals(x, model.centre, model.origin, model.spokes, lists, parts, facts)
    route(parts, model.columns, np.int64(0), projected)
    choose_bits(projected.weights[:count], model.factors, work[0], work[1], work[2])
    estimator = Estimator(power, error_share)
    assemble_codes(
        work[1], work[2], projected.weights, facts, lists, model.radii, estimator, model.is_l2, codes
    )


@inline
def _field(code: Array, place: int) -> Any:
    """One of the four 16-bit words that follow the bits."""
    at = len(code) - TRAILING_BYTES + 2 * place
    return np.int64(code[at]) | np.int64(code[at + 1]) << 8


@inline
def _scale(code: Array) -> np.float32:
    return reinterpret(np.int32((_field(code, 0) ^ 0xFFFF) << SCALE_SHIFT), np.float32)


@kernel
def mean_scale(codes: Array) -> float:
    total = 0.0
    for i in range(len(codes)):
        total += _scale(codes[i])
    return total / len(codes)


@subroutine
def _decode(code: Array, number: int, sums: Array, anchors: Array, lanes: Array, out: Array) -> None:
    d, scale, anchor = len(out), _scale(code), anchors[number]
    for span in range(len(sums)):
        table, low, high = sums[span], splat(np.float32(0), SPAN), splat(np.float32(0), SPAN)
        for byte in range(len(code) - TRAILING_BYTES):
            low += load(table, (32 * byte + (code[byte] & 15)) * SPAN, SPAN)
            high += load(table, (32 * byte + 16 + (code[byte] >> 4)) * SPAN, SPAN)
        store(lanes, span * SPAN, low + high)
    stretch = np.float32(1) + scale * np.float32(np.int16(_field(code, 1))) * BIAS_UNIT * anchor[d]
    for j in range(d):
        out[j] = anchor[j] * stretch + scale * lanes[j]


@kernel
def decode(codes: Array, sums: Array, anchors: Array, out: Array) -> None:
    """`sums` is float32 (spans, nibbles, 16, SPAN): what each value of each nibble adds to Wb. `anchors`
    holds each centroid, followed by how far a unit of bias stretches it."""
    lanes = scratch(len(sums) * SPAN, np.float32)
    for i in range(len(codes)):
        _decode(codes[i], _field(codes[i], 2) | _field(codes[i], 3) << 16, sums, anchors, lanes, out[i])


@kernel
def decode_at(blocks: Array, owners: Array, position: int, sums: Array, anchors: Array, out: Array) -> None:
    """As `decode`, for the one row at this position in the lists."""
    code, lanes = (
        scratch(sums.shape[1] // 2 + TRAILING_BYTES, np.uint8),
        scratch(len(sums) * SPAN, np.float32),
    )
    copy_out(blocks, position, code, False)
    _decode(code, np.int64(owners[position // BLOCK]), sums, anchors, lanes, out)
