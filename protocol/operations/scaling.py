"""A per-tensor multiplier in the integer form that quantised operations use."""

import math
from typing import Any, NamedTuple

from ..graph import Array
from ..graph.quantized import rescale, split_multiplier
from ..status import require


class Multiplier(NamedTuple):
    """mantissa * 2**(exponent - 31). Calling it multiplies int32 values, rounding twice."""

    mantissa: int
    exponent: int

    @staticmethod
    def of(real: Any) -> "Multiplier":
        require(
            math.isfinite(real) and abs(real) < 2**31, f"the scales need a multiplier of {real}; the limit is 2**31"
        )
        mantissa, exponent = split_multiplier(real)
        return Multiplier(int(mantissa), int(exponent))

    def __call__(self, values: Any) -> Array:
        return rescale(values, self.mantissa, self.exponent)
