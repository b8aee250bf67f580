"""The two operations that LLVM cannot derive from generic IR, lowered for each instruction set."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding
import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

I8, I16, I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


class InstructionSet(NamedTuple):
    """A register's width in bytes, and the LLVM intrinsics on it (None where generic IR must do)."""

    width: int
    lookup: str | None
    pair_products: str | None


def instruction_set(triple: str, features: str) -> InstructionSet:
    """The best that an LLVM target offers."""
    enabled = features.split(",")
    if triple.startswith(("aarch64", "arm64")):
        return InstructionSet(16, "llvm.aarch64.neon.tbl1.v16i8", None)
    if not triple.startswith("x86_64"):
        return InstructionSet(16, None, None)
    if "+avx512bw" in enabled:
        return InstructionSet(64, "llvm.x86.avx512.pshuf.b.512", "llvm.x86.avx512.pmaddw.d.512")
    if "+avx2" in enabled:
        return InstructionSet(32, "llvm.x86.avx2.pshuf.b", "llvm.x86.avx2.pmadd.wd")
    lookup = "llvm.x86.ssse3.pshuf.b.128" if "+ssse3" in enabled else None
    return InstructionSet(16, lookup, "llvm.x86.sse2.pmadd.wd")


# The same choice of features as numba's code generator makes.
_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
NATIVE = instruction_set(llvmlite.binding.get_process_triple(), _FEATURES)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic by name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pick(builder: Any, first: Any, lanes: Iterable[int], second: Any = None) -> Any:
    """The given lanes of `first` followed by `second`."""
    chosen = list(lanes)
    mask = ir.Constant(ir.VectorType(I32, len(chosen)), chosen)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _by_register(builder: Any, lanes: int, operation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply `operation` to `lanes` lanes at a time and join the results."""
    if a.type.count == lanes:
        return operation(a, b)
    half = a.type.count // 2
    low, high = (
        _by_register(builder, lanes, operation, pick(builder, a, part), pick(builder, b, part))
        for part in (range(half), range(half, 2 * half))
    )
    return pick(builder, low, range(2 * low.type.count), high)


def emit_lookup(builder: Any, target: InstructionSet, tables: Any, indices: Any) -> Any:
    """Each 16 bytes of `indices`, all below 16, index the matching 16 bytes of `tables`."""

    def one_register(table: Any, index: Any) -> Any:
        if target.lookup:
            return call(builder, target.lookup, table.type, table, index)
        result = table
        for lane in map(I32, range(16)):
            entry = builder.extract_element(table, builder.extract_element(index, lane))
            result = builder.insert_element(result, entry, lane)
        return result

    return _by_register(builder, target.width, one_register, tables, indices)


def emit_pair_products(builder: Any, target: InstructionSet, a: Any, b: Any) -> Any:
    """Multiply int16 lanes and add neighbouring products, giving half as many int32 lanes."""
    lanes = target.width // 2

    def one_register(left: Any, right: Any) -> Any:
        if target.pair_products:
            return call(builder, target.pair_products, ir.VectorType(I32, lanes // 2), left, right)
        wide = ir.VectorType(I32, lanes)
        products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
        return builder.add(*(pick(builder, products, range(start, lanes, 2)) for start in (0, 1)))

    return _by_register(builder, lanes, one_register, a, b)
