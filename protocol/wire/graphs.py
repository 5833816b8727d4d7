"""A `Model` as plain MessagePack values, so that one built in Python can be prepared on a server.

Decoding is driven by the declared type of each field. The sender chooses values, and an operation's kind from the
table of kinds, but never a class: nothing is imported or called on its say-so.
"""

import enum
import functools
import importlib
import pkgutil
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import attrs
import numpy as np

from .. import operations
from ..graph import KINDS, Array, Kind, Model
from ..status import NNLoopError, invalid
from .tensors import decode_dtype, decode_tensor, encode_tensor
from .values import expect


def encode_graph(value: Any) -> Any:
    if attrs.has(type(value)):
        fields = {field.name: encode_graph(getattr(value, field.name)) for field in _fields(type(value))}
        return [value.name, fields] if isinstance(value, Kind) else fields
    match value:
        case enum.Enum():
            return value.value
        case np.ndarray():
            return encode_tensor(value)
        case np.generic():
            return value.item()
        case type() if issubclass(value, Kind):
            return value.name
        case np.dtype():
            return value.name
        case tuple() | list():
            return [encode_graph(element) for element in value]
        case Mapping():
            return {key: encode_graph(element) for key, element in value.items()}
    return value


def decode_graph(value: Any) -> Model:
    """Rebuild a model whose every field has its declared type. Its structure is for `validate` to check."""
    return _decode(value, Model, "graph")


@functools.cache
def known_kinds() -> Mapping[str, type[Kind]]:
    for family in pkgutil.iter_modules(operations.__path__):  # each registers its kinds when it is imported
        importlib.import_module(f"{operations.__name__}.{family.name}")
    return KINDS


def _fields(cls: type) -> list[Any]:
    return [field for field in attrs.fields(cls) if field.init]


_hints = functools.cache(typing.get_type_hints)


def _decode(value: Any, hint: Any, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint in (int, bool, str, bytes, types.NoneType):
        return expect(value, hint, where)
    if hint is float:
        return float(value) if type(value) is int else expect(value, float, where)
    if hint == Array:
        return decode_tensor(value, where)
    if origin is np.dtype or hint is np.dtype:
        return decode_dtype(value, where)
    if origin in (types.UnionType, typing.Union):
        return _decode_union(value, arguments, where)
    if origin is tuple:
        count = len(expect(value, list, where))
        hints = arguments[:1] * count if arguments[-1] is ... else arguments
        if len(hints) != count:
            raise invalid(f"{where} must have {len(hints)} elements, not {count}")
        return tuple(_decode(value[i], hints[i], f"{where}[{i}]") for i in range(count))
    if origin is Mapping:
        return {
            expect(key, str, f"a key of {where}"): _decode(element, arguments[1], f"{where}.{key}")
            for key, element in expect(value, dict, where).items()
        }
    if origin is type:  # an attribute that names another operation
        return _choose(
            value, {name: cls for name, cls in known_kinds().items() if issubclass(cls, arguments[0])}, where
        )
    if origin is Literal:
        return _choose(value, {choice: choice for choice in arguments}, where)
    if issubclass(hint, enum.Enum):
        return _choose(value, {member.value: member for member in hint}, where)
    if hint is Kind:
        if len(expect(value, list, where)) != 2:
            raise invalid(f"{where} must be an operation's name and its attributes")
        return _decode_fields(value[1], _choose(value[0], known_kinds(), where), where)
    return _decode_fields(value, hint, where)


def _decode_union(value: Any, hints: tuple[Any, ...], where: str) -> Any:
    if value is None and types.NoneType in hints:
        return None
    *others, last = (hint for hint in hints if hint is not types.NoneType)
    for hint in others:
        try:
            return _decode(value, hint, where)
        except NNLoopError:
            continue
    return _decode(value, last, where)


def _choose(value: Any, choices: Mapping[Any, Any], where: str) -> Any:
    if type(value) not in (str, int) or value not in choices:
        raise invalid(f"{where} is not one of the {len(choices)} known values")
    return choices[value]


def _decode_fields(value: Any, cls: type, where: str) -> Any:
    fields, hints = {field.name: field for field in _fields(cls)}, _hints(cls)
    if unknown := expect(value, dict, where).keys() - fields.keys():
        raise invalid(f"{where} has no field {unknown.pop()!r:.80}")
    decoded = {fields[name].alias: _decode(element, hints[name], f"{where}.{name}") for name, element in value.items()}
    try:
        return cls(**decoded)
    except (TypeError, ValueError, OverflowError) as error:  # a field is missing, or its converter refuses
        raise invalid(f"{where}: {error}") from None
