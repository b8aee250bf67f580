"""Records: named arrays and numbers that a kernel receives as one pointer.

Handing numba forty arrays takes longer than answering a query. A record is filled in once, in Python.
Kernels read its arrays as spans, and may assign to its numbers; Python does not see those assignments.
"""

import struct
from typing import Any, ClassVar, get_type_hints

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

from .spans import Span, make_span

_WORD = ir.IntType(64)
_NUMBERS = {int: (types.int64, "q"), float: (types.float64, "d"), bool: (types.boolean, "q")}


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

    _numba_type_: ClassVar[_RecordType]
    _packing: ClassVar[struct.Struct]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls)
        fields, codes, cls._defaults = {}, "", {}
        for name in cls.__annotations__:
            kind = getattr(cls, name, None)
            if isinstance(kind, Span):
                code = "q" * (1 + kind.ndim)
                cls._defaults[name] = np.empty((0,) * kind.ndim, as_dtype(kind.dtype))
            elif hints[name] in _NUMBERS:
                kind, code = _NUMBERS[hints[name]]
                cls._defaults[name] = hints[name]()
            else:
                kind, code = hints[name]._numba_type_, "q"
                cls._defaults[name] = None
            fields[name] = len(codes), kind
            codes += code
        cls._numba_type_ = _RecordType(f"{cls.__module__}.{cls.__qualname__}", fields)
        cls._packing = struct.Struct(codes)

    def __init__(self, **given: Any) -> None:
        fields = self._defaults | given
        words = []
        for name, value in fields.items():
            default = self._defaults[name]
            if isinstance(default, np.ndarray):
                if value.dtype != default.dtype or value.ndim != default.ndim or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be contiguous {default.dtype} with {default.ndim} axes")
                words += [value.ctypes.data if value.size else 0, *value.shape]
            elif default is None:
                words.append(0 if value is None else value.address)
            else:
                words.append(value)
        self._words = np.empty(len(words), np.int64)
        self._packing.pack_into(self._words.data, 0, *words)
        self.address = self._words.ctypes.data
        vars(self).update(fields)  # which keeps the arrays alive

    def replace(self, **changes: Any) -> Any:
        return type(self)(**{name: getattr(self, name) for name in self._defaults} | changes)

    def __reduce__(self) -> Any:
        raise TypeError("a record holds addresses, so it cannot be pickled or copied")


@register_model(_RecordType)
class _RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _RecordType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(_RecordType)
def _unbox(kind: _RecordType, record: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(record, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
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
