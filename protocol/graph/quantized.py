"""Quantised arithmetic as LiteRT's reference kernels do it, on int64 arrays."""

import enum
import math
from typing import Any

import numpy as np

from ..status import invalid
from .kind import integer
from .tensor import Array, Tensor


def round_half_away(values: Any) -> Array:
    whole = np.trunc(values)
    return whole + np.copysign(np.abs(values - whole) >= 0.5, values)


def split_multiplier(multiplier: Any) -> tuple[Array, Array]:
    """Write real multipliers as mantissa * 2**(exponent - 31), with 31-bit mantissas."""
    fraction, exponent = np.frexp(np.asarray(multiplier, np.float64))
    mantissa = round_half_away(fraction * 2.0**31).astype(np.int64)
    carried = mantissa == 1 << 31
    mantissa, exponent = np.where(carried, mantissa >> 1, mantissa), exponent.astype(np.int64) + carried
    vanishes = exponent < -31
    return np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent)


def rounding_shift(values: Any, bits: Any) -> Array:
    """values / 2**bits, with ties going away from zero."""
    return (values + ((np.int64(1) << bits) >> 1) - ((values < 0) & (bits > 0))) >> bits


def rescale(values: Any, mantissa: Any, exponent: Any) -> Array:
    """Multiply int32 values by a split multiplier, rounding twice: first with ties up, then away from zero."""
    raised = (np.asarray(values, np.int64) << np.maximum(exponent, 0)).astype(np.int32).astype(np.int64)
    return rounding_shift((raised * mantissa + (1 << 30)) >> 31, np.maximum(-exponent, 0))


class Activation(enum.IntEnum):
    """A fused activation, by its NNAPI code. Only recurrent operations take the last two."""

    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGMOID = 6

    @property
    def limits(self) -> tuple[float, float]:
        if self not in _LIMITS:
            raise invalid(f"{self.name} cannot be a fused activation")
        return _LIMITS[self]

    def stored_limits(self, output: Tensor) -> tuple[Any, Any]:
        """The least and greatest value that `output` may store."""
        if output.is_float:
            return self.limits
        info = np.iinfo(output.dtype)

        # Converters leave scales on int32 tensors, such as biases, and arithmetic pays them no heed.
        scale, zero_point = (output.scale or 1, output.zero_point) if info.bits <= 16 else (1, 0)

        def stored(limit: float) -> int:
            with np.errstate(over="ignore"):
                steps = float(np.float32(limit) / np.float32(scale))
            return int(
                min(max(steps if math.isinf(steps) else round_half_away(steps) + zero_point, info.min), info.max)
            )

        return stored(self.limits[0]), stored(self.limits[1])


_LIMITS = {
    Activation.NONE: (-math.inf, math.inf),
    Activation.RELU: (0.0, math.inf),
    Activation.RELU_N1_TO_1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}


def activation(value: Any) -> Activation:
    return Activation(integer(value))
