"""What convolutions and matrix products share: their types, their bias, and how sums become outputs."""

import enum
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from ..graph import Activation, Array, Kind, Node, Tensor
from ..graph.quantized import activation
from ..status import invalid, require
from .typed import require_scaled, require_type

BIAS_SCALE_TOLERANCE = 0.01
"""How far, relatively, a bias's scale may be from input scale x weight scale. Converters round it in several ways."""

_NEGLIGIBLE_SCALE = float(np.finfo(np.float32).tiny)


class Rounding(enum.Enum):
    """How an integer sum is scaled to the output."""

    DOUBLE = enum.auto()
    """`rescale` by the split multiplier."""
    FLOAT64 = enum.auto()
    """Multiplied in float64; ties go away from zero."""
    NARROW = enum.auto()
    """An int64 sum times the multiplier cut to 16 bits, rounded once; ties go up."""


@frozen
class Weighted(Kind):
    """Inputs: data, weights and an optional bias with one value for each output channel."""

    required_inputs = 2
    max_inputs = 3
    channel_axis: ClassVar[int] = 0
    """The axis of the weights that runs over output channels."""
    forms: ClassVar[dict[tuple[str, str], tuple[str, ...]]] = {
        ("float32", "float32"): ("float32",),
        ("float16", "float16"): ("float16",),
        ("float32", "int8"): ("float32",),
        ("uint8", "uint8"): ("uint8",),
        ("uint8", "int8"): ("uint8",),
        ("int8", "int8"): ("int8",),
        ("int16", "int8"): ("int16",),
    }
    """For each pair of input and weight types, the output's types."""

    activation: Activation = field(default=Activation.NONE, converter=activation)

    def is_hybrid(self, node: Node[Any]) -> bool:
        """Whether float data meets quantised weights ("dynamic range")."""
        return node.input.is_float and not node.inputs[1].is_float

    def quantizes_asymmetrically(self, node: Node[Any]) -> bool:
        """Whether the hybrid form gives its input a zero point when it quantises it."""
        return True

    def scales_in_turn(self, node: Node[Any]) -> bool:
        """Whether the hybrid form multiplies a sum by the weights' scale and then the input's, or by their product."""
        return False

    def channels(self, node: Node[Any]) -> int:
        return node.inputs[1].shape[self.weights_channel_axis()]

    def weights_channel_axis(self) -> int:
        return self.channel_axis

    def multipliers(self, node: Node[Any]) -> Array:
        """For each output channel, the float64 factor from an integer sum to output steps."""
        return np.broadcast_to(node.input.scale * node.inputs[1].scales / node.output.scale, self.channels(node))

    def rounding(self, node: Node[Any]) -> Rounding:
        bias = node.optional(2)
        wide = node.input.dtype == np.int16 and (bias is None or bias.dtype == np.int64)
        return Rounding.NARROW if wide else Rounding.DOUBLE

    def macs(self, node: Node[Any]) -> int:
        """How many multiplications the operation makes."""
        return node.output.size * node.inputs[1].size // max(self.channels(node), 1)

    def check(self, node: Node[Any]) -> None:
        data, weights, output, bias = node.input, node.inputs[1], node.output, node.optional(2)
        if output.dtype.name not in self.forms.get((data.dtype.name, weights.dtype.name), ()):
            allowed = ", ".join(f"{x} x {w} -> {' or '.join(y)}" for (x, w), y in self.forms.items())
            raise invalid(f"the types must be one of {allowed}; got {data.dtype} x {weights.dtype} -> {output.dtype}")
        if bias is not None:
            integers = ("int32", "int64") if data.dtype == np.int16 else ("int32",)
            require_type(bias, (data.dtype.name,) if data.is_float else integers, "bias")
        if weights.is_float or output.dtype == np.int32:
            return
        _check_weight_scales(weights)
        if not data.is_float:
            require_scaled(data, "input")
            require_scaled(output, "output")
            largest = data.scale * weights.scales.max() / output.scale
            bits = 13 if self.rounding(node) is Rounding.NARROW else 30
            require(largest < 2**bits, f"input x weight / output scale must be under 2**{bits}, got {largest:g}")
            if bias is not None:
                _check_bias_scale(bias, data.scale * weights.scales)

    def check_channels(self, node: Node[Any]) -> None:
        """For `shapes`: the bias, the scales and the activation must fit the weights and the output."""
        weights, bias, channels = node.inputs[1], node.optional(2), self.channels(node)
        self.activation.stored_limits(node.output)
        if bias is not None:
            require(bias.size == channels, f"the bias must have {channels} values, got {bias.describe()}")
        if weights.quantization and len(weights.quantization.scales) > 1:
            count, axis = len(weights.quantization.scales), weights.quantization.axis
            expected = self.weights_channel_axis() % weights.rank
            require(
                count == channels and axis == expected,
                f"the weights must have 1 scale, or {channels} along axis {expected}; got {count} along axis {axis}",
            )


def _check_weight_scales(weights: Tensor) -> None:
    if weights.quantization is None:
        raise invalid(f"the weights must be quantised, got {weights.describe()} with no scale")
    zero_points = set(weights.quantization.zero_points)
    require(len(zero_points) == 1, f"the weights must have one zero point, got {len(zero_points)}")


def _check_bias_scale(bias: Tensor, expected: Array) -> None:
    declared = bias.scales
    if not declared.any():
        return
    require(
        1 in (declared.size, expected.size) or declared.size == expected.size,
        f"the bias must have {expected.size} scales, got {declared.size}",
    )
    declared, expected = np.broadcast_arrays(declared, expected)
    close = np.abs(declared - expected) <= BIAS_SCALE_TOLERANCE * expected + _NEGLIGIBLE_SCALE
    if close.size > 1 and bias.data is not None and bias.size == close.size:
        close |= bias.data.ravel() == 0  # converters share one tensor of zeros between layers, with one layer's scales
    channel = close.argmin()
    require(
        close.all(),
        f"the bias scale{f' of channel {channel}' if close.size > 1 else ''} is {declared[channel]:.6g}, "
        f"but input scale x weight scale is {expected[channel]:.6g}",
    )
