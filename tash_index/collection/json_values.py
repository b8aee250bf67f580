"""Python values to and from JSON, with the common types that JSON lacks kept under a tag."""

import base64
import json
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import numpy as np

_TAG = "$tash"
_ENCODER = json.JSONEncoder(separators=(",", ":"))
_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT_TYPES: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),  # before date, its base class
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "path": (PurePath, str, Path),
    "uuid": (UUID, str, UUID),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
}
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}


def _is_flat(metadata: Mapping[Any, Any]) -> bool:
    return _SCALARS.issuperset(map(type, metadata.values())) and _has_plain_keys(metadata)


def _has_plain_keys(metadata: Mapping[Any, Any]) -> bool:
    return {str}.issuperset(map(type, metadata)) and _TAG not in metadata


def to_json(value: Any) -> Any:
    """NumPy values and enums become the plain values that they stand for."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        if _has_plain_keys(value):
            return {key: to_json(item) for key, item in value.items()}
        return {_TAG: "dict", "value": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if isinstance(value, np.generic | np.ndarray | Enum):
        return to_json(value.value if isinstance(value, Enum) else value.tolist())
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    for tag, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            return {_TAG: tag, "value": [to_json(item) for item in value]}
    for tag, (kind, write, _) in _TEXT_TYPES.items():
        if isinstance(value, kind):
            return {_TAG: tag, "value": write(value)}
    raise TypeError(f"metadata cannot hold a {type(value).__name__}: convert it to text, a number or a dict")


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: from_json(item) for key, item in value.items()}
    tag = value[_TAG]
    return (_CONTAINERS.get(tag) or _TEXT_TYPES[tag][2])(from_json(value["value"]))


def dumps(value: Any) -> str:
    """ASCII text, so that even the lone surrogates in text taken from PDFs survive."""
    is_plain = type(value) is dict and _is_flat(value)
    return _ENCODER.encode(value if is_plain else to_json(value))


def loads(text: str) -> Any:
    value = json.loads(text)
    return from_json(value) if _TAG in text else value
