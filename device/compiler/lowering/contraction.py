"""Sums of products in each number format: what goes around the convolution and matrix kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....protocol.graph import Array, Node
from ....protocol.graph.quantized import split_multiplier
from ....protocol.operations.weighted import Rounding, Weighted
from ...reference.fixed_point import narrow_mantissa
from ..arithmetic import Finish, float64_rescaler, rescaler, round_half_away, rounding_shift
from ..expressions import UNLIMITED
from ..ir import F32, F64, I32, I64, Value
from ..kernel import Kernel
from ..views import View, stored_zero
from .context import Lowering
from .rules import stored_limits


class Sums(NamedTuple):
    """What a kernel is to make of the products of its input with the weights. Arrays have a value for each channel."""

    dtype: Any
    bias: Array
    padding: View
    """What lies outside the input. If it is no constant, it is each batch's zero point, and `zero` is 0."""
    zero: int = 0
    finish: Callable[[Any], Finish] | None = None
    """For a selection of the channels."""
    limits: tuple[Any, Any] = UNLIMITED


Contract = Callable[[View, Sums], View]
"""Adds the tasks that multiply an input by an operation's weights. The result's last axis is the channels."""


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
        return _hybrid(lowering, node, data, contract, in_float, late_bias or View.constant(offsets), limits)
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


def exact_sums(channels: int, zero: int) -> Sums:
    return Sums(np.int32, np.zeros(channels, np.int64), View.constant(zero, np.uint8), zero)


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


def _hybrid(
    lowering: Lowering, node: Node[Weighted], data: View, contract: Contract, in_float: bool, bias: View, limits: Any
) -> View:
    """Dynamic range: each batch is quantised by its own extremes, exactly as `reference.hybrid` does."""
    channels, asymmetric = node.kind.channels(node), node.kind.quantizes_asymmetrically(node)
    scale, inverse, zero = _batch_quantization(lowering, data, asymmetric)
    weight_scales = View.constant(np.broadcast_to(node.inputs[1].scales, channels), np.float32)

    def quantized(kernel: Kernel, x: Value, inverse: Value, zero: Value) -> Value:
        return round_half_away(x * inverse) + zero

    stored = (0 if asymmetric else 1, 255)
    if in_float:
        # Few products go into each output: they are exact in float32, and need no interleaving there.
        def centred(kernel: Kernel, x: Value, inverse: Value, zero: Value) -> Value:
            return (quantized(kernel, x, inverse, zero).clamp(*stored) - zero).convert(F32)

        steps = lowering.map(np.float32, centred, data, inverse, zero)
        sums = contract(steps, Sums(np.float32, np.zeros(channels, np.float32), View.constant(0, np.float32)))
    else:
        steps = lowering.map(np.uint8, quantized, data, inverse, zero, limits=stored)
        sums = contract(
            steps, exact_sums(channels, 0)._replace(padding=zero) if asymmetric else exact_sums(channels, 128)
        )

    def scaled(kernel: Kernel, total: Value, of_weights: Value, of_input: Value, bias: Value) -> Value:
        total = total.convert(F32)
        return (
            total * of_weights * of_input if node.kind.scales_in_turn(node) else total * (of_input * of_weights)
        ) + bias

    return lowering.map(np.float32, scaled, sums, weight_scales, scale, bias, limits=limits)


def less_late_zero(lowering: Lowering, products: View, weights: Array, sums: Sums) -> View:
    """Take off the share of a zero point that is known only at run time. `weights` has its output channels first."""
    if sums.padding.value is not None:
        return products
    totals = View.constant(weights.reshape(len(weights), -1).sum(axis=1), np.int32)
    return lowering.map(
        np.int32, lambda kernel, product, total, zero: product - total * zero, products, totals, sums.padding
    )


def _batch_quantization(lowering: Lowering, data: View, asymmetric: bool) -> tuple[View, View, View]:
    """Each batch's scale, the factor to quantise by, and the stored zero point."""
    extremes = [lowering.reduce(data, range(1, len(data.shape)), reduction) for reduction in ("min", "max")]

    def parameters(low: Value, high: Value) -> tuple[Value, Value, Value]:
        low, high = low.minimum(0), high.maximum(0)
        if not asymmetric:
            reach = low.equals(high).select(127, high.maximum(-low))
            return reach / 127, 127 / reach, low.like(128).convert(I32)
        span, low, high = (value.convert(F64) for value in (high - low, low, high))
        step = low.equals(high).select(1, span / 255)
        below, above = -low / step, high / step
        zero = round_half_away((128 + below < 127 + above).select(below - 128, 127 - above)).clamp(-128, 127)
        return step.convert(F32), 1 / step.convert(F32), zero + 128

    scale, inverse, zero = (
        lowering.map(dtype, lambda kernel, low, high, n=n: parameters(low, high)[n], *extremes)
        for n, dtype in enumerate((np.float32, np.float32, np.int32))
    )
    return scale, inverse, zero
