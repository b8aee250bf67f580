"""What `range` means in a subroutine: the same, but for a step that must be positive.

numba's own works out its length first, in a hundred instructions. Those were a third of a search's code.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model

_START, _STOP, _STEP = range(3)
_WORD = ir.IntType(64)


class _Iterator(types.SimpleIteratorType):
    """Its start is a pointer to the next value."""


class _Steps(types.SimpleIterableType):
    pass


_ITERATOR = _Iterator("steps_iterator", types.int64)
_STEPS = _Steps("steps", _ITERATOR)


@register_model(_Steps)
@register_model(_Iterator)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        start = types.int64 if kind is _STEPS else types.CPointer(types.int64)
        super().__init__(manager, kind, [("start", start), ("stop", types.int64), ("step", types.int64)])


@intrinsic(prefer_literal=True)
def steps(typing: Any, first: Any, stop: Any = None, step: Any = None) -> Any:
    if getattr(step, "literal_value", 1) <= 0:
        raise ValueError("a subroutine's range cannot count down")
    given = [types.int64 if isinstance(kind, types.Integer) else kind for kind in (first, stop, step)]

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [value for value, kind in zip(arguments, given, strict=True) if kind is types.int64]
        if len(values) == 1:
            values.insert(0, _WORD(0))
        return cgutils.make_anonymous_struct(builder, [*values, _WORD(1)][:3])

    return _STEPS(*(kind or types.none for kind in given)), lower


@lower_builtin("getiter", _Steps)
def _start(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start, *rest = (builder.extract_value(arguments[0], part) for part in (_START, _STOP, _STEP))
    with builder.goto_entry_block():
        counter = builder.alloca(start.type)
    builder.store(start, counter)
    return cgutils.make_anonymous_struct(builder, [counter, *rest])


@lower_builtin("iternext", _Iterator)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counter, stop, step = (builder.extract_value(arguments[0], part) for part in (_START, _STOP, _STEP))
    value = builder.load(counter)
    builder.store(builder.add(value, step, flags=["nsw"]), counter)
    return cgutils.make_anonymous_struct(builder, [value, builder.icmp_signed("<", value, stop)])
