"""From NNAPI's map to a `Model`. Operands keep their indexes as tensors, and operations theirs as `index`."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ... import limits
from ...graph import Model, Operation, Subgraph
from ...graph.validation import validate
from ...status import NNLoopError, invalid, require
from . import fields
from .call import READERS, Call
from .operands import Lifetime, Operand, read_operand

_WRITTEN = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_OUTPUT)


class _Step(NamedTuple):
    """An operation as the source has it."""

    type: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def read_nnapi(mapping: Mapping[str, Any]) -> Model:
    with _naming("the NNAPI model"):
        relaxed = fields.flag(mapping, "relaxed", False)
        sources = fields.sequence(mapping, "subgraphs")
        require(sources, "it has no subgraph")
        limits.within(len(sources), limits.MAX_SUBGRAPHS, "the number of subgraphs")
        for key, limit in (("operands", limits.MAX_TENSORS), ("operations", limits.MAX_OPERATIONS)):
            limits.within(sum(len(fields.sequence(source, key)) for source in sources), limit, f"the number of {key}")
        steps = [_read_steps(source) for source in sources]
    _refuse_unknown(steps)
    subgraphs = []
    for number, source in enumerate(sources):
        with _naming(f"subgraph {number}" if len(sources) > 1 else ""):
            subgraphs.append(_read_subgraph(source, steps[number], len(sources)))
    return validate(Model(tuple(subgraphs), relaxed=relaxed, format="nnapi"))


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except NNLoopError as error:
        raise NNLoopError(error.status, f"{place}: {error.message}" if place else error.message) from None


def _read_steps(subgraph: Mapping[str, Any]) -> list[_Step]:
    steps = []
    for index, source in enumerate(subgraph["operations"]):
        with _naming(f"operation {index}"):
            operands = fields.indexes(source, "inputs"), fields.indexes(source, "outputs")
            steps.append(_Step(fields.text(source, "type"), *operands))
    return steps


def _refuse_unknown(subgraphs: Sequence[Sequence[_Step]]) -> None:
    unknown = [
        f"{fields.shown(step.type)} (operation {index}{f' of subgraph {number}' if number else ''})"
        for number, steps in enumerate(subgraphs)
        for index, step in enumerate(steps)
        if step.type not in READERS
    ]
    require(not unknown, f"unsupported operations: {', '.join(unknown)}")


def _read_subgraph(source: Mapping[str, Any], steps: Sequence[_Step], subgraph_count: int) -> Subgraph:
    require(source["operands"] and steps, "a subgraph needs at least one operand and one operation")
    operands = []
    for index, operand in enumerate(source["operands"]):
        with _naming(f"operand {index}"):
            operands.append(read_operand(index, operand, subgraph_count))
    inputs = _boundary(source, "inputs", operands, Lifetime.SUBGRAPH_INPUT)
    outputs = _boundary(source, "outputs", operands, Lifetime.SUBGRAPH_OUTPUT)

    tensors = [operand.tensor for operand in operands]
    operations: list[Operation] = []
    for index in _executable_order(steps, _writers(steps, operands)):
        step = steps[index]
        reads, writes = ([operands[operand] for operand in side] for side in (step.inputs, step.outputs))
        with _naming(f"operation {index} ({step.type})"):
            READERS[step.type](Call(step.type, index, reads, writes, tensors, operations))
    return Subgraph(tuple(tensors), tuple(operations), inputs, outputs)


def _boundary(source: Mapping[str, Any], key: str, operands: Sequence[Operand], lifetime: Lifetime) -> tuple[int, ...]:
    listed = fields.indexes(source, key)
    expected = [operand.index for operand in operands if operand.lifetime is lifetime]
    if sorted(listed) != expected:
        raise invalid(
            f"{key!r} must list each {lifetime.name} operand once: "
            f"expected {fields.shown(expected)} in any order, got {fields.shown(list(listed))}"
        )
    return listed


def _writers(steps: Sequence[_Step], operands: Sequence[Operand]) -> dict[int, int]:
    """The one operation that writes each temporary and output."""
    writers: dict[int, int] = {}
    for index, step in enumerate(steps):
        with _naming(f"operation {index} ({step.type})"):
            highest = max(step.inputs + step.outputs, default=0)
            require(highest < len(operands), f"it names operand {highest}, but there are {len(operands)} operands")
            for output in step.outputs:
                lifetime = operands[output].lifetime
                require(lifetime in _WRITTEN, f"it writes operand {output}, whose lifetime is {lifetime.name}")
                require(output not in writers, f"it writes operand {output}, as operation {writers.get(output)} does")
                writers[output] = index
    for operand in operands:
        if operand.lifetime in _WRITTEN and operand.index not in writers:
            raise invalid(f"operand {operand.index} is a {operand.lifetime.name} that no operation writes")
    return writers


def _executable_order(steps: Sequence[_Step], writers: Mapping[int, int]) -> list[int]:
    """Applications may list operations in any order. One that is executable as it stands is kept."""
    waiting = [{writers[operand] for operand in step.inputs if operand in writers} for step in steps]
    readers: list[list[int]] = [[] for _ in steps]
    for index, needs in enumerate(waiting):
        for need in needs:
            readers[need].append(index)
    ready = [index for index, needs in enumerate(waiting) if not needs]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader].remove(order[-1])
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    stuck = [index for index, needs in enumerate(waiting) if needs]
    require(not stuck, f"operations {fields.shown(stuck)} wait on a cycle: they read what is not written before them")
    return order
