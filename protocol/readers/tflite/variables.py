"""The operators on variables, as the markers that `state` turns into plain data flow. None leaves the reader."""

import tflite
from attrs import frozen

from ...graph import Kind, Operation
from ...status import require
from .registry import builtin
from .source import SourceOperator


@frozen
class Handle(Kind):
    name = "VAR_HANDLE"

    variable: str


@frozen
class Read(Kind):
    name = "READ_VARIABLE"


@frozen
class Assign(Kind):
    name = "ASSIGN_VARIABLE"


@frozen
class CallOnce(Kind):
    name = "CALL_ONCE"

    subgraph: int


@frozen
class Update(Kind):
    """From here on, the variable tensor that is its first input has the value of its second."""

    name = "UPDATE"


def _marker(source: SourceOperator, kind: Kind, inputs: int, outputs: int) -> Operation:
    require(
        (len(source.inputs), len(source.outputs)) == (inputs, outputs) and all(map(source.has, range(inputs))),
        f"expected {inputs} inputs and {outputs} outputs, got {list(source.inputs)} and {list(source.outputs)}",
    )
    return source.operation(kind)


@builtin(Handle.name)
def _handle(source: SourceOperator) -> Operation:
    options = source.options(tflite.VarHandleOptions)
    container, name = (
        (text or b"").decode(errors="backslashreplace") for text in (options.Container(), options.SharedName())
    )
    return _marker(source, Handle(f"{container}:{name}"), 0, 1)


@builtin(Read.name)
def _read(source: SourceOperator) -> Operation:
    return _marker(source, Read(), 1, 1)


@builtin(Assign.name)
def _assign(source: SourceOperator) -> Operation:
    return _marker(source, Assign(), 2, 0)


@builtin(CallOnce.name)
def _call_once(source: SourceOperator) -> Operation:
    return _marker(source, CallOnce(source.options(tflite.CallOnceOptions).InitSubgraphIndex()), 0, 0)
