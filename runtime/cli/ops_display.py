"""The forms in which `nnloop ops` shows the table of operations."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ...device.operations_table import TYPES, OperationsTable, translated_operators
from ...protocol.status import invalid
from .terminal import counted, explain, printable, say

_SHORT_TYPES = dict[str, str](zip(TYPES, ("f32", "f16", "u8", "i8", "i16", "i32", "i64", "bool", "c64"), strict=True))


def select(table: OperationsTable, wanted: Sequence[str]) -> OperationsTable:
    names = {name.upper(): name for name in table}
    for name in wanted:
        if name.upper() not in names:
            nearest = difflib.get_close_matches(name.upper(), names, cutoff=0)
            raise invalid(f"no operation is named {name!r}; try {' or '.join(names[near] for near in nearest)}")
    return {name: table[name] for name in (names[name.upper()] for name in wanted)}


def _devices(table: OperationsTable) -> list[str]:
    return list(next(iter(table.values())))


def _translations() -> list[str]:
    return [
        f"Operators of {format} that are read as other operations: {', '.join(names)}."
        for format, names in translated_operators().items()
    ]


def as_json(table: OperationsTable) -> dict[str, Any]:
    return {
        name: {device: {"types": support.types, "limits": support.limits} for device, support in row.items()}
        for name, row in table.items()
    }


def as_markdown(table: OperationsTable) -> str:
    devices = [printable(device).replace("|", r"\|") for device in _devices(table)]
    rows = [["Operation", *devices], ["---"] * (len(devices) + 1)]
    rows += [[name, *(_short(support.types) for support in row.values())] for name, row in table.items()]
    return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *_translations()])


def _short(types: Sequence[str]) -> str:
    return "all" if types == TYPES else " ".join(map(_SHORT_TYPES.__getitem__, types)) or "-"


def print_by_device(table: OperationsTable) -> None:
    for device in _devices(table):
        by_types: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for name, row in table.items():
            if row[device].types:
                by_types[row[device].types].append(name)
        say(f"{device}: {counted(sum(map(len, by_types.values())), 'operation')}", "bold")
        for types, names in sorted(by_types.items(), key=lambda group: -len(group[1])):
            explain(f"{' '.join(types)}: {', '.join(names)}")
        say()
    for line in _translations():
        explain(line)
    explain("`nnloop ops NAME` shows an operation's limits; `nnloop plan MODEL` applies them to a model.", "dim")


def print_limits(table: OperationsTable) -> None:
    for name, row in table.items():
        for device, support in row.items():
            say(f"{name} on {device}: {' '.join(support.types) or 'not supported'}", "bold")
            for limit in support.limits:
                say(f"  {limit}")
