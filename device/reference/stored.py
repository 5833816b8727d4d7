"""Between the values that a tensor stores and those that they stand for."""

from typing import Any

import numpy as np

from ...protocol.graph import Activation, Array, Tensor
from ...protocol.graph.quantized import round_half_away


def widened(values: Array) -> Array:
    """float16 is computed in float32, and rounded once for each operation."""
    return values.astype(np.float32) if values.dtype == np.float16 else values


def centred(tensor: Tensor, values: Array) -> Array:
    return values.astype(np.int64) - tensor.zero_point


def store(tensor: Tensor, steps: Any, activation: Activation = Activation.NONE) -> Array:
    """Add the zero point to a number of steps, and clamp."""
    return np.clip(steps + tensor.zero_point, *activation.stored_limits(tensor))


def _parameters(tensor: Tensor) -> tuple[Array, Array]:
    """Scales and zero points, shaped to broadcast against the tensor."""
    quantization = tensor.quantization
    if quantization is None or len(quantization.scales) == 1:
        return np.array(tensor.scale, np.float32), np.array(tensor.zero_point)
    shape = [-1 if axis == quantization.axis else 1 for axis in range(tensor.rank)]
    return tensor.scales.astype(np.float32).reshape(shape), np.reshape(quantization.zero_points, shape)


def dequantize(tensor: Tensor, values: Array) -> Array:
    scales, zero_points = _parameters(tensor)
    return (values - zero_points).astype(np.float32) * scales


def quantize(tensor: Tensor, values: Array) -> Array:
    """Divides in float32, as LiteRT does. Infinities saturate, and NaN becomes the zero point."""
    scales, zero_points = _parameters(tensor)
    steps = np.nan_to_num(round_half_away(values.astype(np.float32) / scales))
    return np.clip(steps.astype(np.float64) + zero_points, *Activation.NONE.stored_limits(tensor))
