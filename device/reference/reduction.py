"""Sums, means, products and extrema along axes."""

from typing import Any

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations import reduction as kinds
from ...protocol.operations.scaling import Multiplier
from ...protocol.operations.typed import is_scaled
from .binary import truncating_divide
from .fixed_point import rescale_wide, saturate
from .registry import reference
from .stored import centred, store, widened


def _reduce(node: Node[kinds.Reduction], ufunc: np.ufunc, x: Array, **options: Any) -> Array:
    return np.reshape(ufunc.reduce(x, node.kind.reduced_axes(node), **options), node.output.shape)


@reference(kinds.Sum, kinds.Mean)
def sum_or_mean(node: Node[kinds.Sum | kinds.Mean], x: Array) -> Array:
    total = _reduce(node, np.add, x, dtype=np.float64 if node.input.is_float else np.int64)
    count = node.kind.count(node)
    if is_scaled(node.input):
        return store(node.output, node.kind.multiplier(node)(total - count * node.input.zero_point))
    if isinstance(node.kind, kinds.Sum):
        return total
    return total / count if node.input.is_float else truncating_divide(total, max(count, 1))


@reference(kinds.ReduceProd)
def product(node: Node[kinds.ReduceProd], x: Array) -> Array:
    if is_scaled(node.input):
        return _quantized_product(node, x)
    result = _reduce(node, np.multiply, widened(x))
    return np.where(_reduce(node, np.logical_or, x == 0), 0, result) if node.kind.zero_wins else result


def _quantized_product(node: Node[kinds.ReduceProd], x: Array) -> Array:
    """Each factor brings an equal share of the rescaling, which keeps the running product small."""
    axes, count = node.kind.reduced_axes(node), node.kind.count(node)
    if x.size == 0:
        return store(node.output, np.full(node.output.shape, round(min(1 / node.output.scale, 2**16))))
    share = Multiplier.of(node.input.scale / node.output.scale ** (1 / count))
    factors = np.moveaxis(centred(node.input, x), axes, range(len(axes))).reshape(count, *node.output.shape)
    result = factors[0]
    for factor in factors[1:]:
        result = saturate(rescale_wide(result * factor, *share), 32)
    return store(node.output, rescale_wide(result, *share))


@reference(kinds.ReduceMax, kinds.ReduceMin)
def extremum(node: Node[kinds.Extremum], x: Array) -> Array:
    greatest = isinstance(node.kind, kinds.ReduceMax)
    if x.size:
        return _reduce(node, np.maximum if greatest else np.minimum, x)
    if x.dtype == np.bool_:
        return np.full(node.output.shape, not greatest)
    limits = np.finfo(x.dtype) if node.input.is_float else np.iinfo(x.dtype)
    return np.full(node.output.shape, limits.min if greatest else limits.max)


@reference(kinds.ReduceAll, kinds.ReduceAny)
def all_or_any(node: Node[kinds.Reduction], x: Array) -> Array:
    return _reduce(node, np.logical_and if isinstance(node.kind, kinds.ReduceAll) else np.logical_or, x)


@reference(kinds.ArgMax, kinds.ArgMin)
def extremum_index(node: Node[kinds.ArgExtremum], x: Array) -> Array:
    find = np.argmax if isinstance(node.kind, kinds.ArgMax) else np.argmin
    return np.reshape(find(x, node.kind.axis), node.output.shape)


@reference(kinds.Cumsum)
def cumulative_sum(node: Node[kinds.Cumsum], x: Array) -> Array:
    order = slice(None, None, -1 if node.kind.reverse else 1)
    terms = np.moveaxis(widened(x), node.kind.axis, 0)[order]
    if node.kind.exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(np.cumsum(terms, 0, terms.dtype)[order], 0, node.kind.axis)
