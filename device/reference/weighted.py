"""The arithmetic around a sum of products: zero points, bias, requantisation and the hybrid form.

Integer sums go through BLAS, in a float type wide enough that every partial sum is exact.
"""

from collections.abc import Callable

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import rescale, round_half_away, split_multiplier
from ...protocol.operations.weighted import Rounding, Weighted
from .fixed_point import rescale_wide

Contraction = Callable[[Array, Array], Array]
"""Sums products of data and weights, which share a type. Output channels are the result's last axis."""


def weighted_sum(
    node: Node[Weighted],
    contract: Contraction,
    data: Array,
    weights: Array,
    bias: Array | None,
    batch_axes: int = 1,
) -> Array:
    """The operation's output. The hybrid form quantises `data` anew for each index of its first `batch_axes` axes."""
    kind, output = node.kind, node.output
    offsets = 0 if bias is None else bias.ravel()
    if not output.size:
        return np.zeros(output.shape)
    if node.inputs[1].is_float:
        values = contract(data.astype(np.float64), weights.astype(np.float64)) + offsets
    elif kind.is_hybrid(node):
        batches = data.shape[:batch_axes]
        steps, scales = quantize_rows(data.reshape(*batches, -1), kind.quantizes_asymmetrically(node))
        sums = _integer_sums(node, contract, steps.reshape(data.shape), 0, weights).astype(np.float32)
        scales = scales.reshape(batches + (1,) * (data.ndim - batch_axes))
        weight_scales = node.inputs[1].scales.astype(np.float32)
        # The last bit matters: the next hybrid layer rounds these values, and a flipped step grows with depth.
        values = (
            sums * weight_scales * scales if kind.scales_in_turn(node) else sums * (scales * weight_scales)
        ) + offsets
    elif output.dtype == np.int32:
        return contract(data.astype(np.int32), weights.astype(np.int32))
    else:
        sums = _integer_sums(node, contract, data, node.input.zero_point, weights).astype(np.int64) + offsets
        values = _requantize(sums, kind.multipliers(node), kind.rounding(node)) + output.zero_point
    return np.clip(values, *kind.activation.stored_limits(output)).reshape(output.shape)


def quantize_rows(rows: Array, asymmetric: bool) -> tuple[Array, Array]:
    """Quantise each row of the last axis to int8, as LiteRT's hybrid kernels do on x86-64.

    Gives float64 steps from the row's own zero point, and the rows' float32 scales.
    """
    low, high = rows.min(axis=-1, keepdims=True, initial=0), rows.max(axis=-1, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.where(low == high, np.float32(127), np.maximum(-low, high))
        return np.clip(round_half_away(rows * (127 / reach)), -127, 127).astype(np.float64), reach / 127
    step = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    below, above = -low / step, high / step
    zero_point = np.clip(round_half_away(np.where(128 + below < 127 + above, below - 128, 127 - above)), -128, 127)
    scales = step.astype(np.float32)
    stored = round_half_away(rows * (1 / scales)) + zero_point
    return np.clip(stored, -128, 127) - zero_point, scales


def _integer_sums(node: Node[Weighted], contract: Contraction, data: Array, zero_point: int, weights: Array) -> Array:
    terms = weights.size // node.kind.channels(node)
    bits = (16 if data.dtype == np.int16 else 8) + 8 * weights.itemsize
    exact = np.float32 if terms << bits <= 2**24 else np.float64
    return contract(
        np.subtract(data, zero_point, dtype=exact), np.subtract(weights, node.inputs[1].zero_point, dtype=exact)
    )


def _requantize(sums: Array, multipliers: Array, rounding: Rounding) -> Array:
    if rounding is Rounding.FLOAT64:
        return round_half_away(sums * multipliers)
    mantissa, exponent = split_multiplier(multipliers)
    if rounding is Rounding.DOUBLE:
        return rescale(sums, mantissa, exponent)
    return rescale_wide(sums, mantissa, exponent)
