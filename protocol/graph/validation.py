"""The rules that every model obeys, wherever it came from. Shapes are checked later, once the inputs are known."""

import graphlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from .. import limits
from ..status import NNLoopError, invalid, require
from .kind import Kind, Node, blaming
from .model import Model, Operation, Subgraph
from .tensor import ABSENT, UNKNOWN, Tensor

MAX_NESTING = 32
"""How deeply subgraphs may call one another."""

AnyKind = TypeVar("AnyKind", bound=Kind)


def validate(model: Model) -> Model:
    """Refuse a model whose structure, types or sizes are wrong; give back any other."""
    count = len(model.subgraphs)
    limits.within(count, limits.MAX_SUBGRAPHS, "the number of subgraphs")
    limits.within(sum(len(graph.tensors) for graph in model.subgraphs), limits.MAX_TENSORS, "the number of tensors")
    operations = sum(len(graph.operations) for graph in model.subgraphs)
    limits.within(operations, limits.MAX_OPERATIONS, "the number of operations")
    require(0 <= model.entry < count, f"the model has {count} subgraphs, so it cannot start at subgraph {model.entry}")
    for number, subgraph in enumerate(model.subgraphs):
        try:
            _check_subgraph(subgraph)
        except NNLoopError as error:
            raise NNLoopError(error.status, f"subgraph {number}: " * (count > 1) + error.message) from None
    for name, signature in model.signatures.items():
        require(0 <= signature.subgraph < count, f"signature {name!r} names subgraph {signature.subgraph} of {count}")
        tensors = (*signature.inputs.values(), *signature.outputs.values())
        _check_indexes(model.subgraphs[signature.subgraph], tensors, f"signature {name!r}")
    _check_calls(model)
    return model


def check_node(node: Node[Any]) -> None:
    """Refuse a wrong number of operands, an omitted one that is required, and whatever the kind refuses."""
    kind, count = node.kind, len(node.inputs)
    require(count >= kind.required_inputs, f"expected at least {kind.required_inputs} inputs, got {count}")
    require(
        kind.max_inputs is None or count <= kind.max_inputs, f"expected at most {kind.max_inputs} inputs, got {count}"
    )
    for position in range(kind.required_inputs):
        require(node.inputs[position] is not ABSENT, f"input {position} is required, but was omitted")
    outputs = len(node.outputs)
    require(kind.output_count in (None, outputs), f"expected {kind.output_count} outputs, got {outputs}")
    kind.check(node)


def with_attribute(kind: AnyKind, name: str, value: Any) -> AnyKind:
    """Set an attribute to a value from a file or a request, which its converter may refuse."""
    try:
        return evolve(kind, **{name: value})
    except (ValueError, TypeError, OverflowError) as error:
        raise invalid(f"bad {name}: {error}") from None


def check_size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse a shape past the limits. Empty and unknown dimensions count as 1, so that they cannot hide huge ones."""
    limits.within(len(shape), limits.MAX_RANK, "the rank")
    require(all(size >= UNKNOWN for size in shape), f"shape {list(shape)} has a negative dimension")
    nbytes = math.prod(max(size, 1) for size in shape) * dtype.itemsize
    limits.within(nbytes, limits.MAX_TENSOR_BYTES, "the size in bytes")


def callees_first(calls: Mapping[int, Iterable[int]]) -> list[int]:
    """Order subgraphs so that each follows those that it calls, or refuse a cycle."""
    try:
        return list(graphlib.TopologicalSorter(calls).static_order())
    except graphlib.CycleError as error:
        raise invalid(f"subgraphs {error.args[1]} call one another in a cycle") from None


def _check_subgraph(subgraph: Subgraph) -> None:
    for index, tensor in enumerate(subgraph.tensors):
        try:
            _check_tensor(tensor)
        except NNLoopError as error:
            raise NNLoopError(error.status, f"tensor {index} ({tensor.name!r}): {error.message}") from None
    results = (*subgraph.results, *(state.initial for state in subgraph.state))
    _check_indexes(subgraph, subgraph.sources, "the list of inputs")
    _check_indexes(subgraph, results, "the list of outputs")
    require(len(set(subgraph.sources)) == len(subgraph.sources), "the list of inputs names a tensor twice")
    ready = {index for index, tensor in enumerate(subgraph.tensors) if tensor.is_constant}.union(subgraph.sources)
    for operation in subgraph.operations:
        with blaming(operation):
            _check_operation(subgraph, operation, ready)
    for index in results:
        require(index in ready, f"output tensor {index} is never written")


def _check_operation(subgraph: Subgraph, operation: Operation, ready: set[int]) -> None:
    _check_indexes(subgraph, (*operation.reads, *operation.outputs), "it")
    for index in operation.reads:
        require(index in ready, f"it reads tensor {index} before anything writes it")
    for index in operation.outputs:
        require(index not in ready, f"it writes tensor {index}, which already has a value")
        ready.add(index)
    for name in operation.deferred:
        require(hasattr(operation.kind, name), f"it defers {name!r}, which is not one of its attributes")
    check_node(subgraph.node(operation))


def _check_indexes(subgraph: Subgraph, indexes: Iterable[int], user: str) -> None:
    count = len(subgraph.tensors)
    for index in indexes:
        require(0 <= index < count, f"{user} names tensor {index}, but there are {count} tensors")


def _check_tensor(tensor: Tensor) -> None:
    check_size(tensor.shape, tensor.dtype)
    if tensor.data is not None and (tensor.data.shape, tensor.data.dtype) != (tensor.shape, tensor.dtype):
        raise invalid(f"it is declared {tensor.describe()}, but holds {tensor.data.dtype}{list(tensor.data.shape)}")
    if tensor.quantization is None or not tensor.is_quantized:
        return
    scales, zero_points, axis = tensor.quantization.scales, tensor.quantization.zero_points, tensor.quantization.axis
    if axis is None:
        require(len(scales) == 1, f"expected one scale, got {len(scales)}")
    else:
        require(0 <= axis < tensor.rank, f"it is quantised along axis {axis}, but has rank {tensor.rank}")
        require(len(scales) == tensor.shape[axis], f"expected {tensor.shape[axis]} scales, got {len(scales)}")
    require(len(zero_points) in (1, len(scales)), f"it has {len(scales)} scales, but {len(zero_points)} zero points")
    # Converters give a channel whose weights are all zero the scale 0, and its bias too.
    for scale in scales:
        if not (0 < scale < math.inf or (scale == 0 and (axis is not None or tensor.dtype.itemsize > 2))):
            raise invalid(f"a scale must be positive and finite, got {scale}")
    stored = np.iinfo(tensor.dtype)
    if not stored.min <= min(zero_points) <= max(zero_points) <= stored.max:
        raise invalid(f"the zero point must fit {tensor.dtype}, got {max(zero_points, key=abs)}")


def _check_calls(model: Model) -> None:
    """Kinds that run other subgraphs list their indexes as `subgraphs`."""
    calls: dict[int, set[int]] = {number: set() for number in range(len(model.subgraphs))}
    for number, subgraph in enumerate(model.subgraphs):
        for operation in subgraph.operations:
            for callee in getattr(operation.kind, "subgraphs", ()):
                with blaming(operation):
                    require(callee in calls, f"it calls subgraph {callee}, but there are {len(calls)} subgraphs")
                calls[number].add(callee)
    depths: dict[int, int] = {}
    for number in callees_first(calls):
        depths[number] = max((depths[callee] + 1 for callee in calls[number]), default=0)
    limits.within(max(depths.values()), MAX_NESTING, "the nesting of subgraphs")
