"""The operations that make a tensor from shapes, scalars or pieces of others."""

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations import construction as ops
from ...protocol.status import require
from .registry import reference


@reference(ops.ShapeOf)
def shape(node: Node[ops.ShapeOf], _: Array | None) -> Array:
    return np.array(node.input.shape, node.output.dtype)


@reference(ops.Rank)
def rank(node: Node[ops.Rank], _: Array | None) -> int:
    return node.input.rank


@reference(ops.ZerosLike)
def zeros_like(node: Node[ops.ZerosLike], _: Array | None) -> Array:
    return np.zeros(node.input.shape, node.output.dtype)


@reference(ops.Fill)
def fill(node: Node[ops.Fill], value: Array) -> Array:
    return np.full(node.output.shape, value.reshape(()))


@reference(ops.Range)
def range_(node: Node[ops.Range]) -> Array:
    # A running sum, as in LiteRT: for floats, start + i * delta rounds otherwise.
    steps = np.full(node.output.shape, node.kind.delta, node.output.dtype)
    steps[:1] = node.kind.start
    return np.cumsum(steps, dtype=steps.dtype)


@reference(ops.BroadcastArgs)
def broadcast_args(node: Node[ops.BroadcastArgs], *shapes: Array) -> Array:
    a, b = (np.pad(sizes, (node.output.size - sizes.size, 0), constant_values=1) for sizes in shapes)
    require(np.all((a == b) | (a == 1) | (b == 1)), f"shapes {shapes[0]} and {shapes[1]} do not broadcast")
    return np.where(a == 1, b, a)


@reference(ops.Bitcast)
def bitcast(node: Node[ops.Bitcast], x: Array) -> Array:
    return x.ravel().view(node.output.dtype).reshape(node.output.shape)


@reference(ops.DynamicUpdateSlice)
def dynamic_update_slice(_: Node[ops.DynamicUpdateSlice], whole: Array, update: Array, start: Array) -> Array:
    corner = np.clip(start, 0, np.subtract(whole.shape, update.shape))
    result = whole.copy()
    result[tuple(slice(begin, begin + size) for begin, size in zip(corner, update.shape, strict=True))] = update
    return result


@reference(ops.MatrixDiag)
def matrix_diag(node: Node[ops.MatrixDiag], diagonal: Array) -> Array:
    return _set_diagonal(np.zeros(node.output.shape, diagonal.dtype), diagonal)


@reference(ops.MatrixSetDiag)
def matrix_set_diag(_: Node[ops.MatrixSetDiag], matrices: Array, diagonal: Array) -> Array:
    return _set_diagonal(matrices.copy(), diagonal)


def _set_diagonal(matrices: Array, diagonal: Array) -> Array:
    places = np.arange(diagonal.shape[-1])
    matrices[..., places, places] = diagonal
    return matrices
