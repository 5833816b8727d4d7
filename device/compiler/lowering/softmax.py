"""Rules for softmax, as reductions and element-wise tasks. The integer forms follow `reference.normalization`."""

from typing import Any

import numpy as np

from ....protocol.graph import Node
from ....protocol.operations.normalization import Exponential, LogSoftmax, Softmax
from ...reference import normalization
from .. import functions
from ..arithmetic import doubling_high_product, rounding_shift
from ..ir import BIT, I32, I64, Value
from ..kernel import Kernel
from ..views import View, stored_offset
from .context import Lowering, look_up
from .rules import is_float, lowers, stored_limits


def _with_maxima(lowering: Lowering, node: Node[Any]) -> tuple[View, View, list[int]]:
    x, axes = lowering.view(node.input), [node.kind.axis % node.input.rank]
    return x, lowering.reduce(x, axes, "max"), axes


def _bit_length(values: Value) -> Value:
    name = f"llvm.ctlz.{values.type.suffix}"
    return values.type.bits - values.code.call(values.type, name, values, values.code.constant(BIT, 0))


@lowers(Softmax, LogSoftmax, when=is_float)
def _real(lowering: Lowering, node: Node[Exponential]) -> View:
    (x, maxima, axes), beta = _with_maxima(lowering, node), node.kind.beta
    exponentials = lowering.map(np.float32, lambda kernel, x, top: functions.exp((x - top) * beta), x, maxima)
    totals = lowering.reduce(exponentials, axes, "add")
    if isinstance(node.kind, Softmax):
        inverses = lowering.map(np.float32, lambda kernel, total: 1 / total, totals)
        return lowering.map(np.float32, lambda kernel, a, b: a * b, exponentials, inverses)
    logs = lowering.map(np.float32, lambda kernel, total: functions.log(total), totals)
    return lowering.map(np.float32, lambda kernel, x, top, log: (x - top) * beta - log, x, maxima, logs)


def _reciprocal(totals: Value) -> Value:
    """`fixed_point.reciprocal`'s mantissa: three Newton steps with two integer bits."""
    fraction = (totals << 32 - _bit_length(totals)) & 2**31 - 1
    half_denominator = (fraction >> 1) + 2**30
    x = doubling_high_product(half_denominator, round(-32 / 17 * 2**29)) + round(48 / 17 * 2**29)
    for _ in range(3):
        x += doubling_high_product(x, 2**29 - doubling_high_product(half_denominator, x)) << 2
    return x.intrinsic("sadd.sat", x)


@lowers(Softmax, when=lambda node: node.input.dtype.itemsize == 1 and node.input.shape[node.kind.axis] < 2**12)
def _of_bytes(lowering: Lowering, node: Node[Softmax]) -> View:
    x, maxima, axes = _with_maxima(lowering, node)
    entries, limits = normalization.softmax_exponentials(node), np.iinfo(node.output.dtype)
    table = View.constant(entries, np.int32)
    exponentials = lowering.map(np.int32, lambda kernel, x, top: look_up(kernel, table, top - x), x, maxima)
    terms = lowering.map(np.int32, lambda kernel, e: ((e >> normalization.SUM_BITS - 1) + 1) >> 1, exponentials)
    totals = lowering.reduce(terms, axes, "add")
    inverses = lowering.map(np.int32, lambda kernel, total: _reciprocal(total), totals)

    def probability(kernel: Kernel, exponential: Value, inverse: Value, total: Value) -> Value:
        shift = _bit_length(total) + (normalization.SUM_BITS - limits.bits - 2)
        steps = (shift < 32).select((doubling_high_product(inverse, exponential) >> shift) + 1 >> 1, 0)
        return steps + (limits.min + stored_offset(node.output))

    return lowering.map(
        node.output.dtype, probability, exponentials, inverses, totals, limits=stored_limits(node.output)
    )


@lowers(Softmax, when=lambda node: node.input.dtype == np.int16 and node.input.shape[node.kind.axis] < 2**16)
def _of_int16(lowering: Lowering, node: Node[Softmax]) -> View:
    x, maxima, axes = _with_maxima(lowering, node)
    by_distance = View.constant(normalization.int16_exponentials(node, np.arange(2**16)), np.int16)
    by_fraction = View.constant(normalization.int16_inverses(np.arange(2**16) + 2**16), np.int16)
    exponentials = lowering.map(np.int32, lambda kernel, x, top: look_up(kernel, by_distance, top - x), x, maxima)
    totals = lowering.reduce(exponentials, axes, "add")

    def inverse(kernel: Kernel, total: Value) -> Value:
        wide = total.convert(I64)
        normalised = ((wide << 18 >> _bit_length(wide)) + 1 >> 1).convert(I32)
        return look_up(kernel, by_fraction, normalised.minimum(2**17 - 1))

    def probability(kernel: Kernel, exponential: Value, inverse: Value, total: Value) -> Value:
        return rounding_shift(exponential * inverse, (_bit_length(total) - 1).maximum(0))

    return lowering.map(
        np.int16, probability, exponentials, lowering.map(np.int32, inverse, totals), totals, limits=(0, 32767)
    )
