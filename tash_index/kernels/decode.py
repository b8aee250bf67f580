"""Codes back to vectors. `encoder/lists/model.py` explains the model, and `blocks.py` a code's layout."""

import numpy as np

from ..base.arrays import Array
from .blocks import BIAS_UNIT, BLOCK, TRAILING_BYTES, copy_out, decode_scales
from .matmul import PANEL
from .simd.compiler import inline, kernel, subroutine
from .simd.records import Record, array
from .simd.scratch import scratch
from .simd.spans import keep_alive, span
from .simd.vector import load, splat, store, sum_lanes

WIDTH = 2 * PANEL  # dimensions decoded at once


class Decoder(Record):
    sums: Array = array(np.float32, 4)  # (d / WIDTH, nibbles, 16, WIDTH): what a nibble's value adds to Wb
    centroids: Array = array(np.float32, 2)  # (lists, d)
    stretches: Array = array(np.float32)  # (lists,): how far a unit of bias times scale stretches a centroid


@inline
def _word(code: Array, place: int) -> np.int64:
    """One of the four 16-bit words that follow the bits."""
    at = len(code) - TRAILING_BYTES + 2 * place
    return np.int64(code[at]) | np.int64(code[at + 1]) << 8


@inline
def _scale(code: Array) -> np.float32:
    return sum_lanes(decode_scales(splat(np.uint16(_word(code, np.int64(0))), 1)))


@kernel
def read_scales(codes: Array, scales: Array) -> None:
    """Fill float32 (n,) `scales` from uint8 (n, size) `codes`."""
    for i in range(len(codes)):
        scales[i] = _scale(span(codes)[i])


@subroutine
def _decode(
    decoder: Decoder, code: Array, number: int, with_centroid: bool, direction: Array, out: Array
) -> None:
    for part in range(len(decoder.sums)):
        sums = decoder.sums[part]
        low = high = splat(np.float32(0), WIDTH)
        for byte in range(len(code) - TRAILING_BYTES):
            low += load(sums[2 * byte], (code[byte] & 15) * WIDTH, WIDTH)
            high += load(sums[2 * byte + 1], (code[byte] >> 4) * WIDTH, WIDTH)
        store(direction, part * WIDTH, low + high)
    scale = _scale(code)
    bias = np.float32(np.int16(_word(code, np.int64(1)))) * BIAS_UNIT
    stretch = np.float32(1 if with_centroid else 0) + scale * bias * decoder.stretches[number]
    centroid = decoder.centroids[number]
    for j in range(len(out)):
        out[j] = centroid[j] * stretch + scale * direction[j]


@kernel
def decode(decoder: Decoder, codes: Array, with_centroids: bool, out: Array) -> None:
    """Fill float32 (n, d) `out` with the vectors of uint8 (n, size) `codes`, or with just their residuals."""
    direction = scratch(len(decoder.sums) * WIDTH, np.float32)
    for i in range(len(codes)):
        code = span(codes)[i]
        number = _word(code, np.int64(2)) | _word(code, np.int64(3)) << 16
        _decode(decoder, code, number, with_centroids, span(direction), span(out)[i])
    keep_alive(direction)


@kernel
def decode_at(decoder: Decoder, blocks: Array, owners: Array, position: int, out: Array) -> None:
    """As `decode`, for the one row at this position in the lists, into float32 (d,) `out`."""
    code = scratch(decoder.sums.shape[1] // 2 + TRAILING_BYTES, np.uint8)
    direction = scratch(len(decoder.sums) * WIDTH, np.float32)
    copy_out(blocks, position, code, False)
    _decode(
        decoder, span(code), np.int64(owners[position // BLOCK]), np.bool_(True), span(direction), span(out)
    )
    keep_alive(code, direction)
