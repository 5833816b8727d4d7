"""The data-movement operations. A result may be a view of an input."""

from typing import Any

import numpy as np

from ...protocol.graph import Array, Node, Tensor
from ...protocol.graph.quantized import round_half_away
from ...protocol.operations import movement as ops
from .registry import reference


@reference(ops.Reshape, ops.Squeeze, ops.ExpandDims)
def relabel(node: Node[ops.Relabeling], x: Array) -> Array:
    return x.reshape(node.output.shape)


@reference(ops.Transpose)
def transpose(node: Node[ops.Transpose], x: Array) -> Array:
    return x.transpose(node.kind.order(x.ndim))


@reference(ops.Slice)
def slice_(node: Node[ops.Slice], x: Array) -> Array:
    return x[tuple(slice(begin, begin + size) for begin, size in zip(node.kind.begin, node.output.shape, strict=True))]


@reference(ops.StridedSlice)
def strided_slice(node: Node[ops.StridedSlice], x: Array) -> Array:
    return x[tuple(_as_slice(kept) if isinstance(kept, range) else kept for kept in node.kind.subscripts(x.shape))]


def _as_slice(kept: range) -> slice:
    # A range that runs down to the first element stops at -1, which a slice reads as the last.
    return slice(kept.start, kept.stop if kept.stop >= 0 else None, kept.step) if kept else slice(0)


@reference(ops.Split, ops.SplitV, ops.Unpack)
def split(node: Node[ops.Splitting], x: Array) -> list[Array]:
    axis = node.kind.axis
    parts = np.split(x, np.cumsum(node.kind.lengths(x.shape[axis], len(node.outputs)))[:-1], axis)
    return [part.reshape(output.shape) for part, output in zip(parts, node.outputs, strict=False)]


@reference(ops.Tile)
def tile(node: Node[ops.Tile], x: Array) -> Array:
    # numpy repeats one axis at a time, so on its way to an empty result it could make a huge one.
    return np.tile(x, node.kind.multiples) if node.output.size else np.empty(node.output.shape, x.dtype)


@reference(ops.BroadcastTo)
def broadcast_to(node: Node[ops.BroadcastTo], x: Array) -> Array:
    return np.broadcast_to(x, node.output.shape).copy()


@reference(ops.ReverseV2)
def reverse(node: Node[ops.ReverseV2], x: Array) -> Array:
    return np.flip(x, node.kind.axes)


@reference(ops.ReverseSequence)
def reverse_sequence(node: Node[ops.ReverseSequence], x: Array) -> Array:
    axes = (node.kind.batch_axis, node.kind.sequence_axis)
    sequences = np.moveaxis(x, axes, (0, 1))
    lengths, steps = np.array(node.kind.lengths, np.intp)[:, None], np.arange(sequences.shape[1])
    order = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.moveaxis(sequences[np.arange(len(lengths))[:, None], order], (0, 1), axes)


@reference(ops.ChannelShuffle)
def channel_shuffle(node: Node[ops.ChannelShuffle], x: Array) -> Array:
    axis, groups = node.kind.axis % x.ndim, node.kind.groups
    grouped = x.reshape(ops.replaced(x.shape, axis, groups, x.shape[axis] // groups))
    return grouped.swapaxes(axis, axis + 1).reshape(x.shape)


@reference(ops.DepthToSpace)
def depth_to_space(node: Node[ops.DepthToSpace], x: Array) -> Array:
    block = node.kind.block_size
    return x.reshape(*x.shape[:3], block, block, node.output.shape[3]).swapaxes(2, 3).reshape(node.output.shape)


@reference(ops.SpaceToDepth)
def space_to_depth(node: Node[ops.SpaceToDepth], x: Array) -> Array:
    (batches, height, width, _), block = node.output.shape, node.kind.block_size
    return x.reshape(batches, height, block, width, block, x.shape[3]).swapaxes(2, 3).reshape(node.output.shape)


def _blocks_first(spatial: int, rank: int) -> list[int]:
    """The order that takes [batch, size, block, size, block, ..., rest] to [blocks..., batch, sizes..., rest]."""
    end = 2 * spatial + 1
    return [*range(2, end, 2), 0, *range(1, end, 2), *range(end, rank + spatial)]


@reference(ops.SpaceToBatchNd)
def space_to_batch(node: Node[ops.SpaceToBatchNd], x: Array) -> Array:
    block, rest = node.kind.block, x.shape[1 + len(node.kind.block) :]
    padded = _pad(x, ((0, 0), *node.kind.paddings, *[(0, 0)] * len(rest)), ops.Pad().fill(node.output))
    sizes = [size for pair in zip(node.output.shape[1:], block, strict=False) for size in pair]
    return padded.reshape(len(x), *sizes, *rest).transpose(_blocks_first(len(block), x.ndim)).reshape(node.output.shape)


@reference(ops.BatchToSpaceNd)
def batch_to_space(node: Node[ops.BatchToSpaceNd], x: Array) -> Array:
    block, (batches, *sizes) = node.kind.block, node.output.shape
    spread = x.reshape(*block, batches, *x.shape[1:]).transpose(np.argsort(_blocks_first(len(block), x.ndim)))
    whole = spread.reshape(batches, *np.multiply(block, x.shape[1 : 1 + len(block)]), *sizes[len(block) :])
    kept = (slice(before, before + size) for (before, _), size in zip(node.kind.crops, sizes, strict=False))
    return whole[:, *kept]


@reference(ops.Pad, ops.PadV2)
def pad(node: Node[ops.Pad], x: Array) -> Array:
    return _pad(x, node.kind.paddings, node.kind.fill(node.output))


def _pad(x: Array, paddings: ops.Pairs, fill: Any) -> Array:
    axes = list(zip(x.shape, paddings, strict=True))
    padded = np.full([before + size + after for size, (before, after) in axes], fill, x.dtype)
    padded[tuple(slice(before, before + size) for size, (before, _) in axes)] = x
    return padded


@reference(ops.MirrorPad)
def mirror_pad(node: Node[ops.MirrorPad], x: Array) -> Array:
    return np.pad(x, node.kind.paddings, "symmetric" if node.kind.mode else "reflect") if x.ndim else x


@reference(ops.Concatenation)
def concatenation(node: Node[ops.Concatenation], *parts: Array) -> Array:
    rescaled = [_rescaled(part, source, node.output) for part, source in zip(parts, node.inputs, strict=True)]
    return np.concatenate(rescaled, node.kind.axis)


def _rescaled(part: Array, source: Tensor, output: Tensor) -> Array:
    rescaling = ops.Concatenation.rescaling(source, output)
    if rescaling is None:
        return part
    (scale, bias), stored = rescaling, np.iinfo(output.dtype)
    values = round_half_away(part.astype(np.float32) * scale + bias) + output.zero_point
    return np.clip(values, stored.min, stored.max).astype(output.dtype)


@reference(ops.Pack)
def pack(node: Node[ops.Pack], *parts: Array) -> Array:
    return np.stack(parts, node.kind.axis)
