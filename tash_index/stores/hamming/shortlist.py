"""The best few rows of each query, with ties going to the earlier row."""

import numpy as np

from ...base.arrays import Array, aligned_zeros
from ...kernels import hamming

_MAGNITUDE_BITS = np.int32(0x7FFFFFFF)
_LEAST_ROOM = 2048  # over all queries: for a lone query, a cut costs mostly its calls


def _flip_negatives(bits: Array) -> Array:
    """Makes float32 bits order as integers do, and back."""
    return bits ^ ((bits >> 31) & _MAGNITUDE_BITS)


def best(scores: Array, rows: Array, count: int, ranked: bool) -> tuple[Array, Array]:
    """The `count` least float32 scores in each line, with their int32 rows. The worst comes last."""
    keys = _flip_negatives(scores.view(np.int32)).astype(np.int64) << 32
    keys |= rows.view(np.uint32)
    keys.partition(count - 1, axis=1)
    keys = np.sort(keys[:, :count], axis=1) if ranked else keys[:, :count]
    return _flip_negatives((keys >> 32).astype(np.int32)).view(np.float32), keys.astype(np.int32)


def whole_words(x: Array, width: int) -> Array:
    """`x` with zeros appended to each row, up to a multiple of `width` columns."""
    padded = np.zeros((len(x), x.shape[1] + -x.shape[1] % width), x.dtype)
    padded[:, : x.shape[1]] = x
    return padded


def scan(codes: Array, numbers: Array, bits: Array, terms: Array, length: int) -> Array:
    """For each query, the int32 rows with the `length` best rough scores. That many must be live."""
    words = whole_words(bits, 8).view(np.uint64)
    shape = (len(words), max(2 * length, _LEAST_ROOM // len(words)) + hamming.BLOCK)
    found = hamming.Shortlists(
        limits=np.full(len(words), np.inf, np.float32),
        counts=np.zeros(len(words), np.int64),
        scores=np.full(shape, np.nan, np.float32),  # `best` puts NaN after infinity
        rows=np.zeros(shape, np.int32),
    )
    block = aligned_zeros((words.shape[1], hamming.BLOCK), np.uint64)
    reaches = aligned_zeros((2 * hamming.BLOCK,), np.float32)
    start = 0
    while True:
        start = hamming.scan(codes, numbers, start, words, terms, found, block, reaches)
        done = start == len(codes)
        cut = np.flatnonzero(found.counts >= (0 if done else 3 * length // 2))
        scores, rows = best(found.scores[cut], found.rows[cut], length, ranked=False)
        if done:
            return rows
        found.scores[cut, :length], found.rows[cut, :length] = scores, rows
        found.scores[cut, length:], found.counts[cut] = np.nan, length
        found.limits[cut] = np.nextafter(scores[:, -1], -np.inf)
