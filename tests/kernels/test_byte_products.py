"""Products of bytes are exact on every instruction set, and use ARM's dot products where a CPU has them."""

import platform

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from tash_index.kernels.simd import instructions
from tash_index.kernels.simd.vector import load, pair_products, quad_products, store

on_arm = pytest.mark.skipif(
    platform.machine().lower() not in ("aarch64", "arm64"), reason="needs LLVM for ARM"
)


@numba.njit
def add_products(totals, unsigned, signed):
    for at in range(0, len(totals), 16):
        products = quad_products(load(totals, at, 16), load(unsigned, 4 * at, 64), load(signed, 4 * at, 64))
        store(totals, at, products)


def test_every_pair_of_bytes():
    rng = np.random.default_rng(0)
    unsigned, signed = np.meshgrid(np.arange(256, dtype=np.uint8), np.arange(-63, 64, dtype=np.int8))
    order = np.concatenate([np.arange(unsigned.size).repeat(4), rng.permutation(unsigned.size)])
    unsigned, signed = unsigned.ravel()[order], signed.ravel()[order]
    totals = rng.integers(-(10**6), 10**6, len(order) // 4, np.int32)
    expected = totals + (unsigned.astype(int) * signed).reshape(-1, 4).sum(axis=1)
    add_products(totals, unsigned, signed)
    np.testing.assert_array_equal(totals, expected)

    chosen = instructions.NATIVE.quad_products or instructions.NATIVE.signed_quad_products or ""
    if "aarch64" in chosen:
        assert f"\t{chosen.split('.')[3]}" in add_products.inspect_asm(add_products.signatures[0])


@numba.njit
def multiply_pairs(a, b, out):
    for at in range(0, len(a), 64):
        store(out, at // 2, pair_products(load(a, at, 64), load(b, at, 64)))


def test_pairs_of_words():
    a, b = np.random.default_rng(0).integers(-32767, 32768, (2, 640), np.int16)
    out = np.empty(320, np.int32)
    multiply_pairs(a, b, out)
    np.testing.assert_array_equal(out, (a.astype(int) * b).reshape(-1, 2).sum(axis=1))


@on_arm
@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        ("cortex-a72", "", None),
        ("generic", "+neon,+dotprod", "sdot"),
        ("neoverse-n1", "", "sdot"),
        ("apple-m1", "", "sdot"),
        ("neoverse-v1", "", "usdot"),
        ("apple-m2", "", "usdot"),
    ],
)
def test_a_cpus_name_is_enough(cpu, features, expected):
    target = instructions.instruction_set(llvm.get_process_triple(), features, cpu)
    chosen = target.quad_products or target.signed_quad_products
    assert (chosen and chosen.split(".")[3]) == expected
