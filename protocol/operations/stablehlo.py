"""The general indexing and window operations of StableHLO, which converters keep where no TFLite builtin fits.

Attributes have the names that the StableHLO specification gives them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from attrs import field, frozen

from ..graph import Kind, Node, Shape, Tensor
from ..graph.kind import Pairs, integer, integers, kind, pairs
from ..graph.validation import check_size
from ..status import require
from .binary import Add, Binary, LogicalAnd, LogicalOr, Maximum, Minimum, Mul
from .checks import require_at_least, require_length
from .typed import INDEXES, is_scaled, require_one_type, require_type

COMBINERS: tuple[type[Binary], ...] = (Add, Mul, Maximum, Minimum, LogicalAnd, LogicalOr)


class Spacing(NamedTuple):
    """Along one axis: padding before and after, which crops if negative, and the distance between elements."""

    before: int
    after: int
    step: int


def spaced_shape(tensor: Tensor, spacings: Sequence[Spacing]) -> Shape:
    require_length(spacings, tensor.rank, "the padding")
    require_at_least([spacing.step for spacing in spacings], 1, "the distances between elements")
    require(all(abs(amount) < 2**31 for spacing in spacings for amount in spacing), "padding must be below 2**31")
    shape = tuple(
        before + max((size - 1) * step + 1, 0) + after
        for size, (before, after, step) in zip(tensor.shape, spacings, strict=True)
    )
    require_at_least(shape, 0, "the padded sizes")
    check_size(shape, tensor.dtype)
    return shape


def _require_axes(axes: Sequence[int], rank: int, name: str, ascending: bool = True) -> None:
    require(
        len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes),
        f"{name} must be different axes below {rank}, got {list(axes)}",
    )
    require(not ascending or list(axes) == sorted(axes), f"{name} must ascend, got {list(axes)}")


def _require_combiner(combiner: type[Binary], tensor: Tensor) -> None:
    logical = combiner in (LogicalAnd, LogicalOr)
    require(not logical or tensor.dtype == bool, f"{combiner.name} combines bool, not {tensor.dtype}")
    require(tensor.dtype.kind != "c", f"{tensor.dtype} cannot be combined")
    require(combiner in (Maximum, Minimum) or not is_scaled(tensor), f"{combiner.name} cannot combine quantised values")


@frozen
class Spaced(Kind):
    """Inputs: a tensor, and the scalar that fills the room made around and between its elements."""

    required_inputs = 2
    max_inputs = 2

    def spacings(self, node: Node[Any]) -> list[Spacing]:
        raise NotImplementedError

    def check(self, node: Node[Any]) -> None:
        require_one_type(*node.inputs, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(node.inputs[1].size == 1, f"the second input must be one value, got {node.inputs[1].describe()}")
        return [spaced_shape(node.input, self.spacings(node))]


@kind("STABLEHLO_PAD")
class StablehloPad(Spaced):
    edge_padding_low: tuple[int, ...] = field(default=(), converter=integers)
    edge_padding_high: tuple[int, ...] = field(default=(), converter=integers)
    interior_padding: tuple[int, ...] = field(default=(), converter=integers)

    def spacings(self, node: Node[Any]) -> list[Spacing]:
        amounts = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        for listed in amounts:
            require_length(listed, node.input.rank, "each kind of padding")
        return [Spacing(low, high, interior + 1) for low, high, interior in zip(*amounts, strict=True)]


@kind("DILATE")
class Dilate(Spaced):
    dilations: tuple[int, ...] = field(default=(), converter=integers)

    def spacings(self, node: Node[Any]) -> list[Spacing]:
        return [Spacing(0, 0, step) for step in self.dilations]


@kind("STABLEHLO_REDUCE_WINDOW")
class StablehloReduceWindow(Spaced):
    """The scalar also starts each reduction. Empty strides, dilations and padding are neutral."""

    window_dimensions: tuple[int, ...] = field(default=(), converter=integers)
    window_strides: tuple[int, ...] = field(default=(), converter=integers)
    base_dilations: tuple[int, ...] = field(default=(), converter=integers)
    window_dilations: tuple[int, ...] = field(default=(), converter=integers)
    padding: Pairs = field(default=(), converter=pairs)
    combiner: type[Binary] = Add

    def spacings(self, node: Node[Any]) -> list[Spacing]:
        rank = node.input.rank
        padding = self.padding or ((0, 0),) * rank
        require_length(padding, rank, "the padding")
        steps = _steps(self.base_dilations, rank, "the base dilations")
        return [Spacing(*pair, step) for pair, step in zip(padding, steps, strict=True)]

    def window(self, rank: int) -> tuple[Shape, Shape, Shape]:
        """The extent, dilation and stride along each axis."""
        sizes = _steps(self.window_dimensions, rank, "the window")
        dilations = _steps(self.window_dilations, rank, "the window's dilations")
        extents = tuple((size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True))
        return extents, dilations, _steps(self.window_strides, rank, "the strides")

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        _require_combiner(self.combiner, node.input)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        (padded,) = super().shapes(node)
        extents, _, strides = self.window(node.input.rank)
        axes = zip(padded, extents, strides, strict=True)
        return [tuple(max((size - extent) // stride + 1, 0) for size, extent, stride in axes)]


def _steps(values: tuple[int, ...], rank: int, name: str) -> Shape:
    values = values or (1,) * rank
    require_length(values, rank, name)
    require_at_least(values, 1, name)
    return values


@frozen
class Indexed(Kind):
    """Input 1 holds vectors, each the start of a window in input 0 along the axes `start_index_map`."""

    start_index_map: tuple[int, ...] = field(default=(), converter=integers)
    index_vector_dim: int = field(default=0, converter=integer)

    def batch_shape(self, node: Node[Any]) -> Shape:
        """How the vectors are laid out."""
        shape, axis = node.inputs[1].shape, self.index_vector_dim
        require(0 <= axis <= len(shape), f"index_vector_dim must be in 0..{len(shape)}, got {axis}")
        require_length(self.start_index_map, (*shape, 1)[axis], "the map from an index vector to axes")
        _require_axes(self.start_index_map, node.input.rank, "the indexed axes", ascending=False)
        return shape[:axis] + shape[axis + 1 :]

    def check(self, node: Node[Any]) -> None:
        require_type(node.inputs[1], INDEXES, "indices")
        require_one_type(node.input, *node.inputs[2:], node.output)


@kind("STABLEHLO_GATHER")
class StablehloGather(Indexed):
    """A window that would leave the input is moved inside."""

    required_inputs = 2
    max_inputs = 2

    offset_dims: tuple[int, ...] = field(default=(), converter=integers)
    collapsed_slice_dims: tuple[int, ...] = field(default=(), converter=integers)
    slice_sizes: tuple[int, ...] = field(default=(), converter=integers)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape, x, sizes = list(self.batch_shape(node)), node.input, self.slice_sizes
        require_length(sizes, x.rank, "slice_sizes")
        _require_axes(self.collapsed_slice_dims, x.rank, "collapsed_slice_dims")
        require(
            all(0 <= size <= whole for size, whole in zip(sizes, x.shape, strict=True))
            and all(sizes[axis] == 1 for axis in self.collapsed_slice_dims),
            f"slice_sizes must fit {list(x.shape)} and be 1 along collapsed axes, got {list(sizes)}",
        )
        kept = [size for axis, size in enumerate(sizes) if axis not in self.collapsed_slice_dims]
        require_length(self.offset_dims, len(kept), "offset_dims")
        _require_axes(self.offset_dims, len(shape) + len(kept), "offset_dims")
        for axis, size in zip(self.offset_dims, kept, strict=True):
            shape.insert(axis, size)
        return [tuple(shape)]


@kind("STABLEHLO_SCATTER")
class StablehloScatter(Indexed):
    """Input 2 holds the updates. Those that fall outside are dropped."""

    required_inputs = 3
    max_inputs = 3

    update_window_dims: tuple[int, ...] = field(default=(), converter=integers)
    inserted_window_dims: tuple[int, ...] = field(default=(), converter=integers)
    combiner: type[Binary] | None = None
    """None: an update replaces the value."""

    def window_axes(self, rank: int) -> dict[int, int]:
        """For each axis of the input that a window extends along, the axis of the updates."""
        axes = [axis for axis in range(rank) if axis not in self.inserted_window_dims]
        require_length(self.update_window_dims, len(axes), "update_window_dims")
        return dict(zip(axes, self.update_window_dims, strict=True))

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        if self.combiner:
            _require_combiner(self.combiner, node.input)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        x, _, updates = node.inputs
        _require_axes(self.inserted_window_dims, x.rank, "inserted_window_dims")
        _require_axes(self.update_window_dims, updates.rank, "update_window_dims")
        batch = self.batch_shape(node)
        require(
            batch == tuple(size for axis, size in enumerate(updates.shape) if axis not in self.update_window_dims)
            and all(updates.shape[theirs] <= x.shape[axis] for axis, theirs in self.window_axes(x.rank).items()),
            f"the updates must be {list(batch)} windows that fit {list(x.shape)}, got shape {list(updates.shape)}",
        )
        return [x.shape]
