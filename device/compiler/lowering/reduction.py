"""Rules for reductions, and the normalisations that are made of them."""

from typing import Any

import numpy as np

from ....protocol.graph import Node
from ....protocol.operations import reduction
from ....protocol.operations.normalization import InstanceNormalization, L2Normalization
from ....protocol.operations.typed import is_scaled
from ..arithmetic import rescale
from ..ir import Value
from ..kernel import Kernel
from ..lanes import lane_type
from ..views import View, stored_zero
from .context import Lowering
from .rules import is_float, lowers, stored_limits


def _has_narrow_sum(node: Node[Any]) -> bool:
    if is_scaled(node.input):
        return node.kind.count(node) << 8 * node.input.dtype.itemsize < 2**31
    return node.input.is_float or (isinstance(node.kind, reduction.Sum) and node.input.dtype.itemsize >= 4)


@lowers(reduction.Sum, reduction.Mean, when=_has_narrow_sum)
def _sum(lowering: Lowering, node: Node[reduction.Sum | reduction.Mean]) -> View:
    count = node.kind.count(node)

    def finish(kernel: Kernel, total: Value) -> Value:
        if is_scaled(node.input):
            return rescale(
                kernel, total - count * stored_zero(node.input), node.kind.multiplier(node), stored_zero(node.output)
            )
        return total / count if isinstance(node.kind, reduction.Mean) else total

    totals = lowering.reduce(lowering.view(node.input), node.kind.reduced_axes(node), "add")
    return lowering.map(
        node.output.dtype, finish, totals.reshaped(*node.output.shape), limits=stored_limits(node.output)
    )


@lowers(reduction.Extremum, reduction.ReduceAll, reduction.ReduceAny)
def _extremum(lowering: Lowering, node: Node[reduction.Reduction]) -> View:
    direction = "max" if isinstance(node.kind, reduction.ReduceMax | reduction.ReduceAny) else "min"
    extremes = lowering.reduce(lowering.view(node.input), node.kind.reduced_axes(node), direction)
    return lowering.map(node.output.dtype, lambda kernel, x: x, extremes.reshaped(*node.output.shape))


@lowers(reduction.ArgExtremum)
def _place_of_extremum(lowering: Lowering, node: Node[reduction.ArgExtremum]) -> View:
    direction = "argmax" if isinstance(node.kind, reduction.ArgMax) else "argmin"
    places = lowering.reduce(lowering.view(node.input), [node.kind.axis % node.input.rank], direction)
    wide = lane_type(node.output.dtype)
    return lowering.map(node.output.dtype, lambda kernel, x: x.convert(wide), places.reshaped(*node.output.shape))


@lowers(L2Normalization, when=is_float)
def _l2_normalization(lowering: Lowering, node: Node[L2Normalization]) -> View:
    x = lowering.view(node.input)
    squares = lowering.reduce(
        lowering.map(np.float32, lambda kernel, x: x * x, x), [node.kind.axis % node.input.rank], "add"
    )
    norms = lowering.map(np.float32, lambda kernel, total: total.intrinsic("sqrt").maximum(1e-6), squares)
    return lowering.map(np.float32, lambda kernel, x, norm: x / norm, x, norms)


@lowers(InstanceNormalization, when=is_float)
def _instance_normalization(lowering: Lowering, node: Node[InstanceNormalization]) -> View:
    kind, x, count = node.kind, lowering.view(node.input), node.input.shape[1] * node.input.shape[2]
    means = lowering.map(np.float32, lambda kernel, total: total / count, lowering.reduce(x, (1, 2), "add"))
    squares = lowering.reduce(
        lowering.map(np.float32, lambda kernel, x, mean: (x - mean) * (x - mean), x, means), (1, 2), "add"
    )
    factors = lowering.map(
        np.float32, lambda kernel, s: kind.gamma / (s / count + kind.epsilon).intrinsic("sqrt"), squares
    )
    return lowering.map(np.float32, lambda kernel, x, mean, factor: (x - mean) * factor + kind.beta, x, means, factors)
