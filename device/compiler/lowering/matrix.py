"""Rules for matrix products."""

import math
from typing import Any

import numpy as np

from ....protocol.graph import Array, Node
from ....protocol.graph.quantized import split_multiplier
from ....protocol.operations.matrix import BatchMatmul, FullyConnected
from ....protocol.operations.weighted import Rounding
from ..arithmetic import float64_rescaler, rescaler
from ..expressions import Load, lanewise
from ..ir import Value
from ..kernel import Kernel
from ..kernels.elementwise import Elementwise
from ..kernels.matrix import Matrix
from ..tiles import ceil_div
from ..views import View, stored_zero
from .context import Lowering
from .contraction import MOST_INTEGER_TERMS, centred_weights, contract_as_typed, has_constant_weights
from .rules import lowers, stored_limits
from .sums import Sums, as_operand, exact_sums, less_late_zero, task_fields


def multiply_rows(lowering: Lowering, rows: View, weights: Array, sums: Sums) -> View:
    """[rows, depth] by constant [units, depth]."""
    output = View.empty(sums.dtype, (rows.shape[0], len(weights)))
    source, target = as_operand(lowering, rows).reshaped(1, 1, *rows.shape), output.reshaped(1, 1, *output.shape)
    lowering.add(Matrix(output=target, inputs=(source,), filter=weights[:, None, None], **task_fields(sums)))
    return less_late_zero(lowering, output, weights, sums)


def _left(lowering: Lowering, node: Node[Any]) -> View:
    """The first operand, with the summed axis last."""
    left, rank = lowering.view(node.input), node.input.rank
    return left.transpose(*range(rank - 2), rank - 1, rank - 2) if getattr(node.kind, "transpose_left", False) else left


def _has_units_first(node: Node[Any]) -> bool:
    return isinstance(node.kind, FullyConnected) or node.kind.transpose_right


@lowers(FullyConnected, BatchMatmul, when=lambda n: has_constant_weights(n) and math.prod(n.inputs[1].shape[:-2]) == 1)
def _by_constant_matrix(lowering: Lowering, node: Node[Any]) -> View:
    weights = centred_weights(node).reshape(node.inputs[1].shape[-2:])
    weights = weights if _has_units_first(node) else weights.T
    depth = weights.shape[1]
    rows = lowering.reshape(_left(lowering, node), node.input.size // depth, depth)
    product = contract_as_typed(lowering, node, rows, lambda rows, sums: multiply_rows(lowering, rows, weights, sums))
    return lowering.reshape(product, *node.output.shape)


def _has_late_weights(node: Node[Any]) -> bool:
    data, weights = node.inputs[:2]
    if data.is_float or weights.is_float or node.output.dtype == np.int32:
        return data.is_float and weights.is_float
    depth = (
        data.size * node.kind.channels(node) // node.output.size
        if isinstance(node.kind, FullyConnected)
        else node.kind.depth(node)
    )
    return (
        data.dtype.itemsize == weights.dtype.itemsize == len(weights.scales) == 1 and depth <= MOST_INTEGER_TERMS // 2
    )


@lowers(FullyConnected, BatchMatmul, when=_has_late_weights)
def _by_late_matrix(lowering: Lowering, node: Node[Any]) -> View:
    left, right = _left(lowering, node), lowering.view(node.inputs[1])
    rank = len(right.shape)
    right = right.transpose(*range(rank - 2), rank - 1, rank - 2) if _has_units_first(node) else right
    depth, units = right.shape[-2:]
    batches = () if math.prod(right.shape[:-2]) == 1 else node.output.shape[:-2]
    count = math.prod(batches)
    if batches:
        left, right = left.broadcast((*batches, *left.shape[-2:])), right.broadcast((*batches, depth, units))
    left = lowering.reshape(left, count, 1, left.size // count // depth, depth)
    right = lowering.reshape(right, count, depth, units)

    def contract(left: View, sums: Sums) -> View:
        output = View.empty(sums.dtype, (*left.shape[:3], units))
        inputs = as_operand(lowering, left), _packed_at_run_time(lowering, right)
        return lowering.add(Matrix(output=output, inputs=inputs, **task_fields(sums)))

    if node.input.is_float:
        return lowering.reshape(contract_as_typed(lowering, node, left, contract), *node.output.shape)

    # The kernel multiplies bytes as they are, so the zero points' shares are taken off afterwards.
    offset = lowering.vectors.dot_offset
    left_zero, right_zero = stored_zero(node.input), stored_zero(node.inputs[1])
    row_sums = lowering.reduce(left, [3], "add")
    column_sums = lowering.reduce(right, [1], "add").reshaped(count, 1, 1, units)
    bias = node.optional(2)
    biases = [] if bias is None else [lowering.reshape(lowering.view(bias), units)]
    multiplier, zero, limits = (
        node.kind.multipliers(node)[:1],
        stored_zero(node.output),
        stored_limits(node.output, node.kind.activation),
    )
    by_float64 = node.kind.rounding(node) is Rounding.FLOAT64
    finish = float64_rescaler(multiplier, zero) if by_float64 else rescaler(*split_multiplier(multiplier), zero, limits)

    def corrected(kernel: Kernel, total: Value, rows: Value, columns: Value, *bias: Value) -> Value:
        total += (
            rows * (128 - right_zero) + columns * (offset - left_zero) + depth * (left_zero * right_zero - 128 * offset)
        )
        return finish(kernel, sum(bias, total), kernel.uniform)

    sums = contract(left, exact_sums(units, 0)._replace(bias=np.zeros(units, np.int32)))
    product = lowering.map(node.output.dtype, corrected, sums, row_sums, column_sums, *biases, limits=limits)
    return lowering.reshape(product, *node.output.shape)


def _packed_at_run_time(lowering: Lowering, weights: View) -> View:
    """From [batch, depth, unit] to the kernel's [batch, step, unit, depth of a step]; bytes lose 128."""
    count, depth, units = weights.shape
    if weights.dtype.kind == "f":
        return lowering.dense(weights).reshaped(count, depth, units, 1)
    step, dtype = lowering.vectors.dot_depth, lowering.vectors.dot_weights
    if depth % step:
        weights = lowering.pad(weights, ((0, 0), (0, -depth % step), (0, 0)), View.constant(128, np.uint8))
    steps = lowering.reshape(weights, count, ceil_div(depth, step), step, units).transpose(0, 1, 3, 2)
    signed = lanewise(lambda kernel, x: x ^ 128 if step == 4 else x - 128, Load(steps))
    return lowering.add(Elementwise(output=View.empty(dtype, steps.shape), expression=signed))
