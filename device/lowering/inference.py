"""Settling one operation: its late attributes, its output shapes and its values.

Specialising does this wherever it knows enough, and the interpreter does it for the rest at run time.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from ...protocol.graph import UNKNOWN, Array, Kind, Node, Shape, Tensor
from ...protocol.graph.validation import check_size, with_attribute
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ..reference import compute


def trusts_declared_shapes(model_format: str) -> bool:
    """A .tflite file records the shapes of one run, or none; in other formats a declared dimension is a promise."""
    return model_format != "tflite"


def with_attributes(kind: Kind, values: Mapping[str, Sequence[Array]]) -> Kind:
    """Set deferred attributes from the arrays that hold them."""
    for name, arrays in values.items():
        if len(arrays) > 1 and any(array.size != 1 for array in arrays):
            raise invalid(f"{name} takes {len(arrays)} scalars, not sizes {[array.size for array in arrays]}")
        value = arrays[0] if len(arrays) == 1 else np.array([array.item() for array in arrays])
        kind = with_attribute(kind, name, value)
    return kind


def within_limits(tensor: Tensor) -> Tensor:
    try:
        check_size(tensor.shape, tensor.dtype)
    except NNLoopError as error:
        raise NNLoopError(error.status, f"tensor {tensor.name!r} of {tensor.describe()}: {error.message}") from None
    return tensor


def with_shape(declared: Tensor, shape: Shape, strict: bool) -> Tensor:
    """The tensor with an inferred shape. If `strict`, that must agree with the declared one, which fills its gaps."""
    shape = tuple(shape)
    if strict and not declared.admits(shape):
        raise invalid(f"tensor {declared.name!r} is declared {declared.describe()}, but its shape is {list(shape)}")
    if strict and declared.ranked:
        shape = tuple(map(max, shape, declared.shape))
    same = declared.ranked and declared.shape == shape
    return within_limits(declared if same else evolve(declared, shape=shape, ranked=True))


def without_shape(declared: Tensor, strict: bool) -> Tensor:
    """The tensor as far as it is known when its shape cannot be inferred yet."""
    if strict:
        return within_limits(declared)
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
