"""Checking the type of a decoded value, in MessagePack's words."""

from typing import Any, TypeVar

from ..status import NNLoopError, invalid

T = TypeVar("T")

_NAMES = {
    type(None): "nil",
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "a string",
    bytes: "binary",
    list: "an array",
    dict: "a map",
}


def mistyped(value: Any, expected: str, where: str) -> NNLoopError:
    return invalid(f"{where} must be {expected}, not {_NAMES.get(type(value), 'an extension type')}")


def expect(value: Any, kind: type[T], where: str) -> T:
    if type(value) is not kind:
        raise mistyped(value, _NAMES[kind], where)
    return value


def optional(params: dict[str, Any], key: str, kind: type[T]) -> T | None:
    value = params.get(key)
    return None if value is None else expect(value, kind, repr(key))
