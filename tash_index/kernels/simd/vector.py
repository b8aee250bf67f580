"""SIMD vectors as values inside kernels.

A vector has a lane type and a constant number of lanes; LLVM splits one that is wider than a register.
`+ - * & | ^ << >>` work lane by lane, and a scalar on the right is converted and repeated. Offsets
count elements from the start of a C-contiguous array or span of any shape. Under `NUMBA_BOUNDSCHECK=1` every
load and store is checked.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from .instructions import I8, I32, NATIVE, call, emit_lookup, emit_pair_products, emit_quad_products, pick
from .spans import check_within, parts_of

REGISTER_BYTES = NATIVE.width
CACHE_LINE = 64

Vec = Any  # how a vector is annotated in kernels
Lowering = tuple[Any, Callable[..., Any]]
_operation: Callable[[Callable[..., Lowering]], Any] = intrinsic(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, lane: Any, lanes: int) -> None:
        self.lane, self.lanes = lane, lanes
        self.is_float = isinstance(lane, types.Float)
        super().__init__(f"Vector({lane}, {lanes})")

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic."""
        return f"v{self.lanes}{'f' if self.is_float else 'i'}{self.lane.bitwidth}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.lane).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, wanted.lane)
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return pick(builder, single, [0] * wanted.lanes)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    pairs = zip(arguments, signature.args, strict=True)
    return [_as_vector(context, builder, value, given, signature.args[0]) for value, given in pairs]


def _register_operator(symbols: tuple[Any, ...], on_floats: str, on_signed: str, on_unsigned: str) -> None:
    class Typing(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if isinstance(args[0], Vector) and (args[1] == args[0] or isinstance(args[1], types.Number)):
                return args[0](*args)
            return None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type
        name = on_floats if vector.is_float else on_signed if vector.lane.signed else on_unsigned
        return getattr(builder, name)(*_operands(context, builder, signature, arguments))

    for symbol in symbols:
        infer_global(symbol)(type("Typing", (Typing,), {}))
        for right in (Vector, types.Number):
            lower_builtin(symbol, Vector, right)(lower)


_register_operator((operator.add, operator.iadd), "fadd", "add", "add")
_register_operator((operator.sub, operator.isub), "fsub", "sub", "sub")
_register_operator((operator.mul, operator.imul), "fmul", "mul", "mul")
_register_operator((operator.and_,), "", "and_", "and_")
_register_operator((operator.or_,), "", "or_", "or_")
_register_operator((operator.xor,), "", "xor", "xor")
_register_operator((operator.lshift,), "", "shl", "shl")
_register_operator((operator.rshift,), "", "ashr", "lshr")


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Vector | None) -> Any:
    """Where `vector` starts in the array and at the offset that are the first two arguments."""
    data, sizes = parts_of(context, builder, signature.args[0], arguments[0])
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    address = builder.gep(data, [offset])
    if vector is None:
        return builder.bitcast(address, I8.as_pointer())
    if numba.config.BOUNDSCHECK:
        end = builder.add(offset, offset.type(vector.lanes))
        check_within(context, builder, offset, end, functools.reduce(builder.mul, sizes))
    return builder.bitcast(address, context.get_value_type(vector).as_pointer())


@_operation
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Lowering:
    vector = Vector(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, vector), align=1)

    return vector(array, offset, lanes), lower


@_operation
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Lowering:
    if vector.lane != array.dtype:
        raise numba.TypingError(f"cannot store {vector} in {array}")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=1)

    return types.void(array, offset, vector), lower


def _prefetching(locality: int) -> Any:
    def start_fetching(typing: Any, array: Any, offset: Any) -> Lowering:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            address = _address(context, builder, signature, arguments, None)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(locality), I32(1))

        return types.void(array, offset), lower

    return _operation(start_fetching)


# Both start fetching one cache line, and any offset is safe. `prefetch_once` is for what a query reads only
# once. On AMD's Zen the non-temporal hint keeps that from evicting the model and the interpreter, which
# pays in a long scan. Other processors would drop such lines from their last-level cache too.
prefetch = _prefetching(3)
prefetch_once = _prefetching(0 if (numba.config.CPU_NAME or get_host_cpu_name()).startswith("znver") else 3)


@_operation
def splat(typing: Any, value: Any, lanes: Any) -> Lowering:
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, args: _as_vector(
        context, builder, args[0], value, vector
    )


@_operation
def convert(typing: Any, vector: Any, lane: Any) -> Lowering:
    """Integers to another width or to floats, or floats to wider ones or to integers (towards zero)."""
    result = Vector(lane.dtype, vector.lanes)
    if vector.is_float:
        name = "fpext" if result.is_float else "fptosi"
    elif result.is_float:
        name = "sitofp" if vector.lane.signed else "uitofp"
    elif result.lane.bitwidth < vector.lane.bitwidth:
        name = "trunc"
    else:
        name = "sext" if vector.lane.signed else "zext"
    return result(vector, lane), lambda context, builder, _, args: getattr(builder, name)(
        args[0], context.get_value_type(result)
    )


@_operation
def reinterpret(typing: Any, value: Any, lane: Any) -> Lowering:
    """The same bits as another type: a vector for a vector, a scalar for a scalar."""
    result = lane.dtype
    if isinstance(value, Vector):
        result = Vector(result, value.lanes * value.lane.bitwidth // result.bitwidth)
    return result(value, lane), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@_operation
def multiply_add(typing: Any, total: Any, a: Any, b: Any) -> Lowering:
    """`total + a * b` on floats, fused where the CPU can."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addend, left, right = _operands(context, builder, signature, arguments)
        return call(builder, f"llvm.fmuladd.{total.suffix}", addend.type, left, right, addend)

    return total(total, a, b), lower


def _compare(builder: Any, vector: Vector, relation: str, a: Any, b: Any) -> Any:
    if vector.is_float:
        return builder.fcmp_ordered(relation, a, b)
    return (builder.icmp_signed if vector.lane.signed else builder.icmp_unsigned)(relation, a, b)


def _extreme(relation: str) -> Any:
    def choose(typing: Any, a: Any, b: Any) -> Lowering:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            left, right = _operands(context, builder, signature, arguments)
            return builder.select(_compare(builder, a, relation, left, right), left, right)

        return a(a, b), lower

    return _operation(choose)


# Where the first operand is NaN, both give the second.
minimum, maximum = _extreme("<"), _extreme(">")


@_operation
def at_most(typing: Any, vector: Any, limit: Any) -> Lowering:
    """An int64 whose bit i says that lane i is no greater than `limit`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = _compare(builder, vector, "<=", *_operands(context, builder, signature, arguments))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector, limit), lower


@_operation
def where(typing: Any, bits: Any, vector: Any, otherwise: Any) -> Lowering:
    """Lane i of `vector` where bit i is set, else of `otherwise`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow = builder.trunc(arguments[0], ir.IntType(vector.lanes))
        flags = builder.bitcast(narrow, ir.VectorType(ir.IntType(1), vector.lanes))
        other = _as_vector(context, builder, arguments[2], otherwise, vector)
        return builder.select(flags, arguments[1], other)

    return vector(bits, vector, otherwise), lower


def _halve(builder: Any, value: Any, lanes: int, combine: Callable[[Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) >= lanes:
        value = combine(pick(builder, value, range(half)), pick(builder, value, range(half, 2 * half)))
    return value


@_operation
def fold(typing: Any, vector: Any, lanes: Any) -> Lowering:
    """Add the halves of an integer vector together until `lanes` lanes remain."""
    result = Vector(vector.lane, lanes.literal_value)
    return result(vector, lanes), lambda _, builder, __, args: _halve(
        builder, args[0], result.lanes, builder.add
    )


def _reduction(relation: str | None) -> Any:
    def reduce(typing: Any, vector: Any) -> Lowering:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def combine(a: Any, b: Any) -> Any:
                if relation:
                    return builder.select(_compare(builder, vector, relation, a, b), a, b)
                return builder.fadd(a, b) if vector.is_float else builder.add(a, b)

            return builder.extract_element(_halve(builder, arguments[0], 1, combine), I32(0))

        return vector.lane(vector), lower

    return _operation(reduce)


sum_lanes, least_lane, greatest_lane = _reduction(None), _reduction("<"), _reduction(">")


@_operation
def join(typing: Any, low: Any, high: Any) -> Lowering:
    result = Vector(low.lane, 2 * low.lanes)
    return result(low, low), lambda _, builder, __, args: pick(builder, args[0], range(result.lanes), args[1])


@_operation
def transpose(typing: Any, square: Any) -> Lowering:
    """The lanes of a square matrix, column by column."""
    side = math.isqrt(square.lanes)
    order = [row * side + column for column in range(side) for row in range(side)]
    return square(square), lambda _, builder, __, args: pick(builder, args[0], order)


@_operation
def lookup(typing: Any, tables: Any, indices: Any) -> Lowering:
    """Each 16 bytes of `indices`, all below 16, index the matching 16 bytes of `tables`."""
    return tables(tables, tables), lambda _, builder, __, args: emit_lookup(builder, NATIVE, *args)


@_operation
def pair_products(typing: Any, a: Any, b: Any) -> Lowering:
    """Each int32 lane is the sum of two neighbouring products of int16."""
    result = Vector(types.int32, a.lanes // 2)
    return result(a, a), lambda _, builder, __, args: emit_pair_products(builder, NATIVE, *args)


@_operation
def quad_products(typing: Any, totals: Any, unsigned: Any, signed: Any) -> Lowering:
    """Add to each int32 lane four products of uint8 and int8. The int8 must lie within ±63."""
    return totals(totals, unsigned, signed), lambda _, builder, __, args: emit_quad_products(
        builder, NATIVE, *args
    )


@_operation
def lowest_bit(typing: Any, bits: Any) -> Lowering:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


@_operation
def count_bits(typing: Any, bits: Any) -> Lowering:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _scalar_extreme(relation: str) -> Any:
    def choose(typing: Any, a: Any, b: Any) -> Lowering:
        kind = typing.unify_types(types.unliteral(a), types.unliteral(b))

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            left, right = arguments
            return builder.select(_compare(builder, Vector(kind, 1), relation, right, left), right, left)

        return kind(kind, kind), lower

    return intrinsic(choose)


# `min` and `max` of two numbers. numba compiles a function for each use of the built-in ones.
lesser, greater = _scalar_extreme("<"), _scalar_extreme(">")


@intrinsic
def choose(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Lowering:
    """`chosen if condition else otherwise` with no branch, for a condition that cannot be predicted."""
    kind = typing.unify_types(types.unliteral(chosen), types.unliteral(otherwise))

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = builder.select(*arguments)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return kind(types.boolean, kind, kind), lower
