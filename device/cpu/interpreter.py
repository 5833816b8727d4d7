"""Running a program. Loading turns each segment into a function from arrays to arrays; a run calls them in order."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from ...protocol.graph import OMITTED, Array, Node, Operation, blaming
from ...protocol.graph.validation import check_node
from ...protocol.operations.control import Custom, If, While
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ..contract import MAX_LOOP_TIMEOUT, CustomFunction, Executable, RunControl
from ..gil import share_gil
from ..lowering.inference import infer, run_reference, truth, with_attributes, with_shape
from ..lowering.liveness import last_uses
from ..spans import LayerSpan
from .custom import call_custom
from .program import Interpreted, Native, Program

Values = Sequence[Any]
"""Arrays, with None for an omitted input."""
Function = Callable[[Values, RunControl], Values]


def load_program(program: Program, custom: Mapping[str, CustomFunction]) -> Executable:
    match program.segments:
        case [Native() as only] if (only.reads, only.writes) == (program.graph.inputs, program.graph.outputs):
            return _load_native(only)
    return Interpreter(program, custom)


class _Stage(NamedTuple):
    function: Function
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    frees: tuple[int, ...]
    operation: Operation | None
    """None for a native run, which names and times its own operations."""


class Interpreter(Executable):
    def __init__(self, program: Program, custom: Mapping[str, CustomFunction]) -> None:
        graph = self._graph = program.graph
        self._constants = {at: tensor.data for at, tensor in enumerate(graph.tensors) if tensor.is_constant}
        dying = last_uses([segment.reads + segment.writes for segment in program.segments], graph.outputs)
        self._stages: list[_Stage] = []
        fresh: set[int] = set()
        for segment, frees in zip(program.segments, dying, strict=True):
            if isinstance(segment, Native):
                self._stages.append(_Stage(_native(segment), segment.reads, segment.writes, frees, None))
                fresh.update(segment.writes)
            else:
                operation = segment.operation
                reads = operation.inputs + tuple(t for tensors in operation.deferred.values() for t in tensors)
                with blaming(operation):
                    function = _interpreted(segment, program, custom)
                self._stages.append(_Stage(function, reads, segment.writes, frees, operation))
        # The reference may return a view of anything, so only a native result can be handed over without a copy.
        self._copies: list[bool] = []
        for result in graph.outputs:
            self._copies.append(result not in fresh)
            fresh.discard(result)

    def run(self, inputs: Sequence[Array | None], control: RunControl) -> tuple[list[Array], int]:
        start = time.monotonic_ns()
        results = self.call(inputs, control)
        fresh = [
            np.array(array, order="C") if copy else array for array, copy in zip(results, self._copies, strict=True)
        ]
        return fresh, time.monotonic_ns() - start

    def call(self, inputs: Values, control: RunControl) -> Values:
        """The results, which may be views of the inputs, of constants or of each other."""
        values: dict[int, Any] = dict(zip(self._graph.inputs, inputs, strict=True))
        values.update(self._constants)
        values[OMITTED] = None
        for function, reads, writes, frees, operation in self._stages:
            _check_cancelled(control)
            arguments = [values[tensor] for tensor in reads]
            if operation is None:
                values.update(zip(writes, function(arguments, control), strict=True))
            else:
                share_gil()
                start = time.monotonic_ns()
                with blaming(operation):
                    values.update(zip(writes, function(arguments, control), strict=True))
                if control.spans is not None:
                    control.spans.append(LayerSpan((operation.index,), start, time.monotonic_ns()))
            for tensor in frees:
                del values[tensor]
        results = [values[tensor] for tensor in self._graph.outputs]
        if any(result is None for result in results):
            raise invalid("an omitted input cannot be a result")
        return results


def _check_cancelled(control: RunControl) -> None:
    if control.cancelled.value:
        raise NNLoopError(ErrorStatus.CANCELLED, "the execution was cancelled")


def _load_native(segment: Native) -> Executable:
    from ..native import NativeExecutable  # a model on the reference needs no LLVM

    return NativeExecutable(segment.code)


def _native(segment: Native) -> Function:
    run = _load_native(segment).run
    return lambda inputs, control: run([np.asarray(array, order="C") for array in inputs], control)[0]


def _interpreted(segment: Interpreted, program: Program, custom: Mapping[str, CustomFunction]) -> Function:
    node = program.graph.node(segment.operation)
    if isinstance(node.kind, Custom):
        function = custom.get(node.kind.code)
        if function is None:
            raise invalid(f"no function is registered for the custom operator {node.kind.code!r}")
        return lambda inputs, _: call_custom(function, node, inputs)
    if isinstance(node.kind, If | While):
        first, second = (_body(body, custom) for body in segment.bodies)
        flow = _branch(first, second) if isinstance(node.kind, If) else _loop(first, second, len(node.outputs))
        return _as_one_layer(flow, node, program.strict)
    if node.operation.deferred or not all(tensor.is_static for tensor in node.inputs):
        return lambda inputs, _: _infer_and_run(node, inputs, program.strict)
    return lambda inputs, _: run_reference(node, inputs)


def _infer_and_run(node: Node[Any], values: Values, strict: bool) -> Values:
    inputs, parameters = values[: len(node.inputs)], iter(values[len(node.inputs) :])
    attributes = {name: [next(parameters) for _ in tensors] for name, tensors in node.operation.deferred.items()}
    tensors = tuple(
        tensor if tensor.is_static else evolve(tensor, shape=array.shape, ranked=True)
        for tensor, array in zip(node.inputs, inputs, strict=True)
    )
    node = Node(with_attributes(node.kind, attributes), tensors, node.outputs, node.operation)
    check_node(node)
    return run_reference(infer(node, strict), inputs)


def _body(program: Program, custom: Mapping[str, CustomFunction]) -> Function:
    call = Interpreter(program, custom).call
    formals = [program.graph.tensors[index] for index in program.graph.inputs]

    def checked(inputs: Values, control: RunControl) -> Values:
        # The subgraph's kernels trust these shapes, which the caller may have known only from a declaration.
        for formal, array in zip(formals, inputs, strict=True):
            if array is not None and array.shape != formal.shape:
                with_shape(formal, array.shape, program.strict or formal.is_static)
        return call(inputs, control)

    return checked


def _as_one_layer(flow: Function, node: Node[Any], strict: bool) -> Function:
    """Control flow has one span, since the operations inside it have no index in the main subgraph."""

    def run(inputs: Values, control: RunControl) -> Values:
        spans, control.spans = control.spans, None
        try:
            results = flow(inputs, control)
        finally:
            control.spans = spans
        for tensor, result in zip(node.outputs, results, strict=True):
            with_shape(tensor, result.shape, strict or tensor.is_static)
        return results

    return run


def _branch(then_branch: Function, else_branch: Function) -> Function:
    return lambda inputs, control: (then_branch if truth(inputs[0]) else else_branch)(inputs[1:], control)


def _loop(condition: Function, body: Function, output_count: int) -> Function:
    def run(inputs: Values, control: RunControl) -> Values:
        timeout = min(control.loop_timeout, MAX_LOOP_TIMEOUT)
        deadline = time.monotonic() + timeout
        values = list(inputs)
        while truth(condition(values, control)[0]):
            _check_cancelled(control)
            if time.monotonic() > deadline:
                raise NNLoopError(
                    ErrorStatus.MISSED_DEADLINE_TRANSIENT, f"the loop ran past its timeout of {timeout:g} s"
                )
            share_gil()
            results = body(values, control)
            values[: len(results)] = results
        return values[:output_count]

    return run
