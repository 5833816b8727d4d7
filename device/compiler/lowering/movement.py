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
from ..kernels.elementwise import Elementwise
from ..kernels.gather import Gather
from ..views import View, stored_offset, stored_zero, to_stored
from .arrangements import Arrangement, Padded
from .context import BYTE_VALUES, Lowering, memory_order
from .rules import Lowered, lowers
from .tables import from_stored

_MOST_FOLLOWED = 1 << 25
"""Elements whose offsets are worth following at compile time."""
_STRIDED = (movement.Relabeling, movement.Transpose, movement.Slice, movement.StridedSlice, movement.Splitting)
"""These need no offsets, however large they are."""


def _on_stand_in(node: Node[Any], array: Array) -> list[Array]:
    """Run the reference with this in place of the first input."""

    def plain(tensor: Tensor) -> Tensor:
        return evolve(tensor, dtype=array.dtype, quantization=None, data=None)

    rest = node.inputs[1:]
    node = evolve(node, inputs=(plain(node.input), *rest), outputs=tuple(map(plain, node.outputs)))
    return compute(node, [array, *(tensor.value for tensor in rest)])


def _rearranged(node: Node[Any], value: View | Arrangement) -> Sequence[Lowered]:
    if isinstance(value, View):
        memory = np.zeros(value.buffer.size, np.uint8)  # never touched, unless numpy copies
        results = _on_stand_in(node, value.over(memory))
        if all(np.may_share_memory(result, memory) for result in results):
            return [View(value.buffer, r.shape, r.strides, r.ctypes.data - memory.ctypes.data) for r in results]
        value = Arrangement.of(value)
    return [Arrangement(value.buffer, offsets) for offsets in _on_stand_in(node, value.offsets)]


def _is_small(node: Node[Any]) -> bool:
    return max(node.input.size, node.output.size) <= _MOST_FOLLOWED


@lowers(Identity)
def _identity(lowering: Lowering, node: Node[Identity]) -> Lowered:
    return lowering.values.get(node.input) or lowering.view(node.input)


@lowers(Fill)
def _fill(lowering: Lowering, node: Node[Fill]) -> View:
    return lowering.view(node.input).reshaped().broadcast(node.output.shape)


def _has_known_indexes(node: Node[lookup.Gather]) -> bool:
    indexes = node.inputs[1].data
    return indexes is not None and 0 <= indexes.min() <= indexes.max() < node.input.shape[node.kind.axis]


@lowers(movement.Relabeling, when=lambda node: not _is_small(node))
def _relabel(lowering: Lowering, node: Node[movement.Relabeling]) -> View:
    return lowering.reshape(lowering.view(node.input), *node.output.shape)


@lowers(*_STRIDED)
@lowers(lookup.Gather, when=lambda node: _is_small(node) and _has_known_indexes(node))
@lowers(movement.Rearrangement, ResizeNearestNeighbor, when=_is_small)
def _rearrange(lowering: Lowering, node: Node[Any]) -> Sequence[Lowered]:
    value = lowering.values.get(node.input)
    if isinstance(value, Padded) and isinstance(node.kind, movement.Transpose):
        order = node.kind.order(node.input.rank)
        return [Padded(value.view.transpose(*order), tuple(value.pairs[axis] for axis in order), value.fill)]
    return _rearranged(node, value if isinstance(value, Arrangement) else lowering.view(node.input))


@lowers(movement.SpaceToBatchNd, when=_is_small)
def _space_to_batch(lowering: Lowering, node: Node[movement.SpaceToBatchNd]) -> Sequence[Lowered]:
    kind, view = node.kind, lowering.view(node.input)
    pairs = ((0, 0), *kind.paddings, *[(0, 0)] * (node.input.rank - 1 - len(kind.block)))
    padded = lowering.pad(view, pairs, View.constant(stored_zero(node.output), view.dtype))
    unpadded = evolve(kind, paddings=[(0, 0)] * len(kind.block))
    return _rearranged(evolve(node, kind=unpadded, inputs=(evolve(node.input, shape=padded.shape),)), padded)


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
def _join(lowering: Lowering, node: Node[movement.Joining]) -> View:
    """Each part is copied to its place, and the placement pass then has most of them made there."""
    shape = node.output.shape
    axis = node.kind.axis % len(shape)

    def view_of(part: Tensor) -> View:
        view = lowering.view(part)
        if _is_rescaled(node, part):
            alone = evolve(node, kind=evolve(node.kind, axis=0), inputs=(part,))
            view = lowering.translate(view, to_stored(compute(alone, [from_stored(part, BYTE_VALUES)])[0]))
        return view if part.rank == len(shape) else view.reshaped(*shape[:axis], 1, *shape[axis + 1 :])

    filled = [part for part in node.inputs if part.size]
    # The output takes the order of a part that has one already. A part that has yet to be copied follows it.
    leader = max(filled, key=lambda part: (isinstance(lowering.values.get(part), View), part.size))
    order = memory_order(view_of(leader))
    for part in filled:
        if isinstance(value := lowering.values.get(part), Arrangement) and part.rank == len(shape):
            ordered = lowering.realize(Arrangement(value.buffer, value.offsets.transpose(order)))
            lowering.values[part] = ordered.transpose(*np.argsort(order))
    parts = [view_of(part) for part in filled]
    output = View.empty(node.output.dtype, [shape[each] for each in order]).transpose(*np.argsort(order))
    start = 0
    for part in parts:
        place = output.slice(axis, start, start := start + part.shape[axis])
        lowering.add(Elementwise.copy(part.transpose(*order), place.transpose(*order)))
    return output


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
