"""Dynamic range: floats are quantised, batch by batch, to meet 8-bit weights. It follows the reference to the bit."""

from typing import Any

import numpy as np

from ....protocol.graph import Array
from ..arithmetic import round_half_away
from ..expressions import UNLIMITED
from ..ir import F32, F64, I32, Value
from ..kernel import Kernel
from ..views import View
from .context import Lowering
from .sums import Contract, Sums, exact_sums


def contract_hybrid(
    lowering: Lowering,
    data: View,
    contract: Contract,
    weight_scales: Array,
    bias: View,
    *,
    asymmetric: bool,
    scales_in_turn: bool = False,
    in_float: bool = False,
    limits: Any = UNLIMITED,
) -> View:
    """`in_float` passes `contract` whole numbers as floats, not bytes."""
    channels = len(weight_scales)
    scale, inverse, zero = _batch_quantization(lowering, data, asymmetric)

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
        return (total * of_weights * of_input if scales_in_turn else total * (of_input * of_weights)) + bias

    return lowering.map(np.float32, scaled, sums, View.constant(weight_scales, np.float32), scale, bias, limits=limits)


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
