"""Which operations each device supports, and on which types.

No answer is listed by hand. Each kind's own `check` is tried on operands of every type, and what it accepts is put to
each NPU's rules about types. An operation's type is that of its first input, unless that only selects among values,
as SELECT's mask and EMBEDDING_LOOKUP's indexes do: then it is the values' type.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from attrs import frozen

from ..protocol.graph import ABSENT, KINDS, Kind, Node, Operation, Quantization, Tensor
from ..protocol.graph.validation import check_node
from ..protocol.operations.control import Custom, Identity
from ..protocol.readers.nnapi import READERS
from ..protocol.readers.tflite import BUILTINS, CUSTOMS
from ..protocol.status import NNLoopError
from .contract import Device
from .npu import NpuDevice
from .npu.facts import FACTS
from .npu.rules import Rule

TYPES = ("float32", "float16", "uint8", "int8", "int16", "int32", "int64", "bool", "complex64")
"""The table's types. Operations that only move or convert values take the rarer ones too."""

_COMPANIONS = ("int32", "float32", "bool", "int8", "complex64")
"""What the other operands may be instead: indexes, real results, masks, weights and spectra."""
_SELECTING = {"bool", "int32", "int64"}
_QUANTIZATIONS = {
    "uint8": ((2.0**-7, 128), (2.0**-8, 0), (2.0**-4, 255)),
    "int8": ((2.0**-7, 0), (2.0**-8, -128), (2.0**-4, 127)),
    "int16": ((2.0**-11, 0), (2.0**-15, 0), (2.0**-12, 0)),
}
"""Scales and zero points to try on outputs, which some operations prescribe. Inputs get the first."""
_LSTM = ("* " * 9 + "- - - * * * * - - * * -> * * *", "* " * 9 + "- - - " + "int32 " * 4 + "- - * int16 -> * * int16")
_LAYOUTS = {
    "HASHTABLE_LOOKUP": ("int32 int32 * -> * uint8",),
    "LSTM": _LSTM,
    "QUANTIZED_16BIT_LSTM": ("* * * * * -> * *", "* * * int32 int16 -> * int16"),
    "SVDF": ("* * * * * -> * *", "* * int16 int32 int16 -> * int16"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM,
}
"""More candidates, where operands are too many or too mixed to search: "*" is each type in turn, "-" is omitted."""

Typing = tuple[Sequence[str], Sequence[str]]
"""The types of an operation's inputs and of its outputs."""


@frozen
class OperationSupport:
    """What one device does with one operation."""

    types: tuple[str, ...]
    """Empty if the device never takes the operation."""
    limits: tuple[str, ...] = ()
    """The device's other rules that bear on the operation."""


OperationsTable = dict[str, dict[str, OperationSupport]]


def operations_table(devices: Sequence[Device]) -> OperationsTable:
    """For each operation, in alphabetical order, its support on each device."""
    return {
        name: {device.name: _support(device, kind) for device in devices}
        for name, kind in sorted(KINDS.items(), key=lambda item: item[0].upper())
        if kind not in (Custom, Identity)
    }


def translated_operators() -> dict[str, list[str]]:
    """For each format, the operators that are read as other operations of the table, or as a session's state."""
    formats = {"TFLite": BUILTINS | CUSTOMS, "NNAPI": READERS}
    return {format: sorted(name for name in names if name and name not in KINDS) for format, names in formats.items()}


def _support(device: Device, kind: type[Kind]) -> OperationSupport:
    samples = _samples(kind)
    if not isinstance(device, NpuDevice):
        return OperationSupport(tuple(name for name, nodes in samples.items() if not all(map(device.refusal, nodes))))
    rules = device.profile.support.by_operation().get(kind.name)
    if rules is None:
        return OperationSupport(())
    about_types = [rule for rule in rules if all("int8" in FACTS[name].choices for name in (rule.fact, *rule.when))]
    types = tuple(
        name
        for name, nodes in samples.items()
        if any(not any(rule.refusal(node) for rule in about_types) for node in nodes)
    )
    limits = (rule for rule in rules if rule not in about_types and issubclass(kind, FACTS[rule.fact].kinds))
    return OperationSupport(types, tuple(map(_describe, limits)) if types else ())


def _describe(rule: Rule) -> str:
    conditions = " and ".join(f"{name} is {str(value).lower()}" for name, value in rule.when.items())
    subject = f"{rule.fact} when {conditions}" if conditions else rule.fact
    return f"{subject.replace('_', ' ')}: {rule.allowed}"


@functools.cache
def _samples(kind: type[Kind]) -> dict[str, list[Node[Any]]]:
    """For each type that the operation's data may have, the valid nodes that were found with it."""
    by_position: defaultdict[int, defaultdict[str, list[Node[Any]]]] = defaultdict(lambda: defaultdict(list))
    for node in filter(None, (_valid_node(kind, typing) for typing in _typings(kind))):
        for position, tensor in enumerate(node.inputs + node.outputs):
            by_position[position][tensor.dtype.name].append(node)
    data = by_position[0]
    if data.keys() <= _SELECTING:
        data = next((found for found in by_position.values() if "float32" in found), data)
    return {name: data[name] for name in TYPES if name in data}


def _typings(kind: type[Kind]) -> Iterator[Typing]:
    """Candidates: every way to give each operand either one type or one companion of it."""
    for layout in _LAYOUTS.get(kind.name, ()):
        for name in TYPES:
            inputs, outputs = layout.replace("*", name).split("->")
            yield inputs.split(), outputs.split()
    inputs, outputs = max(kind.required_inputs, kind.max_inputs is None), kind.output_count or 1
    pairs = itertools.product(TYPES, _COMPANIONS)
    for mixture in sorted({mixture for pair in pairs for mixture in itertools.product(pair, repeat=inputs + outputs)}):
        yield mixture[:inputs], mixture[inputs:]


def _valid_node(kind: type[Kind], typing: Typing) -> Node[Any] | None:
    operation = Operation(kind(), (), ())
    inputs = tuple(_tensor(name, 0) for name in typing[0])
    for outputs in dict.fromkeys(tuple(_tensor(name, choice) for name in typing[1]) for choice in range(3)):
        node = Node(operation.kind, inputs, outputs, operation)
        with suppress(NNLoopError):
            check_node(node)
            return node
    return None


@functools.cache
def _tensor(name: str, choice: int) -> Tensor:
    if name == "-":
        return ABSENT
    if name not in _QUANTIZATIONS:
        return Tensor(name, (1,)) if choice == 0 else _tensor(name, 0)
    return Tensor(name, (1,), Quantization(*_QUANTIZATIONS[name][choice]))
