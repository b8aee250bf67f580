"""Spans: C-contiguous arrays as a bare pointer and a shape, for use inside kernels.

numba's arrays carry strides and an owner, and test every index for being negative. Spans compile in
about half the time and need no such test. They offer `len`, `.shape`, indexing by one or more
non-negative integers, and slices of the first axis with no step. Under `NUMBA_BOUNDSCHECK=1` every index
is checked.
"""

import operator
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    unbox,
)


class Span(types.Type):
    def __init__(self, dtype: Any, ndim: int) -> None:
        self.dtype = dtype
        self.ndim = ndim
        super().__init__(f"Span({dtype}, {ndim})")


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: Span) -> None:
        members = [("data", types.CPointer(kind.dtype)), ("shape", types.UniTuple(types.intp, kind.ndim))]
        super().__init__(manager, kind, members)


make_attribute_wrapper(Span, "shape", "shape")


def make_span(context: Any, builder: Any, kind: Span, data: Any, sizes: list[Any]) -> Any:
    value = builder.insert_value(context.get_constant_undef(kind), data, 0)
    for axis, size in enumerate(sizes):
        value = builder.insert_value(value, size, [1, axis])
    return value


def member_of(builder: Any, python_object: Any, number: int, kind: Any) -> Any:
    """One of the pointer-sized members that follow a Python object's header."""
    start = builder.bitcast(python_object, cgutils.voidptr_t)
    address = builder.gep(start, [cgutils.intp_t(object.__basicsize__ + 8 * number)])
    return builder.load(builder.bitcast(address, kind.as_pointer()))


@unbox(Span)
def _unbox(kind: Span, array: Any, c: Any) -> Any:
    """A NumPy array's first members are `data`, `nd` and `dimensions`. See `compiler.entry_point`."""
    data = member_of(c.builder, array, 0, c.context.get_data_type(kind.dtype).as_pointer())
    shape = member_of(c.builder, array, 2, cgutils.intp_t.as_pointer())
    sizes = [c.builder.load(cgutils.gep_inbounds(c.builder, shape, axis)) for axis in range(kind.ndim)]
    return NativeValue(make_span(c.context, c.builder, kind, data, sizes))


def parts_of(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, list[Any]]:
    """The data pointer and the sizes of a span or of a C-contiguous array."""
    if isinstance(kind, Span):
        sizes = [builder.extract_value(value, [1, axis]) for axis in range(kind.ndim)]
        return builder.extract_value(value, 0), sizes
    array = context.make_array(kind)(context, builder, value)
    return array.data, cgutils.unpack_tuple(builder, array.shape)


def check_within(context: Any, builder: Any, start: Any, stop: Any, size: Any) -> None:
    """Raise IndexError unless 0 <= start <= stop <= size, if numba is checking bounds."""
    if numba.config.BOUNDSCHECK:
        outside = builder.or_(builder.icmp_unsigned(">", start, stop), builder.icmp_unsigned(">", stop, size))
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


@intrinsic
def span(typing: Any, array: Any) -> Any:
    """A span over a C-contiguous array, which must outlive it: an argument does, but see `keep_alive`."""
    if array.layout != "C":
        raise numba.TypingError(f"{array} is not C-contiguous")
    kind = Span(array.dtype, array.ndim)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return make_span(context, builder, kind, *parts_of(context, builder, array, arguments[0]))

    return kind(array), lower


@intrinsic
def keep_alive(typing: Any, *arrays: Any) -> Any:
    """End a kernel with this for the arrays that it made and took spans of. numba frees an array after the
    last use of its name."""
    return types.none(types.StarArgTuple(arrays)), lambda context, *_: context.get_dummy_value()


def _item_type(kind: Span, index: Any) -> Any:
    if isinstance(index, types.SliceType):
        return None if index.has_step else kind
    indices = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    if len(indices) > kind.ndim or not all(isinstance(one, types.Integer) for one in indices):
        return None
    return kind.dtype if len(indices) == kind.ndim else Span(kind.dtype, kind.ndim - len(indices))


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        return types.intp(*args) if isinstance(args[0], Span) else None


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        item = _item_type(*args) if isinstance(args[0], Span) else None
        return None if item is None else item(*args)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        if isinstance(args[0], Span) and _item_type(args[0], args[1]) == args[0].dtype:
            return types.none(args[0], args[1], args[0].dtype)
        return None


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, list[Any]]:
    """Where the indexed part starts, and its sizes."""
    kind, index_type = signature.args[:2]
    data, sizes = parts_of(context, builder, kind, arguments[0])
    if isinstance(index_type, types.SliceType):
        bounds = context.make_helper(builder, index_type, arguments[1])
        stop = builder.select(builder.icmp_signed("<", bounds.stop, sizes[0]), bounds.stop, sizes[0])
        check_within(context, builder, bounds.start, stop, sizes[0])
        indices = [bounds.start]
        remaining = [builder.sub(stop, bounds.start), *sizes[1:]]
    else:
        if isinstance(index_type, types.BaseTuple):
            given = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
        else:
            given = zip([arguments[1]], [index_type], strict=True)
        indices = [context.cast(builder, *pair, types.intp) for pair in given]
        remaining = sizes[len(indices) :]
        for index, size in zip(indices, sizes, strict=False) if numba.config.BOUNDSCHECK else ():
            check_within(context, builder, index, builder.add(index, index.type(1)), size)
    offset = indices[0]
    for axis in range(1, kind.ndim):
        offset = builder.mul(offset, sizes[axis])
        if axis < len(indices):
            offset = builder.add(offset, indices[axis])
    return builder.gep(data, [offset], inbounds=True), remaining


@lower_builtin(len, Span)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], [1, 0])


@lower_builtin(operator.getitem, Span, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, sizes = _locate(context, builder, signature, arguments)
    if sizes:
        return make_span(context, builder, signature.return_type, address, sizes)
    return builder.load(address)


@lower_builtin(operator.setitem, Span, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _locate(context, builder, signature, arguments)[0])
    return context.get_dummy_value()
