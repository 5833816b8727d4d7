"""Operations in which each output element depends on its own input element alone."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import evolve, field, frozen

from ..graph import Activation, Node, Shape, Tensor
from ..graph.kind import flag, integer, kind, real
from ..status import require
from .scaling import Multiplier
from .typed import BYTES, FLOATS, INDEXES, NARROW, Typed, require_signed_unit_range


@frozen
class Unary(Typed):
    def is_uniform(self, node: Node[Any]) -> bool:
        """Whether one function serves every position, so that a table can stand for it: no operand is per-channel."""
        return len(node.input.scales) == len(node.output.scales) == 1


@kind("ABS")
class Abs(Unary):
    types = (*FLOATS, "int16", "int32")
    scaled_types = ("int8", "int16")


@kind("NEG")
class Neg(Unary):
    types = (*FLOATS, "int8", "int16", *INDEXES)


@kind("SIGN")
class Sign(Unary):
    types = (*FLOATS, "float64", "int32")


@kind("FLOOR")
class Floor(Unary):
    pass


@kind("CEIL")
class Ceil(Unary):
    pass


@kind("ROUND")
class Round(Unary):
    pass


@kind("SIN")
class Sin(Unary):
    pass


@kind("COS")
class Cos(Unary):
    pass


@kind("SQUARE")
class Square(Unary):
    pass


@kind("EXP")
class Exp(Unary):
    scaled_types = ("int8", "int16")


@kind("LOG")
class Log(Unary):
    scaled_types = ("int8", "int16")


@kind("SQRT")
class Sqrt(Unary):
    scaled_types = ("int8", "int16")


@kind("RSQRT")
class Rsqrt(Unary):
    scaled_types = NARROW


@kind("LOGICAL_NOT")
class LogicalNot(Unary):
    types = ("bool",)


@frozen
class Clamp(Unary):
    """Quantised values are rescaled to the output's scale, then clamped."""

    scaled_types = NARROW
    limits: ClassVar[tuple[float, float]]


@kind("RELU")
class Relu(Clamp):
    limits = Activation.RELU.limits


@kind("RELU6")
class Relu6(Clamp):
    limits = Activation.RELU6.limits


@kind("RELU_N1_TO_1")
class ReluN1To1(Clamp):
    limits = Activation.RELU_N1_TO_1.limits


@kind("RELU_0_TO_1")
class Relu0To1(Clamp):
    limits = (0.0, 1.0)


@kind("LEAKY_RELU")
class LeakyRelu(Unary):
    scaled_types = NARROW

    alpha: float = field(default=0.2, converter=real)


@kind("ELU")
class Elu(Unary):
    scaled_types = ("int8",)

    alpha: float = field(default=1.0, converter=real)


@kind("GELU")
class Gelu(Unary):
    scaled_types = NARROW

    approximate: bool = field(default=False, converter=flag)


@frozen
class Sigmoid(Unary):
    scaled_types = NARROW

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        if node.output.dtype == np.int16:
            require_signed_unit_range(node.output)


@kind("LOGISTIC")
class Logistic(Sigmoid):
    pass


@kind("TANH")
class Tanh(Sigmoid):
    pass


@kind("HARD_SWISH")
class HardSwish(Unary):
    scaled_types = BYTES


def _check_channels(tensor: Tensor) -> None:
    quantization = tensor.quantization
    if quantization and len(quantization.scales) > 1:
        axis, count = quantization.axis, len(quantization.scales)
        require(
            axis is not None and 0 <= axis < tensor.rank and tensor.shape[axis] == count,
            f"{count} scales along axis {axis} do not fit shape {list(tensor.shape)}",
        )
        zeros = len(quantization.zero_points)
        require(zeros in (1, count), f"{count} scales need as many zero points, not {zeros}")


def _require_scales(tensor: Tensor, role: str) -> None:
    require(np.all(tensor.scales > 0), f"the {role} needs a positive scale, but has {tensor.scales.min()}")


@kind("QUANTIZE")
class Quantize(Unary):
    """From float, or from one quantisation to another."""

    types = (*FLOATS, *NARROW, "int32")
    output_types = (*NARROW, "uint16", "int32")

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        _require_scales(node.output, "output")
        if not node.input.is_float:
            _require_scales(node.input, "input")
            require(self.is_uniform(node), "requantising needs one scale for each tensor, not one for each channel")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        _check_channels(evolve(node.output, shape=node.input.shape))
        return [node.input.shape]

    def multiplier(self, node: Node[Any]) -> Multiplier:
        return Multiplier.of(node.input.scale / node.output.scale)


@kind("DEQUANTIZE")
class Dequantize(Unary):
    types = ("float16", *NARROW, "uint16")
    output_types = FLOATS

    def check(self, node: Node[Any]) -> None:
        super().check(node)
        require(node.input.is_float or node.input.is_quantized, f"the {node.input.dtype} input needs a scale")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        _check_channels(node.input)
        return [node.input.shape]


@kind("CAST")
class Cast(Unary):
    """Converts stored values, whatever their scale. Floats are truncated toward zero."""

    types = (*FLOATS, "float64", *NARROW, "uint16", *INDEXES, "uint32", "bool", "complex64")
    output_types = types

    saturate: bool = field(default=False, converter=flag)
    """Whether an integer that does not fit is clamped, as in NNAPI. In TFLite it wraps."""


@kind("FAKE_QUANT")
class FakeQuant(Unary):
    """Rounds floats to the grid of a `bits`-bit quantisation of about minimum..maximum."""

    minimum: float = field(default=-6.0, converter=real)
    maximum: float = field(default=6.0, converter=real)
    bits: int = field(default=8, converter=integer)
    narrow_range: bool = field(default=False, converter=flag)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(2 <= self.bits <= 16, f"the number of bits must be in 2..16, not {self.bits}")
        require(self.minimum < self.maximum, f"the minimum {self.minimum} must be below the maximum {self.maximum}")
        return [node.input.shape]
