"""Working arrays for kernels. For a single row, `np.empty` would cost more than the work."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from .instructions import I8
from .vector import CACHE_LINE, Lowering

_STACK_BYTES = 2048  # a kernel takes up to a dozen, and a thread's stack may be as small as 64 KB

# glibc hands freed memory back to the system, to be faulted in again by the next batch, until it has
# seen one block as large as all of a batch's arrays together.
np.empty(30 << 20, np.uint8)


@intrinsic
def scratch(typing: Any, shape: Any, dtype: Any) -> Lowering:
    """An uninitialised array that starts on a cache line: on the stack if small, else on the heap.

    Call it only in a `kernel`, outside any loop, and never return the array.
    """
    lengths = tuple(shape) if isinstance(shape, types.BaseTuple) else (shape,)
    result = types.Array(dtype.dtype, len(lengths), "C")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = cgutils.unpack_tuple(builder, arguments[0]) if lengths != (shape,) else arguments[:1]
        sizes = [context.cast(builder, *pair, types.intp) for pair in zip(given, lengths, strict=True)]
        item = context.get_data_type(result.dtype)
        spans = [cgutils.intp_t(context.get_abi_sizeof(item))]
        for size in reversed(sizes):
            spans.insert(0, builder.mul(spans[0], size))
        small = builder.icmp_unsigned("<=", spans[0], cgutils.intp_t(_STACK_BYTES))
        on_stack = builder.alloca(I8, builder.select(small, spans[0], cgutils.intp_t(0)))
        on_stack.align = CACHE_LINE
        data = cgutils.alloca_once_value(builder, on_stack)
        owner = cgutils.alloca_once_value(builder, cgutils.voidptr_t(None))
        with builder.if_then(builder.not_(small)):
            allocation = context.nrt.meminfo_alloc_aligned(builder, spans[0], CACHE_LINE)
            builder.store(allocation, owner)
            builder.store(context.nrt.meminfo_data(builder, allocation), data)
        array = context.make_array(result)(context, builder)
        start = builder.bitcast(builder.load(data), item.as_pointer())
        return populate_array(array, start, sizes, spans[1:], spans[-1], builder.load(owner))._getvalue()

    return result(shape, dtype), lower
