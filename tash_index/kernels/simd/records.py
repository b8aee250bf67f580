"""Records: named arrays and numbers that a kernel receives as one pointer.

Handing numba forty arrays takes longer than answering a query. A record is filled in once, in Python.
Kernels read its arrays as spans, and may assign to its numbers; Python does not see those assignments.
"""

from typing import Any, ClassVar, Self, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.numpy_support import as_dtype, from_dtype
from numpy.typing import DTypeLike

from ...base.arrays import Array, address_of
from .spans import Span, make_span, member_of

_WORD = ir.IntType(64)
NUMBERS = {int: types.int64, float: types.float64, bool: types.boolean}


class _RecordType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        """`fields` gives each field's first word and its type."""
        self.fields = fields
        super().__init__(name)


def array(dtype: DTypeLike, ndim: int = 1) -> Any:
    """Declares a field that holds a C-contiguous array."""
    return Span(from_dtype(np.dtype(dtype)), ndim)


class Record:
    """Fields are annotated as `int`, `float`, `bool`, another record, or `Array` with an `array` default.

    One that is not given is zero or empty. A kernel must not read a record that was not given.
    """

    __slots__ = ("__dict__", "address")  # so that a kernel finds the address with no look-up
    _numba_type_: ClassVar[_RecordType]
    _defaults: ClassVar[dict[str, Any]]
    _blank: ClassVar[Array]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls)
        fields, words, cls._defaults = {}, 0, {}
        for name in cls.__annotations__:
            kind = getattr(cls, name, None)
            if isinstance(kind, Span):
                cls._defaults[name] = np.empty((0,) * kind.ndim, as_dtype(kind.dtype))
            elif hints[name] in NUMBERS:
                kind = NUMBERS[hints[name]]
                cls._defaults[name] = hints[name]()
            else:
                kind = hints[name]._numba_type_
                cls._defaults[name] = None
            fields[name] = words, kind
            words += 1 + getattr(kind, "ndim", 0)
        cls._numba_type_ = _RecordType(f"{cls.__module__}.{cls.__qualname__}", fields)
        cls._blank = np.zeros(words, np.int64)

    def __init__(self, **given: Any) -> None:
        self._fill(self._defaults, self._blank, given)

    def replace(self, **changes: Any) -> Self:
        """A copy, whose numbers are as kernels last left them."""
        other = object.__new__(type(self))
        other._fill(vars(self), self._words, changes)
        return other

    def _fill(self, fields: dict[str, Any], old_words: Array, changes: dict[str, Any]) -> None:
        vars(self).update(fields, **changes)  # which keeps the arrays alive
        self._words = old_words.copy()
        self.address = address_of(self._words)
        words = self._words.data
        for name, value in changes.items():
            default = self._defaults[name]
            at = self._numba_type_.fields[name][0]
            if type(default) is np.ndarray:
                if value.dtype != default.dtype or value.ndim != default.ndim or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be contiguous {default.dtype} with {default.ndim} axes")
                words[at] = address_of(value)
                for place, size in enumerate(value.shape, at + 1):
                    words[place] = size
            elif default is None:
                words[at] = 0 if value is None else value.address
            elif type(default) is float:
                self._words.view(np.float64)[at] = value
            else:
                words[at] = int(value)

    def __reduce__(self) -> Any:
        raise TypeError("a record holds addresses, so it cannot be pickled or copied")


@register_model(_RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _RecordType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(_RecordType)
def _unbox(kind: _RecordType, record: Any, c: Any) -> Any:
    pointer = c.pyapi.long_as_voidptr(member_of(c.builder, record, 0, c.pyapi.pyobj))
    return NativeValue(c.builder.bitcast(pointer, _WORD.as_pointer()))


@infer_getattr
class _Fields(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, kind: _RecordType, name: str) -> Any:
        return kind.fields[name][1] if name in kind.fields else None


def _word(builder: Any, record: Any, at: int, content: Any) -> Any:
    return builder.bitcast(builder.gep(record, [_WORD(at)], inbounds=True), content.as_pointer())


@lower_getattr_generic(_RecordType)
def _get_field(context: Any, builder: Any, kind: _RecordType, record: Any, name: str) -> Any:
    at, field = kind.fields[name]
    if not isinstance(field, Span):
        return context.unpack_value(builder, field, _word(builder, record, at, context.get_data_type(field)))
    data = builder.load(_word(builder, record, at, context.get_data_type(field.dtype).as_pointer()))
    sizes = [builder.load(_word(builder, record, at + 1 + axis, _WORD)) for axis in range(field.ndim)]
    return make_span(context, builder, field, data, sizes)


@lower_setattr_generic(_RecordType)
def _set_number(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    at, field = signature.args[0].fields[name]
    if not isinstance(field, types.Number | types.Boolean):
        raise TypeError(f"a kernel cannot assign to {name}")
    value = context.cast(builder, arguments[1], signature.args[1], field)
    context.pack_value(builder, field, value, _word(builder, arguments[0], at, context.get_data_type(field)))
