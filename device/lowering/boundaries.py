"""Tensors that cross from a branch, loop or composite into its subgraph, and back."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from ...protocol.graph import UNKNOWN, Node, Subgraph, Tensor
from ...protocol.status import invalid, require
from .inference import with_shape, without_shape


def require_count(what: str, expected: int, actual: int) -> None:
    require(expected == actual, f"expected {expected} {what}, got {actual}")


def formals(callee: Subgraph, arguments: Sequence[object]) -> list[Tensor]:
    require_count("arguments", len(callee.inputs), len(arguments))
    return [callee.tensors[index] for index in callee.inputs]


def check_loop(condition: Subgraph, body: Subgraph, node: Node[Any]) -> None:
    """What must hold even of a loop that never runs."""
    results = [condition.tensors[index].dtype.name for index in condition.outputs]
    require(results == ["bool"], f"the condition must have one result of type bool, not {results}")
    formals(body, node.inputs)
    require(
        len(node.outputs) <= len(body.outputs) <= len(node.inputs),
        f"the body must have {len(node.outputs)} to {len(node.inputs)} results, not {len(body.outputs)}",
    )


def present(tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise invalid("an omitted input cannot be a result")
    return tensor


def standing_for(declared: Tensor, actual: Tensor, strict: bool) -> Tensor:
    """`declared`, with the shape and value of the tensor on the other side.

    LiteRT copies the bytes, whatever their quantisation; if `strict`, that must agree as well.
    """
    if declared.dtype != actual.dtype:
        raise invalid(f"tensor {declared.name!r} is {declared.describe()}, but is given {actual.describe()}")
    if strict and declared.quantization != actual.quantization:
        raise invalid(f"tensor {declared.name!r} has {declared.quantization}, but is given {actual.quantization}")
    if not actual.ranked:
        return without_shape(declared, strict)
    shaped = with_shape(declared, actual.shape, strict)
    return shaped if shaped.data is actual.data else evolve(shaped, data=actual.data)


def either(first: Tensor, second: Tensor, strict: bool) -> Tensor:
    """What is known of a value that may be one or the other."""
    vague = evolve(first, shape=(), ranked=False, data=None)
    standing_for(vague, second, strict)
    if not (first.ranked and second.ranked and first.rank == second.rank):
        return vague
    shape = [a if a == b else UNKNOWN for a, b in zip(first.shape, second.shape, strict=True)]
    return evolve(first, shape=shape, data=None)
