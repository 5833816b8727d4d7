"""Operations that scale each element by a statistic of its neighbours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import field, frozen

from ..graph import Node, Shape
from ..graph.kind import integer, kind, real
from ..status import require
from .checks import require_rank
from .typed import (
    BYTES,
    NARROW,
    Typed,
    positive_axis,
    require_quantization,
    require_scaled,
    require_signed_unit_range,
    require_unit_range,
)


@frozen
class AlongAxis(Typed):
    axis: int = field(default=-1, converter=integer, kw_only=True)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        positive_axis(self.axis, node.input.rank)
        return [node.input.shape]


@frozen
class Exponential(AlongAxis):
    beta: float = field(default=1.0, converter=real)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(node.input.is_float or self.beta > 0, f"quantised input needs a positive beta, not {self.beta}")
        return super().shapes(node)


@kind("SOFTMAX")
class Softmax(Exponential):
    """8-bit input may give int16 output. Then, and for uint8, the type's range stands for 0..1 whatever the scale."""

    scaled_types = NARROW

    def check(self, node: Node[Any]) -> None:
        if node.input.dtype.name in BYTES and node.output.dtype == np.int16:
            require_scaled(node.input, "input")
            return
        super().check(node)
        if node.output.dtype != np.uint8:
            require_unit_range(node.output)


@kind("LOG_SOFTMAX")
class LogSoftmax(Exponential):
    scaled_types = BYTES

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        if not node.output.is_float:
            require_quantization(node.output, 1 / 16, np.iinfo(node.output.dtype).max)


@kind("L2_NORMALIZATION")
class L2Normalization(AlongAxis):
    scaled_types = BYTES

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        require_signed_unit_range(node.output)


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
        require_rank(node.input, 4)
        return [node.input.shape]
