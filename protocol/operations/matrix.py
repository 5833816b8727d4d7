"""Matrix products."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from ..graph import Node, Shape
from ..graph.kind import flag, kind
from ..status import require
from .checks import require_rank
from .weighted import Rounding, Weighted


@frozen
class MatrixProduct(Weighted):
    asymmetric_inputs: bool = field(default=False, converter=flag)
    """Whether the hybrid form gives each row of its input a zero point."""

    def quantizes_asymmetrically(self, node: Node[Any]) -> bool:
        return self.asymmetric_inputs


@kind("FULLY_CONNECTED")
class FullyConnected(MatrixProduct):
    """Weights are [units, depth]. The input is read as rows of `depth` values."""

    forms: ClassVar = Weighted.forms | {
        ("uint8", "uint8"): ("uint8", "int16"),
        ("int16", "int16"): ("int16",),
    }

    keep_dims: bool = field(default=False, converter=flag)
    double_rounding: bool = field(default=False, converter=flag)
    """NNAPI rounds as its convolutions do."""

    def rows(self, node: Node[Any]) -> int:
        return node.input.size // node.inputs[1].shape[1]

    def rounding(self, node: Node[Any]) -> Rounding:
        if node.inputs[1].dtype == np.int16:
            return Rounding.NARROW
        return Rounding.DOUBLE if self.double_rounding else Rounding.FLOAT64

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        data, weights = node.input, node.inputs[1]
        require_rank(weights, 2, "weights")
        require(weights.size > 0, f"the weights must not be empty, got {weights.describe()}")
        units, depth = weights.shape
        require(
            data.shape[-1:] == (depth,) if self.keep_dims else data.size % depth == 0,
            f"the input must be made of rows of {depth} values, got {data.describe()}",
        )
        self.check_channels(node)
        return [(*data.shape[:-1], units) if self.keep_dims else (self.rows(node), units)]


@kind("BATCH_MATMUL")
class BatchMatmul(MatrixProduct):
    """[..., rows, depth] x [..., depth, columns], with the leading axes broadcast. An int32 output holds raw sums."""

    max_inputs = 2
    forms: ClassVar = {
        ("float32", "float32"): ("float32",),
        ("float16", "float16"): ("float16",),
        ("float32", "int8"): ("float32",),
        ("int8", "int8"): ("int8", "int32"),
        ("int16", "int8"): ("int16",),
        ("int16", "int16"): ("int16",),
        ("int32", "int32"): ("int32",),
    }

    transpose_left: bool = field(default=False, converter=flag)
    transpose_right: bool = field(default=False, converter=flag)

    def weights_channel_axis(self) -> int:
        return -2 if self.transpose_right else -1

    def depth(self, node: Node[Any]) -> int:
        return node.input.shape[-2 if self.transpose_left else -1]

    def macs(self, node: Node[Any]) -> int:
        return node.output.size * self.depth(node)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        left, right = node.inputs
        operands = f"{left.describe()} and {right.describe()}"
        require(min(left.rank, right.rank) >= 2, f"both operands must have rank 2 or more, got {operands}")
        self.check_channels(node)
        require(not self.activation, f"there can be no activation, got {self.activation.name}")
        require(
            self.depth(node) == right.shape[-1 if self.transpose_right else -2],
            f"the operands must agree on the axis that is summed, got {operands}",
        )
        require(
            all(a == b or 1 in (a, b) for a, b in zip(left.shape[-3::-1], right.shape[-3::-1], strict=False)),
            f"the leading axes must broadcast, got {operands}",
        )
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return [(*batch, left.shape[-1 if self.transpose_left else -2], self.channels(node))]
