"""Dynamic-range arithmetic: float inputs are quantised to int8 on the fly, to meet 8-bit weights."""

import numpy as np

from ...protocol.graph import Array
from ...protocol.graph.quantized import round_half_away


def quantize_rows(rows: Array, asymmetric: bool) -> tuple[Array, Array]:
    """Each row of the last axis as float64 steps from its own zero point, and the rows' float32 scales."""
    low, high = rows.min(axis=-1, keepdims=True, initial=0), rows.max(axis=-1, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.where(low == high, np.float32(127), np.maximum(-low, high))
        return np.clip(round_half_away(rows * (127 / reach)), -127, 127).astype(np.float64), reach / 127
    step = np.where(low == high, 1, (high.astype(np.float64) - low) / 255)
    below, above = -low / step, high / step
    zero_point = np.clip(round_half_away(np.where(128 + below < 127 + above, below - 128, 127 - above)), -128, 127)
    scales = step.astype(np.float32)
    stored = round_half_away(zero_point.astype(np.float32) + rows * (1 / scales))
    return np.clip(stored, -128, 127) - zero_point, scales
