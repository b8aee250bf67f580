"""The scan's cycles per code, against the limits that shuffle throughput and memory bandwidth set.

python -m benchmarks.scan
"""

import argparse
from functools import partial

import numba
import numpy as np

from tash_index import TASHIndex
from tash_index.base.arrays import Array, aligned_zeros
from tash_index.kernels.blocks import SIDE_BYTES
from tash_index.kernels.simd.vector import REGISTER_BYTES, load, lookup, splat, store

from .timing import best_times, hardware, markdown_table, threads

_D, _LISTS, _SAMPLE = 128, 16, 16_000
_REPEATS = 10_000_000
_WIDE = 8 * REGISTER_BYTES  # enough independent registers to hide any latency


@numba.njit
def _one_cycle_steps(value: int, count: int) -> int:
    for step in range(count):
        value = (value ^ step) + step  # two operations, each waiting for the last
    return value


@numba.njit
def _shuffles(data: Array, count: int) -> None:
    tables, indices = load(data, 0, _WIDE), load(data, _WIDE, _WIDE)
    for _ in range(count):
        indices = lookup(tables, indices)
    store(data, _WIDE, indices)


@numba.njit
def _read(data: Array) -> None:
    total = splat(np.uint8(0), _WIDE)
    for at in range(0, len(data) - _WIDE, _WIDE):
        total = total | load(data, at, _WIDE)
    store(data, 0, total)


def _index(x: Array, nbits: int, rows: int) -> TASHIndex:
    index = TASHIndex(_D, nbits, nlist=_LISTS)
    index.train(x, expected_rows=rows)
    index.add_sa_codes(np.tile(index.sa_encode(x), (rows // len(x), 1)))
    index.nprobe = _LISTS
    return index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000, help="for the scan from main memory")
    rows = parser.parse_args().rows // _SAMPLE * _SAMPLE
    x = np.random.default_rng(0).standard_normal((_SAMPLE, _D), np.float32)
    table = []
    for nbits in (128, 256):
        code_bytes = nbits // 8 + SIDE_BYTES
        small, large, memory = (
            _index(x, nbits, _SAMPLE),
            _index(x, nbits, rows),
            np.ones(rows * code_bytes, np.uint8),
        )
        with threads(1):
            seconds = best_times(
                {
                    "clock": partial(_one_cycle_steps, 1, _REPEATS),
                    "shuffles": partial(_shuffles, aligned_zeros((2 * _WIDE,), np.uint8), _REPEATS),
                    "memory": partial(_read, memory),
                    "cached": partial(small.search, x[:1000], 10),
                    "streamed": partial(large.search, x[:1], 10),
                },
                5,
            )
        hertz = 2 * _REPEATS / seconds["clock"]
        per_code = (
            seconds["cached"] / (1000 * _SAMPLE),
            seconds["shuffles"] / (_REPEATS * _WIDE) * nbits / 4,
            seconds["streamed"] / rows,
            seconds["memory"] / rows,
        )
        table.append([nbits, *(f"{hertz * time:.2f}" for time in per_code), f"{hertz / 1e9:.1f}"])
    header = ["Bits", "In cache", "Shuffle limit", "From memory", "Bandwidth limit", "GHz"]
    print(hardware(), markdown_table(header, table), sep="\n\n")


if __name__ == "__main__":
    main()
