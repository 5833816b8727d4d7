"""What specialising needs to know of a request's inputs. Requests that agree on it share one compiled form."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from attrs import evolve

from ...protocol.graph import Array, Model, Shape, Tensor
from ...protocol.operations.construction import ShapeQuery
from ...protocol.operations.control import ControlFlow, If, reachable_subgraphs
from ...protocol.status import require

MAX_PARAMETER_SIZE = 32
"""An input with more elements than this is data, whatever depends on it."""


class InputSpec(NamedTuple):
    """One input of a request. None stands for an omitted one."""

    shape: Shape
    value: bytes | None = None
    """Only for a parameter."""


def input_specs(inputs: Sequence[Array | None], parameters: Container[int]) -> tuple[InputSpec | None, ...]:
    """A hashable description of a request's inputs, given the model's `parameter_inputs`."""
    return tuple(
        None
        if array is None
        else InputSpec(
            array.shape, array.tobytes() if position in parameters and array.size <= MAX_PARAMETER_SIZE else None
        )
        for position, array in enumerate(inputs)
    )


def parameter_inputs(model: Model) -> frozenset[int]:
    """Positions of the inputs whose values settle deferred attributes, such as shapes, axes and paddings.

    An attribute that also depends on real data is left to run time: specialising on it would compile every request.
    """
    main = model.main
    attributes = {tensor for operation in main.operations for held in operation.deferred.values() for tensor in held}
    data = {index for index in main.inputs if not _may_be_parameter(main.tensors[index], index in attributes)}
    data.update(state.current for state in main.state)
    for operation in main.operations:
        if not isinstance(operation.kind, ShapeQuery) and not data.isdisjoint(operation.reads):
            data.update(operation.outputs)

    wanted = attributes | _passed_as_attributes(model)
    for operation in reversed(main.operations):
        if not isinstance(operation.kind, ShapeQuery) and any(t in wanted and t not in data for t in operation.outputs):
            wanted.update(operation.reads)
    return frozenset(position for position, index in enumerate(main.inputs) if index in wanted and index not in data)


def _may_be_parameter(tensor: Tensor, is_attribute: bool) -> bool:
    if tensor.is_static and tensor.size > MAX_PARAMETER_SIZE:
        return False
    return is_attribute or (tensor.is_static and not tensor.is_float and not tensor.is_quantized)


def _passed_as_attributes(model: Model) -> set[int]:
    """The main subgraph's tensors that a branch or loop takes directly as an attribute."""
    attributes = {
        index: {t for op in model.subgraphs[index].operations for held in op.deferred.values() for t in held}
        for index in reachable_subgraphs(model)
    }
    return {
        argument
        for operation in model.main.operations
        if isinstance(operation.kind, ControlFlow)
        for index in operation.kind.subgraphs
        for argument, formal in zip(
            operation.inputs[isinstance(operation.kind, If) :], model.subgraphs[index].inputs, strict=False
        )
        if formal in attributes[index]
    }


def with_default_shape(tensor: Tensor) -> Tensor:
    return tensor if tensor.default_shape is None else evolve(tensor, shape=tensor.default_shape, ranked=True)


def bind_inputs(model: Model, inputs: Sequence[InputSpec | Array | None]) -> list[Tensor | None]:
    """The model's input tensors with the shapes and values of a request."""
    declared = [model.main.tensors[index] for index in model.main.inputs]
    require(len(inputs) == len(declared), f"the model takes {len(declared)} inputs, not {len(inputs)}")
    arrays = [given if isinstance(given, np.ndarray) else None for given in inputs]
    described = input_specs(arrays, parameter_inputs(model) if any(a is not None for a in arrays) else ())
    specs = [given if isinstance(given, InputSpec) else spec for given, spec in zip(inputs, described, strict=True)]
    return [spec and _bind(at, tensor, spec) for at, (tensor, spec) in enumerate(zip(declared, specs, strict=True))]


def _bind(position: int, tensor: Tensor, spec: InputSpec) -> Tensor:
    require(
        tensor.admits(spec.shape),
        f"input {position} ({tensor.name!r}) must be {tensor.describe()}, but its shape is {list(spec.shape)}",
    )
    data = None if spec.value is None else np.frombuffer(spec.value, tensor.dtype).reshape(spec.shape)
    return evolve(tensor, shape=spec.shape, ranked=True, data=data)
