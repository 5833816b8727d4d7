"""Settling one operation: its late attributes, its output shapes and its values.

Specialising does this wherever it knows enough, and the interpreter does it for the rest at run time.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from ...protocol.graph import ABSENT, UNKNOWN, Array, Kind, Node, Shape, Tensor
from ...protocol.limits import MAX_RANK, MAX_TENSOR_BYTES, within
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ..reference import compute

_READ_ONLY_SHAPES = frozenset({"SHAPE", "RANK", "ZEROS_LIKE"})


def reads_only_shapes(kind: Kind) -> bool:
    return kind.name in _READ_ONLY_SHAPES


def trusts_declared_shapes(model_format: str) -> bool:
    """A .tflite file records the shapes of one run, or none; in other formats a declared dimension is a promise."""
    return model_format != "tflite"


def with_attributes(kind: Kind, values: Mapping[str, Sequence[Array]]) -> Kind:
    """Set deferred attributes from the arrays that hold them."""
    for name, arrays in values.items():
        try:
            value = arrays[0] if len(arrays) == 1 else np.array([array.item() for array in arrays])
            kind = evolve(kind, **{name: value})
        except (ValueError, TypeError, OverflowError) as error:
            raise invalid(f"{name} cannot be {', '.join(str(array) for array in arrays)}: {error}") from None
    return kind


def check_operands(node: Node[Any]) -> None:
    for position, tensor in enumerate(node.inputs[: node.kind.required_inputs]):
        if tensor is ABSENT:
            raise invalid(f"input {position} is required, but was omitted")
    node.kind.check(node)


def check_size(tensor: Tensor) -> None:
    within(tensor.rank, MAX_RANK, f"the rank of tensor {tensor.name!r}")
    # An empty tensor counts as if its empty dimensions were 1: numpy and the kernels still step over the others.
    extent = tensor.dtype.itemsize
    for size in tensor.shape:
        extent *= max(size, 1)
    within(extent, MAX_TENSOR_BYTES, f"the size in bytes of tensor {tensor.name!r}")


def with_shape(declared: Tensor, shape: Shape, strict: bool) -> Tensor:
    """The tensor with an inferred shape. If `strict`, that must agree with the declared one, which fills its gaps."""
    shape = tuple(shape)
    if any(size < UNKNOWN for size in shape) or (strict and not declared.admits(shape)):
        raise invalid(f"tensor {declared.name!r} is declared {declared.describe()}, but its shape is {list(shape)}")
    if strict and declared.ranked:
        shape = tuple(map(max, shape, declared.shape))
    same = declared.ranked and declared.shape == shape
    tensor = declared if same else evolve(declared, shape=shape, ranked=True)
    check_size(tensor)
    return tensor


def without_shape(declared: Tensor, strict: bool) -> Tensor:
    """The tensor as far as it is known when its shape cannot be inferred yet."""
    if strict:
        check_size(declared)
        return declared
    return evolve(declared, shape=(UNKNOWN,) * declared.rank, ranked=declared.rank > 0)


def infer(node: Node[Any], strict: bool) -> Node[Any]:
    """Give a node whose attributes and input shapes are all known its output shapes."""
    shapes = node.kind.shapes(node)
    if len(shapes) != len(node.outputs):
        raise invalid(f"expected {len(shapes)} outputs, got {len(node.outputs)}")
    outputs = tuple(with_shape(tensor, shape, strict) for tensor, shape in zip(node.outputs, shapes, strict=True))
    return Node(node.kind, node.inputs, outputs, node.operation)


def run_reference(node: Node[Any], inputs: Sequence[Array | None]) -> list[Array]:
    """Compute an inferred node. The results have the shapes that it promised, on which later kernels rely."""
    try:
        results = compute(node, inputs)
    except NNLoopError:
        raise
    except MemoryError:
        raise NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, "out of memory") from None
    except Exception as error:
        raise NNLoopError(ErrorStatus.GENERAL_FAILURE, f"{type(error).__name__}: {error}") from error
    for tensor, result in zip(node.outputs, results, strict=True):
        if result.shape != tensor.shape:
            with_shape(tensor, result.shape, strict=True)
    return results


def truth(condition: Array | None) -> bool:
    """The value of a branch's or a loop's condition."""
    if condition is None or condition.size != 1:
        raise invalid(f"the condition must have one element, not {0 if condition is None else condition.size}")
    return bool(condition.item())
