"""Reading a TOML table into attrs classes, with every mistake named by its key."""

import difflib
import types
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import attrs

from ...protocol.status import NNLoopError, invalid

_LARGEST = 10**12


class Range(NamedTuple):
    """Annotates a number. One with no range must be positive."""

    least: float = 1e-6
    most: float = _LARGEST


_POSITIVE = Range()

Count = Annotated[int, Range(0)]
Microseconds = Annotated[float, Range(0)]


def mistake(key: str, problem: str) -> NNLoopError:
    return invalid(f"{key}: {problem}")


def hint(given: str, known: Iterable[str]) -> str:
    known = sorted(known)
    if close := difflib.get_close_matches(given.lower(), [name.lower() for name in known], n=1):
        return f"did you mean {next(name for name in known if name.lower() == close[0])!r}?"
    return f"the choices are {', '.join(known)}" if len(known) <= 20 else f"it is none of the {len(known)} known names"


def read(expected: Any, value: Any, key: str = "", limits: Range = _POSITIVE) -> Any:
    """`value` as the annotation `expected`."""
    origin, arguments = get_origin(expected), get_args(expected)
    if origin is Annotated:
        return read(arguments[0], value, key, arguments[1])
    if origin in (Union, types.UnionType):  # TOML has no null, so an optional value that is present has the other type
        return read(arguments[0], value, key, limits)
    if origin is Literal:
        if not any(value == choice and type(value) is type(choice) for choice in arguments):
            raise mistake(key, f"expected {' or '.join(map(repr, arguments))}, got {value!r}")
        return value
    if origin is tuple:
        _require_type(list, value, key)
        if arguments[-1] is not ... and len(value) != len(arguments):
            raise mistake(key, f"expected a list of {len(arguments)}, got {value!r}")
        return tuple(read(arguments[0], item, f"{key}[{at}]", limits) for at, item in enumerate(value))
    if origin is dict:
        _require_type(dict, value, key)
        return value
    if attrs.has(expected):
        return _table(expected, value, key)
    if expected is Any:
        return value
    _require_type(expected, value, key)
    if expected in (int, float) and not limits.least <= value <= limits.most:
        raise mistake(key, f"expected a number from {limits.least:g} to {limits.most:g}, got {value!r}")
    return value


def _table(cls: Any, table: Any, key: str) -> Any:
    _require_type(dict, table, key)
    prefix = f"{key}." if key else ""
    fields = attrs.fields_dict(cls)
    for name in table:
        if name not in fields:
            raise mistake(prefix + name, f"no such key; {hint(name, fields)}")
    for name, field in fields.items():
        if name not in table and field.default is attrs.NOTHING:
            raise mistake(prefix + name, "this key is required")
    return cls(**{name: read(fields[name].type, value, prefix + name) for name, value in table.items()})


_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


def _require_type(expected: type, value: Any, key: str) -> None:
    if type(value) is not expected and (expected, type(value)) != (float, int):
        raise mistake(key, f"expected {_TYPE_NAMES[expected]}, got {value!r}")
