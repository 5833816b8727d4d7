"""Sums of products in each number format: what goes around the convolution and matrix kernels."""

from typing import Any

import numpy as np

from ....protocol.graph import Array, Node
from ....protocol.graph.quantized import split_multiplier
from ....protocol.operations.weighted import Rounding, Weighted
from ...reference.fixed_point import narrow_mantissa
from ..arithmetic import Finish, float64_rescaler, rescaler, round_half_away, rounding_shift
from ..ir import F64, I32, I64, Value
from ..kernel import Kernel
from ..views import View, stored_zero
from .context import Lowering
from .hybrid import contract_hybrid
from .rules import stored_limits
from .sums import Contract, Sums, exact_sums

MOST_INTEGER_TERMS = 2**31 // 255**2 * 2
"""With more products than this, a sum of 8-bit weights could pass 32 bits, which the reference does not limit."""


def has_constant_weights(node: Node[Any]) -> bool:
    weights, bias = node.inputs[1], node.optional(2)
    if not weights.is_constant or node.output.dtype == np.int32:
        return False
    fits = weights.is_float or weights.size // node.kind.channels(node) <= MOST_INTEGER_TERMS
    return fits and weights.dtype != np.int16 and (node.input.is_float or bias is None or bias.is_constant)


def centred_weights(node: Node[Any]) -> Array:
    weights = node.inputs[1]
    return weights.value if weights.is_float else weights.value.astype(np.int16) - np.int16(weights.zero_point)


def contract_as_typed(
    lowering: Lowering, node: Node[Weighted], data: View, contract: Contract, in_float: bool = False
) -> View:
    """`data` has a first axis of batches. `in_float` asks the hybrid form to pass `contract` floats, not bytes."""
    kind, bias = node.kind, node.optional(2)
    zeros = np.zeros(kind.channels(node), np.float32 if node.input.is_float else np.int64)
    offsets = zeros if bias is None or not bias.is_constant else zeros + bias.value.ravel()
    late_bias = None if bias is None or bias.is_constant else lowering.reshape(lowering.view(bias), bias.size)
    limits = stored_limits(node.output, kind.activation)

    if kind.is_hybrid(node):
        scales = np.broadcast_to(node.inputs[1].scales, len(offsets))
        form = {"asymmetric": kind.quantizes_asymmetrically(node), "scales_in_turn": kind.scales_in_turn(node)}
        return contract_hybrid(
            lowering,
            data,
            contract,
            scales,
            late_bias or View.constant(offsets),
            **form,
            in_float=in_float,
            limits=limits,
        )
    if node.input.is_float:
        sums = Sums(np.float32, offsets, View.constant(0, np.float32))
        if late_bias is None:
            return contract(data, sums._replace(limits=limits))
        return lowering.map(np.float32, lambda kernel, a, b: a + b, contract(data, sums), late_bias, limits=limits)
    if node.input.dtype == np.int16:
        return _wide(lowering, node, data, contract, offsets, limits)

    multipliers, zero = kind.multipliers(node), stored_zero(node.output)
    mantissa, exponent = split_multiplier(multipliers)
    input_zero, axis = stored_zero(node.input), kind.weights_channel_axis()
    weights = np.moveaxis(centred_weights(node), axis, 0).reshape(len(offsets), -1)
    raising = np.maximum(weights, 0).sum(axis=1, dtype=np.int64)
    sinking = weights.sum(axis=1, dtype=np.int64) - raising
    least = offsets - input_zero * raising + (255 - input_zero) * sinking
    greatest = offsets + (255 - input_zero) * raising - input_zero * sinking

    def finish(part: Any) -> Finish:
        if kind.rounding(node) is Rounding.FLOAT64:
            return float64_rescaler(multipliers[part], zero)
        return rescaler(mantissa[part], exponent[part], zero, limits, (least[part], greatest[part]))

    return contract(
        data, Sums(node.output.dtype, offsets, View.constant(input_zero, np.uint8), input_zero, finish, limits)
    )


def _wide(lowering: Lowering, node: Node[Weighted], data: View, contract: Contract, bias: Array, limits: Any) -> View:
    """int16 inputs, as two planes of bytes: as quick as 16-bit products would be, and the sums stay in 32 bits."""
    zero, rounding, multipliers = node.input.zero_point, node.kind.rounding(node), node.kind.multipliers(node)
    high = lowering.map(np.uint8, lambda kernel, x: (x >> 8) + 128, data)
    low = lowering.map(np.uint8, lambda kernel, x: x & 255, data)
    planes = contract(high, exact_sums(len(bias), (zero >> 8) + 128)), contract(low, exact_sums(len(bias), zero & 255))
    mantissa, exponent = split_multiplier(multipliers)
    constants = {
        Rounding.FLOAT64: (multipliers.view(np.int64), exponent),
        Rounding.NARROW: (narrow_mantissa(mantissa), exponent),
        Rounding.DOUBLE: (mantissa, exponent),
    }[rounding]

    def finish(kernel: Kernel, high: Value, low: Value, offset: Value, factor: Value, exponent: Value) -> Value:
        total = (high.convert(I64) << 8) + low.convert(I64) + offset
        if rounding is Rounding.FLOAT64:
            steps = round_half_away(total.convert(F64) * factor.reinterpret(F64))
        elif rounding is Rounding.NARROW:
            steps = (((total * factor >> 14 - exponent) + 1) >> 1).clamp(-(2**24), 2**24).convert(I32)
        else:
            raised = (total << exponent.maximum(0)).convert(I32).convert(I64)
            steps = rounding_shift((raised * factor + (1 << 30)) >> 31, (-exponent).maximum(0)).convert(I32)
        return steps + node.output.zero_point

    return lowering.map(
        np.int16, finish, *planes, *(View.constant(c, np.int64) for c in (bias, *constants)), limits=limits
    )
