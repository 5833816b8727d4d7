"""Computing at prepare what does not depend on a request's data."""

from typing import Any

import numpy as np
from attrs import evolve

from ...protocol.graph import ABSENT, Node, Tensor
from ...protocol.operations.construction import ShapeQuery
from .inference import run_reference

ALWAYS_FOLDED_BYTES = 1 << 16
MAX_GROWTH = 4
"""A larger constant may be this many times its operands, as when int8 weights become float32."""


def is_foldable(node: Node[Any]) -> bool:
    """Whether an inferred node gives the same results in every run."""
    if not getattr(node.kind, "deterministic", True):
        return False
    return (
        _is_empty(node) or isinstance(node.kind, ShapeQuery) or all(t is ABSENT or t.is_constant for t in node.inputs)
    )


def is_worth_folding(node: Node[Any], room: int) -> bool:
    """A large FILL, TILE or BROADCAST_TO is cheaper to run than to store, pickle and cache."""
    operand_bytes = sum(tensor.nbytes for tensor in node.inputs if tensor.is_constant)
    result_bytes = sum(tensor.nbytes for tensor in node.outputs if tensor.is_static)
    return result_bytes <= min(room, max(ALWAYS_FOLDED_BYTES, MAX_GROWTH * operand_bytes))


def fold(node: Node[Any]) -> list[Tensor]:
    """The node's outputs as constants."""
    if _is_empty(node):
        values = [np.empty(tensor.shape, tensor.dtype) for tensor in node.outputs]
    else:
        values = run_reference(node, [tensor.data for tensor in node.inputs])
    return [
        evolve(tensor, shape=value.shape, data=np.asarray(value, order="C"))
        for tensor, value in zip(node.outputs, values, strict=True)
    ]


def _is_empty(node: Node[Any]) -> bool:
    return all(tensor.is_static and tensor.size == 0 for tensor in node.outputs)
