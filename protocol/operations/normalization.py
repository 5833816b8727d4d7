"""Operations that scale each element by a statistic of its neighbours."""

from collections.abc import Sequence
from typing import Any

from attrs import field, frozen

from ..graph import Node, Shape
from ..graph.kind import integer, kind, real
from ..status import require
from .typed import BYTES, NARROW, Typed, positive_axis


@frozen
class AlongAxis(Typed):
    axis: int = field(default=-1, converter=integer, kw_only=True)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        positive_axis(self.axis, node.input.rank)
        return [node.input.shape]


@kind("SOFTMAX")
class Softmax(AlongAxis):
    scaled_types = NARROW

    beta: float = field(default=1.0, converter=real)


@kind("LOG_SOFTMAX")
class LogSoftmax(AlongAxis):
    scaled_types = BYTES

    beta: float = field(default=1.0, converter=real)


@kind("L2_NORMALIZATION")
class L2Normalization(AlongAxis):
    scaled_types = BYTES


@kind("LOCAL_RESPONSE_NORMALIZATION")
class LocalResponseNormalization(AlongAxis):
    """x / (bias + alpha * the sum of squares within `radius`) ** beta."""

    radius: int = field(default=5, converter=integer)
    bias: float = field(default=1.0, converter=real)
    alpha: float = field(default=1.0, converter=real)
    beta: float = field(default=0.5, converter=real)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(self.radius >= 0, f"the radius must not be negative, but is {self.radius}")
        return super().shapes(node)


@kind("INSTANCE_NORMALIZATION")
class InstanceNormalization(Typed):
    """Standardises each channel of each image, then scales by gamma and adds beta."""

    gamma: float = field(default=1.0, converter=real)
    beta: float = field(default=0.0, converter=real)
    epsilon: float = field(default=1e-12, converter=real)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(node.input.rank == 4, f"the input must have rank 4, not {node.input.rank}")
        return [node.input.shape]
