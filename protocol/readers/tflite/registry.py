"""The tables that the families fill: how each operator is read, and what is done to the whole model afterwards.

@builtin("GATHER_LIKE")
def _read(source: SourceOperator) -> Operation:
    options = source.options(tflite.GatherOptions)
    return source.operation(Kind(flag=options.Flag()), inputs=[0], axis=1)  # `axis` comes from operand 1
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ...graph import Operation
from .source import ModelDraft, SourceOperator

Entry = Callable[[SourceOperator], Operation | Sequence[Operation]]
AnyEntry = TypeVar("AnyEntry", bound=Entry)
Rewrite = Callable[[ModelDraft], None]

BUILTINS: dict[str, Entry] = {}
CUSTOMS: dict[str, Entry] = {}
REWRITES: list[Rewrite] = []

ANY_CUSTOM = ""
"""The name under which the entry for every other custom operator is registered."""


def builtin(*names: str) -> Callable[[AnyEntry], AnyEntry]:
    return _registering(BUILTINS, names)


def custom(*names: str) -> Callable[[AnyEntry], AnyEntry]:
    return _registering(CUSTOMS, names)


def rewrite(function: Rewrite) -> Rewrite:
    """Register a function that edits the draft once every operator is read, before the model is validated."""
    REWRITES.append(function)
    return function


def _registering(table: dict[str, Entry], names: Sequence[str]) -> Callable[[AnyEntry], AnyEntry]:
    def register(entry: AnyEntry) -> AnyEntry:
        table.update(dict.fromkeys(names, entry))
        return entry

    return register
