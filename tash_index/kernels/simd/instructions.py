"""The operations that LLVM cannot derive from generic IR, lowered for each instruction set."""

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
    pair_products: tuple[str, str] | None = None  # of bytes, and of words
    quad_products: str | None = None  # of unsigned and signed bytes
    signed_quad_products: str | None = None  # of signed bytes only


def _arm_offers(instruction: str, widening: str, triple: str, features: str, cpu: str) -> bool:
    """Whether LLVM uses this instruction for a dot product of bytes.

    On ARM, a CPU's name implies features that its list of features leaves out, so only LLVM can tell.
    """
    probe = f"""
        declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
        define i32 @probe(<16 x i8> %a, <16 x i8> %b) {{
            %left = {widening} <16 x i8> %a to <16 x i32>
            %right = sext <16 x i8> %b to <16 x i32>
            %products = mul <16 x i32> %left, %right
            %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
            ret i32 %total
        }}"""
    llvmlite.binding.initialize_native_target()
    llvmlite.binding.initialize_native_asmprinter()
    machine = llvmlite.binding.Target.from_triple(triple).create_target_machine(cpu, features)
    return f"\t{instruction}" in machine.emit_assembly(llvmlite.binding.parse_assembly(probe))


def instruction_set(triple: str, features: str, cpu: str = "") -> InstructionSet:
    """The best that an LLVM target offers."""
    enabled = features.split(",")
    if triple.startswith(("aarch64", "arm64")):
        neon = InstructionSet(16, "llvm.aarch64.neon.tbl1.v16i8")
        if _arm_offers("usdot", "zext", triple, features, cpu):
            return neon._replace(quad_products="llvm.aarch64.neon.usdot.v4i32.v16i8")
        if _arm_offers("sdot", "sext", triple, features, cpu):
            return neon._replace(signed_quad_products="llvm.aarch64.neon.sdot.v4i32.v16i8")
        return neon
    if "+avx512bw" in enabled:
        pairs = "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"
        quads = "llvm.x86.avx512.vpdpbusd.512" if "+avx512vnni" in enabled else None
        return InstructionSet(64, "llvm.x86.avx512.pshuf.b.512", pairs, quads)
    if "+avx2" in enabled:
        pairs = "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"
        quads = "llvm.x86.avx512.vpdpbusd.256" if "+avxvnni" in enabled else None
        return InstructionSet(32, "llvm.x86.avx2.pshuf.b", pairs, quads)
    if "+ssse3" in enabled:
        pairs = "llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd"
        return InstructionSet(16, "llvm.x86.ssse3.pshuf.b.128", pairs)
    return InstructionSet(16, None)


# The same choice of CPU and features as numba's code generator makes.
_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
_CPU = llvmlite.binding.get_host_cpu_name() if numba.config.CPU_NAME is None else numba.config.CPU_NAME
NATIVE = instruction_set(llvmlite.binding.get_process_triple(), _FEATURES, _CPU)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic by name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def pick(builder: Any, first: Any, lanes: Iterable[int], second: Any = None) -> Any:
    """The given lanes of `first` followed by `second`."""
    chosen = list(lanes)
    mask = ir.Constant(ir.VectorType(I32, len(chosen)), chosen)
    return builder.shuffle_vector(first, first if second is None else second, mask)


def _by_register(builder: Any, target: InstructionSet, operation: Callable[..., Any], *operands: Any) -> Any:
    """Apply `operation` to one register's worth of each operand at a time, and join the results."""
    if operands[0].type.count * operands[0].type.element.width == 8 * target.width:
        return operation(*operands)

    def half(which: int) -> Any:
        sizes = [operand.type.count // 2 for operand in operands]
        parts = [
            pick(builder, x, range(which * n, (which + 1) * n)) for x, n in zip(operands, sizes, strict=True)
        ]
        return _by_register(builder, target, operation, *parts)

    low = half(0)
    return pick(builder, low, range(2 * low.type.count), half(1))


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

    return _by_register(builder, target, one_register, tables, indices)


def _add_neighbours(builder: Any, values: Any) -> Any:
    return builder.add(*(pick(builder, values, range(start, values.type.count, 2)) for start in (0, 1)))


def emit_pair_products(builder: Any, target: InstructionSet, a: Any, b: Any) -> Any:
    """Each int32 lane is the sum of two products of int16."""
    ints, wide = ir.VectorType(I32, target.width // 4), ir.VectorType(I32, target.width // 2)

    def one_register(left: Any, right: Any) -> Any:
        if target.pair_products:
            return call(builder, target.pair_products[1], ints, left, right)
        return _add_neighbours(builder, builder.mul(builder.sext(left, wide), builder.sext(right, wide)))

    return _by_register(builder, target, one_register, a, b)


def emit_quad_products(builder: Any, target: InstructionSet, totals: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each int32 lane four products of bytes. Two products must add up within int16."""
    words, ints = ir.VectorType(I16, target.width // 2), ir.VectorType(I32, target.width // 4)

    def one_register(total: Any, left: Any, right: Any) -> Any:
        if target.quad_products:
            if ".x86." in target.quad_products:  # declared on int32 lanes
                left = builder.bitcast(left, ints)
                right = builder.bitcast(right, ints)
            return call(builder, target.quad_products, ints, total, left, right)
        if target.signed_quad_products:
            # u * s = (u - 128) * s - (-128 * s). Rows that share `right` share the second term.
            lowest = left.type([-128] * target.width)
            excess = call(builder, target.signed_quad_products, ints, ints(None), lowest, right)
            centred = builder.xor(left, lowest)
            return call(
                builder, target.signed_quad_products, ints, builder.sub(total, excess), centred, right
            )
        if target.pair_products:
            pairs = call(builder, target.pair_products[0], words, left, right)
        else:
            wide = ir.VectorType(I16, target.width)
            pairs = _add_neighbours(builder, builder.mul(builder.zext(left, wide), builder.sext(right, wide)))
        return builder.add(total, emit_pair_products(builder, target, pairs, words([1] * words.count)))

    return _by_register(builder, target, one_register, totals, unsigned, signed)
