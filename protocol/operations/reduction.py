"""Operations that combine the elements along some axes."""

import math
from collections.abc import Sequence
from typing import Any

from attrs import field, frozen

from ..graph import Node, Shape
from ..graph.kind import flag, integer, integers, kind
from ..status import require
from .scaling import Multiplier
from .typed import BYTES, FLOATS, INDEXES, NARROW, Typed, positive_axis, require_same_quantization


@frozen
class Reduction(Typed):
    types = (*FLOATS, *NARROW, *INDEXES, "bool")
    scaled_types = NARROW

    axes: tuple[int, ...] = field(default=(), converter=integers)
    keep_dims: bool = field(default=False, converter=lambda value: integer(value) > 0)
    scalar_as_vector: bool = field(default=False, converter=flag)
    """Whether a result of rank 0 has shape [1], as in NNAPI."""

    def reduced_axes(self, node: Node[Any]) -> tuple[int, ...]:
        """Ascending, not negative, and without repeats."""
        rank = node.input.rank
        return tuple(sorted({positive_axis(axis, rank) for axis in self.axes})) if rank else ()

    def count(self, node: Node[Any]) -> int:
        """How many input elements make one output element."""
        return math.prod(node.input.shape[axis] for axis in self.reduced_axes(node))

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        axes = self.reduced_axes(node)
        sizes = enumerate(node.input.shape)
        shape = tuple(1 if axis in axes else size for axis, size in sizes if self.keep_dims or axis not in axes)
        return [shape or (1,) * self.scalar_as_vector]


@kind("SUM")
class Sum(Reduction):
    def multiplier(self, node: Node[Any]) -> Multiplier:
        """From the sum of (stored - zero point) to the output's scale."""
        return Multiplier.of(node.input.scale / node.output.scale)


@kind("MEAN")
class Mean(Reduction):
    types = (*FLOATS, *NARROW, *INDEXES)

    def multiplier(self, node: Node[Any]) -> Multiplier:
        """From the sum of (stored - zero point) to the output's scale, with the division folded in."""
        mantissa, exponent = Multiplier.of(node.input.scale / node.output.scale)
        count = max(self.count(node), 1)
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        return Multiplier((mantissa << shift) // count, exponent - shift)


@kind("REDUCE_PROD")
class ReduceProd(Reduction):
    zero_wins: bool = field(default=False, converter=flag)
    """Whether a factor of zero gives zero even against infinity, as in NNAPI."""


@frozen
class Extremum(Reduction):
    def check(self, node: Node[Any]) -> None:
        super().check(node)
        require_same_quantization(node.input, node.output)


@kind("REDUCE_MAX")
class ReduceMax(Extremum):
    pass


@kind("REDUCE_MIN")
class ReduceMin(Extremum):
    pass


@kind("REDUCE_ALL")
class ReduceAll(Reduction):
    types = ("bool",)
    scaled_types = ()


@kind("REDUCE_ANY")
class ReduceAny(Reduction):
    types = ("bool",)
    scaled_types = ()


@frozen
class ArgExtremum(Typed):
    """The index of the extreme element along an axis; the first, if several tie."""

    types = (*FLOATS, *BYTES, "int16", "int32", "bool")
    output_types = INDEXES

    axis: int = field(default=-1, converter=integer)
    scalar_as_vector: bool = field(default=False, converter=flag)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape = node.input.shape
        axis = positive_axis(self.axis, len(shape))
        require(shape[axis] > 0, f"axis {self.axis} of shape {list(shape)} has no element to choose")
        return [shape[:axis] + shape[axis + 1 :] or (1,) * self.scalar_as_vector]


@kind("ARG_MAX")
class ArgMax(ArgExtremum):
    pass


@kind("ARG_MIN")
class ArgMin(ArgExtremum):
    pass


@kind("CUMSUM")
class Cumsum(Typed):
    types = (*FLOATS, *INDEXES)

    axis: int = field(default=0, converter=integer)
    exclusive: bool = field(default=False, converter=flag)
    reverse: bool = field(default=False, converter=flag)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        positive_axis(self.axis, node.input.rank)
        return [node.input.shape]
