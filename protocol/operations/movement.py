"""Operations that move elements without computing on them, and so take any type."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen
from attrs.converters import optional

from ..graph import Kind, Node, Shape, Tensor
from ..graph.kind import Pairs, flag, integer, integers, kind, number, pairs
from ..status import require
from .checks import require_at_least, require_length, require_rank
from .typed import is_scaled, positive_axis, require_one_type


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


@frozen
class Rearrangement(Kind):
    """Every output element is a copy of one element of the only input, at a place that the attributes decide."""

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, *node.outputs)


@frozen
class Relabeling(Rearrangement):
    """The output's bytes are the input's."""


@kind("RESHAPE")
class Reshape(Relabeling):
    shape: tuple[int, ...] = field(default=(), converter=integers)
    """One entry may be -1, for whatever is left."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_at_least(self.shape, -1, "the new shape")
        require(self.shape.count(-1) <= 1, f"the new shape may have one -1, got {list(self.shape)}")
        # Empty dimensions are left out on both sides, so that [0, 6] becomes [0, -1, 3] as [0, 2, 3].
        given = math.prod(size for size in self.shape if size > 0)
        total = math.prod(size for size in node.input.shape if size) if 0 in self.shape else node.input.size
        shape = tuple(total // given if size == -1 else size for size in self.shape)
        require(math.prod(shape) == node.input.size, f"cannot reshape {list(node.input.shape)} to {list(self.shape)}")
        return [shape]


@kind("SQUEEZE")
class Squeeze(Relabeling):
    axes: tuple[int, ...] | None = field(default=None, converter=optional(integers))
    """None or empty: every axis of size 1."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape = node.input.shape
        if not self.axes:
            return [tuple(size for size in shape if size != 1)]
        axes = {positive_axis(axis, len(shape)) for axis in self.axes}
        require(all(shape[axis] == 1 for axis in axes), f"axes {sorted(axes)} of {list(shape)} must have size 1")
        return [tuple(size for axis, size in enumerate(shape) if axis not in axes)]


@kind("EXPAND_DIMS")
class ExpandDims(Relabeling):
    axis: int = field(default=0, converter=integer)
    only_scalar: bool = field(default=False, converter=flag)
    """Leave any tensor but a scalar as it is: NNAPI gives a result of rank 0 the shape [1]."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape = node.input.shape
        axis = positive_axis(self.axis, len(shape) + 1)
        return [shape if shape and self.only_scalar else (*shape[:axis], 1, *shape[axis:])]


@kind("TRANSPOSE")
class Transpose(Rearrangement):
    permutation: tuple[int, ...] | None = field(default=None, converter=optional(integers))
    """None: reverse the axes."""
    active: bool = field(default=True, converter=flag)
    """False leaves the axes alone. It stands for NNAPI's layout flag, which may arrive at run time."""

    def order(self, rank: int) -> tuple[int, ...]:
        """The input axis that each output axis comes from."""
        if not self.active:
            return tuple(range(rank))
        if self.permutation is None:
            return tuple(reversed(range(rank)))
        require_length(self.permutation, rank, "the permutation")
        order = tuple(positive_axis(axis, rank) for axis in self.permutation)
        require(len(set(order)) == rank, f"the permutation {list(self.permutation)} repeats an axis")
        return order

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [tuple(node.input.shape[axis] for axis in self.order(node.input.rank))]


@kind("SLICE")
class Slice(Rearrangement):
    begin: tuple[int, ...] = field(default=(), converter=integers)
    size: tuple[int, ...] = field(default=(), converter=integers)
    """-1 runs to the end."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_length(self.begin, node.input.rank, "begin")
        require_length(self.size, node.input.rank, "size")
        shape = []
        for begin, size, limit in zip(self.begin, self.size, node.input.shape, strict=True):
            shape.append(limit - begin if size == -1 else size)
            require(
                0 <= begin <= begin + shape[-1] <= limit,
                f"a slice of size {list(self.size)} at {list(self.begin)} does not fit {list(node.input.shape)}",
            )
        return [tuple(shape)]


@kind("STRIDED_SLICE")
class StridedSlice(Rearrangement):
    """Python's subscripts. Bit i of each mask describes entry i of `begin`, `end` and `strides`."""

    begin: tuple[int, ...] = field(default=(), converter=integers)
    end: tuple[int, ...] = field(default=(), converter=integers)
    strides: tuple[int, ...] = field(default=(), converter=integers)
    begin_mask: int = field(default=0, converter=integer)
    end_mask: int = field(default=0, converter=integer)
    ellipsis_mask: int = field(default=0, converter=integer)
    new_axis_mask: int = field(default=0, converter=integer)
    shrink_axis_mask: int = field(default=0, converter=integer)
    offset: bool = field(default=False, converter=flag)
    """`end` counts from `begin`."""
    strict: bool = field(default=False, converter=flag)
    """NNAPI: one entry for each axis, and a shrunk one must select one element, forwards. TFLite ignores its end."""

    def subscripts(self, shape: Shape) -> list[range | int | None]:
        """In order: the indexes kept along an input axis, the one index of a dropped axis, or None for a new axis."""
        count = len(shape) if self.strict else len(self.begin)
        for name, values in (("begin", self.begin), ("end", self.end), ("strides", self.strides)):
            require_length(values, count, name)
        require(0 not in self.strides, f"a stride cannot be 0, got {list(self.strides)}")
        ellipses = [entry for entry in range(count) if self.ellipsis_mask >> entry & 1]
        require(len(ellipses) <= 1, f"there can be one ellipsis, got {len(ellipses)}")
        named = sum(not (self.ellipsis_mask | self.new_axis_mask) >> entry & 1 for entry in range(count))
        require(named <= len(shape), f"{named} subscripts are too many for shape {list(shape)}")
        sizes = iter(shape)
        subscripts: list[range | int | None] = []
        for entry in range(count):
            if entry in ellipses:
                subscripts += [range(next(sizes)) for _ in range(len(shape) - named)]
            else:
                subscripts.append(None if self.new_axis_mask >> entry & 1 else self._subscript(entry, next(sizes)))
        return subscripts + [range(size) for size in sizes]

    def _subscript(self, entry: int, size: int) -> range | int:
        begin, stride = None if self.begin_mask >> entry & 1 else self.begin[entry], self.strides[entry]
        start = range(size)[begin::stride].start
        end = None if self.end_mask >> entry & 1 else self.end[entry] + start * self.offset
        selected = range(size)[begin:end:stride]
        if not self.shrink_axis_mask >> entry & 1:
            return selected
        require(
            not self.strict or (len(selected) == 1 and stride > 0),
            f"shrunk axis {entry} must select one element with a positive stride, got {len(selected)} and {stride}",
        )
        require(0 <= start < size, f"index {self.begin[entry]} is out of range for an axis of size {size}")
        return start

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        subscripts = self.subscripts(node.input.shape)
        return [tuple(1 if kept is None else len(kept) for kept in subscripts if not isinstance(kept, int))]


@frozen
class Splitting(Rearrangement):
    """The outputs are consecutive runs along `axis`."""

    output_count: ClassVar[int | None] = None
    axis: int = field(default=0, converter=integer)

    def lengths(self, size: int, count: int) -> Sequence[int]:
        """How much of an axis of `size` each of `count` outputs takes."""
        raise NotImplementedError

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape, axis = node.input.shape, positive_axis(self.axis, node.input.rank)
        return [replaced(shape, axis, length) for length in self.lengths(shape[axis], len(node.outputs))]


@kind("SPLIT")
class Split(Splitting):
    count: int | None = field(default=None, converter=optional(integer))
    """If given, it must be the number of outputs."""

    def lengths(self, size: int, count: int) -> Sequence[int]:
        require(self.count in (None, count), f"expected {self.count} outputs, got {count}")
        require(count and size % count == 0, f"an axis of size {size} does not split into {count} equal parts")
        return [size // count] * count


@kind("SPLIT_V")
class SplitV(Splitting):
    sizes: tuple[int, ...] = field(default=(), converter=integers)
    """One entry may be -1, for whatever is left."""

    def lengths(self, size: int, count: int) -> Sequence[int]:
        require_length(self.sizes, count, "the sizes")
        rest = size - sum(length for length in self.sizes if length != -1)
        lengths = [rest if length == -1 else length for length in self.sizes]
        require(
            self.sizes.count(-1) <= 1 and min(lengths, default=0) >= 0 and sum(lengths) == size,
            f"an axis of size {size} does not split into {list(self.sizes)}",
        )
        return lengths


@kind("UNPACK")
class Unpack(Splitting):
    def lengths(self, size: int, count: int) -> Sequence[int]:
        require(size == count, f"an axis of size {size} does not unpack into {count} outputs")
        return [1] * count

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [replaced(shape, self.axis % node.input.rank) for shape in super().shapes(node)]


@kind("TILE")
class Tile(Rearrangement):
    multiples: tuple[int, ...] = field(default=(), converter=integers)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_length(self.multiples, node.input.rank, "the multiples")
        require_at_least(self.multiples, 0, "the multiples")
        return [tuple(size * multiple for size, multiple in zip(node.input.shape, self.multiples, strict=True))]


@kind("BROADCAST_TO")
class BroadcastTo(Rearrangement):
    shape: tuple[int, ...] = field(default=(), converter=integers)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_at_least(self.shape, 0, "the shape")
        aligned = zip(reversed(node.input.shape), reversed(self.shape), strict=False)
        require(
            node.input.rank <= len(self.shape) and all(size in (1, target) for size, target in aligned),
            f"cannot broadcast {list(node.input.shape)} to {list(self.shape)}",
        )
        return [self.shape]


@kind("REVERSE_V2")
class ReverseV2(Rearrangement):
    axes: tuple[int, ...] = field(default=(), converter=integers)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        axes = {positive_axis(axis, node.input.rank) for axis in self.axes}
        require(len(axes) == len(self.axes), f"the axes {list(self.axes)} repeat")
        return [node.input.shape]


@kind("REVERSE_SEQUENCE")
class ReverseSequence(Rearrangement):
    """For each index along `batch_axis`, reverses the first `lengths[index]` elements along `sequence_axis`."""

    lengths: tuple[int, ...] = field(default=(), converter=integers)
    sequence_axis: int = field(default=1, converter=integer)
    batch_axis: int = field(default=0, converter=integer)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape = node.input.shape
        sequence, batch = (positive_axis(axis, len(shape)) for axis in (self.sequence_axis, self.batch_axis))
        require(sequence != batch, f"the sequence and batch axes must differ, but both are {batch}")
        require_length(self.lengths, shape[batch], "the lengths")
        for length in self.lengths:
            require(0 <= length <= shape[sequence], f"a length must be in 0..{shape[sequence]}, got {length}")
        return [shape]


@kind("CHANNEL_SHUFFLE")
class ChannelShuffle(Rearrangement):
    groups: int = field(default=1, converter=integer)
    axis: int = field(default=-1, converter=integer)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        size = node.input.shape[positive_axis(self.axis, node.input.rank)]
        require(self.groups > 0 and size % self.groups == 0, f"{size} channels do not form {self.groups} groups")
        return [node.input.shape]


@kind("DEPTH_TO_SPACE")
class DepthToSpace(Rearrangement):
    block_size: int = field(default=1, converter=integer)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_rank(node.input, 4)
        (batches, height, width, depth), block = node.input.shape, self.block_size
        require(block > 0 and depth % block**2 == 0, f"depth {depth} does not fill blocks of {block} x {block}")
        return [(batches, height * block, width * block, depth // block**2)]


@kind("SPACE_TO_DEPTH")
class SpaceToDepth(Rearrangement):
    block_size: int = field(default=1, converter=integer)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_rank(node.input, 4)
        (batches, height, width, depth), block = node.input.shape, self.block_size
        require(block > 0 and height % block == width % block == 0, f"block {block} does not divide {height} x {width}")
        return [(batches, height // block, width // block, depth * block**2)]


def _spatial(tensor: Tensor, block: tuple[int, ...], margins: Pairs, name: str) -> Shape:
    """The sizes of the axes that `block` covers, which follow the batch."""
    require(0 < len(block) < tensor.rank, f"block {list(block)} does not fit shape {list(tensor.shape)}")
    require_at_least(block, 1, "the block")
    require_length(margins, len(block), name)
    require_at_least(sum(margins, ()), 0, name)
    return tensor.shape[1 : 1 + len(block)]


@kind("BATCH_TO_SPACE_ND")
class BatchToSpaceNd(Rearrangement):
    block: tuple[int, ...] = field(default=(1, 1), converter=integers)
    crops: Pairs = field(default=((0, 0), (0, 0)), converter=pairs)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        spatial = _spatial(node.input, self.block, self.crops, "the crops")
        batches, left_over = divmod(node.input.shape[0], math.prod(self.block))
        require(not left_over, f"block {list(self.block)} does not divide a batch of {node.input.shape[0]}")
        sizes = [size * block - sum(crop) for size, block, crop in zip(spatial, self.block, self.crops, strict=True)]
        require_at_least(sizes, 0, "the sizes after cropping")
        return [(batches, *sizes, *node.input.shape[1 + len(sizes) :])]


@kind("SPACE_TO_BATCH_ND")
class SpaceToBatchNd(Kind):
    """Pads with the output's zero point."""

    block: tuple[int, ...] = field(default=(1, 1), converter=integers)
    paddings: Pairs = field(default=((0, 0), (0, 0)), converter=pairs)

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        spatial = _spatial(node.input, self.block, self.paddings, "the paddings")
        padded = [size + sum(padding) for size, padding in zip(spatial, self.paddings, strict=True)]
        sizes, left_over = zip(*map(divmod, padded, self.block), strict=True)
        require(not any(left_over), f"block {list(self.block)} does not divide the padded sizes {padded}")
        return [(node.input.shape[0] * math.prod(self.block), *sizes, *node.input.shape[1 + len(sizes) :])]


def _padded(tensor: Tensor, paddings: Pairs) -> Shape:
    require_length(paddings, tensor.rank, "the paddings")
    require_at_least(sum(paddings, ()), 0, "the paddings")
    return tuple(size + sum(padding) for size, padding in zip(tensor.shape, paddings, strict=True))


@kind("PAD")
class Pad(Kind):
    paddings: Pairs = field(default=(), converter=pairs)

    def fill(self, output: Tensor) -> float:
        """The stored value of the new elements."""
        return output.zero_point if output.is_quantized else 0

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        if node.output.dtype.kind in "iu":
            stored, fill = np.iinfo(node.output.dtype), self.fill(node.output)
            require(stored.min <= fill <= stored.max, f"the padding value {fill} does not fit {node.output.dtype}")
        return [_padded(node.input, self.paddings)]


@kind("PADV2")
class PadV2(Pad):
    value: float = field(default=0, converter=number)
    """As stored: it is not quantised again."""

    def fill(self, output: Tensor) -> float:
        return self.value


@kind("MIRROR_PAD")
class MirrorPad(Rearrangement):
    paddings: Pairs = field(default=(), converter=pairs)
    mode: int = field(default=0, converter=integer)
    """0 reflects about the edge element; 1 repeats it."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(self.mode in (0, 1), f"the mode must be 0 (reflect) or 1 (symmetric), got {self.mode}")
        shape = _padded(node.input, self.paddings)
        for size, padding in zip(node.input.shape, self.paddings, strict=True):
            most = max(size - 1 + self.mode, 0)
            require(max(padding) <= most, f"an axis of size {size} can mirror {most} elements, got {max(padding)}")
        return [shape]


@frozen
class Joining(Kind):
    """The inputs, one after another along `axis` of the output."""

    max_inputs: ClassVar[int | None] = None
    axis: int = field(default=0, converter=integer)

    def check(self, node: Node[Any]) -> None:
        require_one_type(*node.inputs, node.output)


@kind("CONCATENATION")
class Concatenation(Joining):
    """An input that is quantised otherwise than the output is rescaled: see `rescaling`."""

    @staticmethod
    def rescaling(source: Tensor, output: Tensor) -> tuple[np.float32, np.float32] | None:
        """(scale, bias) of round_half_away(stored * scale + bias) + output zero point, in float32; None to copy."""
        same = (source.scale, source.zero_point) == (output.scale, output.zero_point)
        if same or not (is_scaled(source) and is_scaled(output)):
            return None
        with np.errstate(over="ignore"):
            scale = np.float32(source.scale) * (np.float32(1) / np.float32(output.scale))
        require(scale < 2**64, f"cannot rescale from scale {source.scale} to {output.scale}")
        return scale, np.float32(-source.zero_point) * scale

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        for tensor in node.inputs:
            self.rescaling(tensor, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        first, axis = node.input.shape, positive_axis(self.axis, node.input.rank)
        for tensor in node.inputs:
            require(
                tensor.rank == len(first) and replaced(tensor.shape, axis) == replaced(first, axis),
                f"cannot join {list(first)} and {list(tensor.shape)} along axis {axis}",
            )
        return [replaced(first, axis, sum(tensor.shape[axis] for tensor in node.inputs))]


@kind("PACK")
class Pack(Joining):
    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        first, axis = node.input.shape, positive_axis(self.axis, node.input.rank + 1)
        for tensor in node.inputs:
            require(tensor.shape == first, f"cannot stack {list(first)} and {list(tensor.shape)}")
        return [(*first[:axis], len(node.inputs), *first[axis:])]
