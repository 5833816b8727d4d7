"""Typed access to a map that a stranger wrote. A key whose value is nil counts as missing."""

import numbers
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...status import invalid

_MAX_INTEGER = 2**64


def shown(value: Any) -> str:
    """A short form of any value, for a message."""
    return "a huge integer" if isinstance(value, int) and abs(value) > _MAX_INTEGER else reprlib.repr(value)


def _field(source: Any, key: str, expected: Any, description: str, default: Any) -> Any:
    if not isinstance(source, Mapping):
        raise invalid(f"expected a map, got {type(source).__name__}")
    value = source.get(key)
    if value is None:
        if default is None:
            raise invalid(f"{key!r} is missing")
        return default
    if not isinstance(value, expected):
        raise invalid(f"{key!r} must be {description}, got {type(value).__name__}")
    return value


def flag(source: Any, key: str, default: bool) -> bool:
    return bool(_field(source, key, (bool, np.bool_), "a boolean", default))


def text(source: Any, key: str) -> str:
    return _field(source, key, str, "a string", None)


def choice(source: Any, key: str, names: Collection[str]) -> str:
    name = text(source, key)
    if name not in names:
        raise invalid(f"{key!r} must be one of {', '.join(names)}; got {shown(name)}")
    return name


def number(source: Any, key: str, expected: type[numbers.Real], default: float | None = None) -> Any:
    value = _field(source, key, expected, "an integer" if expected is numbers.Integral else "a number", default)
    if isinstance(value, int) and abs(value) > _MAX_INTEGER:
        raise invalid(f"{key!r} must fit in 64 bits")
    return int(value) if expected is numbers.Integral else value


def content(source: Any, key: str, default: bytes | None = None) -> bytes:
    """The bytes, copied if the caller could still change them."""
    return bytes(_field(source, key, (bytes, bytearray, memoryview), "bytes", default))


def sequence(source: Any, key: str, default: Sequence[Any] | None = None) -> Sequence[Any]:
    return _field(source, key, (list, tuple), "a list", default)


def indexes(source: Any, key: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
    values = sequence(source, key, default)
    for value in values:
        if not (isinstance(value, int | np.integer) and 0 <= value <= _MAX_INTEGER):
            raise invalid(f"{key!r} must hold integers that are not negative, got {shown(value)}")
    return tuple(map(int, values))
