"""What the kernels with weights share."""

from typing import Any

import numpy as np
from attrs import frozen

from ....protocol.graph import Array
from ..arithmetic import Finish
from ..ir import Value
from ..kernel import Kernel
from ..task import Task
from ..vector import PerLane


@frozen(eq=False, kw_only=True)
class WeightedTask(Task):
    bias: Array
    zero: int = 0
    """For integers, the stored input that means zero. Their weights come with their own zero point taken off."""
    finish: Finish | None = None

    def initial_sums(self, kernel: Kernel, weight_sums: Array) -> Array:
        """The bias, with the input's zero point folded in."""
        if self.bias.dtype.kind == "f":
            return self.bias
        return (self.bias - (self.zero - kernel.vectors.dot_offset) * weight_sums).astype(np.int32)

    def finished(self, kernel: Kernel, sums: Value, per_lane: PerLane) -> Value:
        return self.finish(kernel, sums, per_lane) if self.finish else sums


def in_parts(weights: Array, dtype: np.dtype[Any]) -> list[Array]:
    """Arrays of `dtype` that add up to the weights.

    uint8 weights less their zero point need nine bits, but only the few at the far end of their range do: all parts
    after the first are nearly empty, and the kernels skip what is empty in them.
    """
    if dtype.kind == "f":
        return [weights]
    parts, limits = [], np.iinfo(dtype)
    while not parts or weights.any():
        parts.append(np.clip(weights, limits.min, limits.max).astype(dtype))
        weights = weights - parts[-1]
    return parts
