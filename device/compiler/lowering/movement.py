"""Rules for the operations that move elements without changing them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from ....protocol.graph import Array, Node, Tensor
from ....protocol.operations import lookup, movement
from ....protocol.operations.construction import Fill
from ....protocol.operations.control import Identity
from ....protocol.operations.resize import ResizeNearestNeighbor
from ...reference import compute
from ..kernels.gather import Gather
from ..views import View, stored_offset, to_stored
from .arrangements import Arrangement, Padded
from .context import BYTE_VALUES, Lowering
from .rules import Lowered, lowers

_MOST_FOLLOWED = 1 << 22
"""Elements of a GATHER whose addresses are worth following at compile time."""


def _on_stand_ins(node: Node[Any], *arrays: Array) -> list[Array]:
    """Run the reference with these in place of the leading inputs."""

    def plain(tensor: Tensor) -> Tensor:
        return evolve(tensor, dtype=arrays[0].dtype, quantization=None, data=None)

    rest = node.inputs[len(arrays) :]
    inputs = (*map(plain, node.inputs[: len(arrays)]), *rest)
    return compute(
        evolve(node, inputs=inputs, outputs=tuple(map(plain, node.outputs))), [*arrays, *(t.value for t in rest)]
    )


def _addresses(lowering: Lowering, tensor: Tensor) -> Array:
    if not tensor.size:
        return np.zeros(tensor.shape, np.int64)
    value = lowering.values.get(tensor)
    return value.addresses if isinstance(value, Arrangement) else lowering.space.addresses(lowering.view(tensor))


def _as_views(node: Node[Any], view: View) -> list[View] | None:
    """The outputs, if numpy makes them views of the input."""
    memory = np.zeros(view.buffer.size, np.uint8)  # never touched, unless numpy copies
    results = _on_stand_ins(node, view.over(memory))
    if not all(np.may_share_memory(result, memory) for result in results):
        return None
    return [View(view.buffer, r.shape, r.strides, r.ctypes.data - memory.ctypes.data) for r in results]


@lowers(Identity)
def _identity(lowering: Lowering, node: Node[Identity]) -> Lowered:
    return lowering.values.get(node.input) or lowering.view(node.input)


@lowers(Fill)
def _fill(lowering: Lowering, node: Node[Fill]) -> View:
    return lowering.view(node.input).reshaped().broadcast(node.output.shape)


def _is_followed(node: Node[Any]) -> bool:
    indexes = node.inputs[1].data
    extent = node.input.shape[node.kind.axis]
    return indexes is not None and node.output.size <= _MOST_FOLLOWED and ((indexes >= 0) & (indexes < extent)).all()


@lowers(lookup.Gather, when=_is_followed)
@lowers(movement.Rearrangement, ResizeNearestNeighbor)
def _rearrange(lowering: Lowering, node: Node[Any]) -> Sequence[Lowered]:
    value = lowering.values.get(node.input)
    if isinstance(value, Padded) and isinstance(node.kind, movement.Transpose):
        order = node.kind.order(node.input.rank)
        return [Padded(value.view.transpose(*order), tuple(value.pairs[axis] for axis in order), value.fill)]
    if not isinstance(value, Arrangement) and (views := _as_views(node, lowering.view(node.input))):
        return views
    return [Arrangement(addresses) for addresses in _on_stand_ins(node, _addresses(lowering, node.input))]


@lowers(movement.Pad)
def _pad(lowering: Lowering, node: Node[movement.Pad]) -> Padded:
    return Padded(
        lowering.view(node.input), node.kind.paddings, node.kind.fill(node.output) + stored_offset(node.output)
    )


def _is_rescaled(node: Node[Any], part: Tensor) -> bool:
    return isinstance(node.kind, movement.Concatenation) and node.kind.rescaling(part, node.output) is not None


@lowers(
    movement.Joining,
    when=lambda node: node.output.dtype.itemsize == 1 or not any(_is_rescaled(node, part) for part in node.inputs),
    takes_empty=True,
)
def _join(lowering: Lowering, node: Node[movement.Joining]) -> Arrangement:
    def addresses(part: Tensor) -> Array:
        if not (part.size and _is_rescaled(node, part)):
            return _addresses(lowering, part)
        values = (BYTE_VALUES - np.uint8(stored_offset(part))).view(part.dtype)
        alone = evolve(node, kind=evolve(node.kind, axis=0), inputs=(part,))
        table = to_stored(compute(alone, [values])[0])
        return lowering.space.addresses(lowering.translate(lowering.view(part), table))

    return Arrangement(_on_stand_ins(node, *map(addresses, node.inputs))[0])


def _gather(lowering: Lowering, node: Node[Any], table: Tensor, indexes: Tensor, first: int, depth: int) -> View:
    """Index `depth` axes of the table, from `first` on."""
    extents = table.shape[first : first + depth]
    outer, run = math.prod(table.shape[:first]), math.prod(table.shape[first + depth :])
    count = indexes.size // depth
    source = lowering.reshape(lowering.view(table), outer, *extents, run)
    fault = f"operation {node.operation.index} ({node.operation.type}): an index is outside the sizes {list(extents)}"
    task = Gather(
        output=View.empty(table.dtype, (outer, count, run)),
        inputs=(source, lowering.reshape(lowering.view(indexes), count, depth)),
        fault=fault,
    )
    return lowering.add(task).reshaped(*node.output.shape)


def _has_plain_indexes(node: Node[Any]) -> bool:
    return node.inputs[1].dtype in (np.int16, np.int32, np.int64)


@lowers(lookup.Gather, when=lambda node: _has_plain_indexes(node) and node.kind.batch_dims == 0)
def _gather_axis(lowering: Lowering, node: Node[lookup.Gather]) -> View:
    return _gather(lowering, node, node.input, node.inputs[1], node.kind.axis % node.input.rank, 1)


@lowers(lookup.GatherNd, when=_has_plain_indexes)
def _gather_nd(lowering: Lowering, node: Node[lookup.GatherNd]) -> View:
    return _gather(lowering, node, node.input, node.inputs[1], 0, node.inputs[1].shape[-1])


@lowers(lookup.EmbeddingLookup, when=lambda node: node.inputs[1].dtype == node.output.dtype)
def _embedding_lookup(lowering: Lowering, node: Node[lookup.EmbeddingLookup]) -> View:
    return _gather(lowering, node, node.inputs[1], node.input, 0, 1)
