"""Operations that make a tensor from shapes, scalars or pieces of others."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from ..graph import Kind, Node, Shape
from ..graph.kind import integers, kind, number
from ..status import require
from .checks import require_at_least, require_least_rank, require_rank, require_shape
from .typed import INDEXES, require_one_type, require_type


@frozen
class ShapeQuery(Kind):
    """Reads its input's shape and none of its elements, so its reference accepts None for the input."""


@kind("SHAPE")
class ShapeOf(ShapeQuery):
    def check(self, node: Node[Any]) -> None:
        require_type(node.output, INDEXES, "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [(node.input.rank,)]


@kind("RANK")
class Rank(ShapeQuery):
    def check(self, node: Node[Any]) -> None:
        require_type(node.output, ("int32",), "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [()]


@kind("ZEROS_LIKE")
class ZerosLike(ShapeQuery):
    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)


@kind("FILL")
class Fill(Kind):
    """Its input is the one value."""

    shape: tuple[int, ...] = field(default=(), converter=integers)

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(node.input.size == 1, f"the value must have one element, got shape {list(node.input.shape)}")
        require_at_least(self.shape, 0, "the shape")
        return [self.shape]


@kind("RANGE")
class Range(Kind):
    required_inputs: ClassVar[int] = 0
    max_inputs: ClassVar[int | None] = 0
    start: float = field(default=0, converter=number)
    limit: float = field(default=0, converter=number)
    delta: float = field(default=1, converter=number)

    def check(self, node: Node[Any]) -> None:
        require_type(node.output, ("float32", *INDEXES), "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        start, limit, delta = self.start, self.limit, self.delta
        problem = f"cannot count from {start} to {limit} in steps of {delta}"
        require((delta > 0 and start <= limit) or (delta < 0 and start >= limit), problem)
        if not node.output.is_float:
            require(all(isinstance(value, int) for value in (start, limit, delta)), problem)
            return [(int(-((start - limit) // delta)),)]
        with np.errstate(all="ignore"):
            steps = float((np.float32(limit) - np.float32(start)) / np.float32(delta))
        require(math.isfinite(steps), problem)
        return [(math.ceil(steps),)]


@kind("BROADCAST_ARGS")
class BroadcastArgs(Kind):
    """The shape that two shapes broadcast to."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, INDEXES, "input")
        require_one_type(*node.inputs, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        for tensor in node.inputs:
            require_rank(tensor, 1)
        return [(max(tensor.size for tensor in node.inputs),)]


@kind("BITCAST")
class Bitcast(Kind):
    """The same bytes as another type. A last axis appears or goes where the element sizes differ."""

    def check(self, node: Node[Any]) -> None:
        require(node.output.dtype != np.bool_, "bytes cannot be read as bool")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape, source, target = node.input.shape, node.input.dtype.itemsize, node.output.dtype.itemsize
        if source >= target:
            return [shape if source == target else (*shape, source // target)]
        require(
            shape[-1:] == (target // source,), f"the last axis must have size {target // source}, got {list(shape)}"
        )
        return [shape[:-1]]


@kind("DYNAMIC_UPDATE_SLICE")
class DynamicUpdateSlice(Kind):
    """Inputs: a tensor, an update, and where it starts, which is clamped so that the update fits.

    The start is an input, as it changes at every step of a decoder and decides no shape.
    """

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.inputs[1], node.output)
        require_type(node.inputs[2], INDEXES, "start")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        whole, update, start = node.inputs
        require_shape(start, (whole.rank,), "start")
        require(
            update.rank == whole.rank and all(a <= b for a, b in zip(update.shape, whole.shape, strict=True)),
            f"an update of shape {list(update.shape)} does not fit {list(whole.shape)}",
        )
        return [whole.shape]


@kind("MATRIX_DIAG")
class MatrixDiag(Kind):
    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_least_rank(node.input, 1, "diagonal")
        return [node.input.shape + node.input.shape[-1:]]


@kind("MATRIX_SET_DIAG")
class MatrixSetDiag(Kind):
    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        require_one_type(*node.inputs, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape = node.input.shape
        require_least_rank(node.input, 2, "matrices")
        require_shape(node.inputs[1], (*shape[:-2], min(shape[-2:])), "diagonal")
        return [shape]
