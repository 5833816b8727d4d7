"""Arithmetic, comparison and selection on corresponding elements."""

import functools
from typing import Any

import numpy as np

from ...protocol.graph import Activation, Array, Node
from ...protocol.graph.quantized import rescale, rounding_shift
from ...protocol.operations import binary as kinds
from ...protocol.operations.scaling import Multiplier
from ...protocol.operations.typed import is_scaled
from ...protocol.status import require
from . import fixed_point
from .registry import reference
from .stored import centred, dequantize, quantize, store, widened

UFUNCS: dict[type, np.ufunc] = {
    kinds.Add: np.add,
    kinds.Sub: np.subtract,
    kinds.Mul: np.multiply,
    kinds.Maximum: np.maximum,
    kinds.Minimum: np.minimum,
    kinds.FloorDiv: np.floor_divide,
    kinds.FloorMod: np.mod,
    kinds.Atan2: np.arctan2,
    kinds.LogicalAnd: np.logical_and,
    kinds.LogicalOr: np.logical_or,
    kinds.BitwiseXor: np.bitwise_xor,
    kinds.Equal: np.equal,
    kinds.NotEqual: np.not_equal,
    kinds.Greater: np.greater,
    kinds.GreaterEqual: np.greater_equal,
    kinds.Less: np.less,
    kinds.LessEqual: np.less_equal,
}


def _centred(node: Node[Any], a: Array, b: Array) -> tuple[Array, Array]:
    return centred(node.inputs[0], a), centred(node.inputs[1], b)


def _on_common_scale(node: Node[Any], scale: kinds.CommonScale, a: Array, b: Array) -> tuple[Array, Array]:
    a, b = _centred(node, a, b)
    return scale.first(a << scale.left_shift), scale.second(b << scale.left_shift)


def _activated(node: Node[kinds.Arithmetic], values: Array) -> Array:
    """For operands that are not quantised."""
    if node.kind.activation is Activation.NONE:
        return values
    low, high = node.kind.activation.limits
    if node.output.is_float:
        return np.clip(values, low, high)
    limits = np.iinfo(values.dtype)
    return np.clip(values, int(max(low, limits.min)), int(min(high, limits.max)))


@reference(kinds.Add, kinds.Sub)
def add_or_subtract(node: Node[kinds.Additive], a: Array, b: Array) -> Array:
    combine = UFUNCS[type(node.kind)]
    if not is_scaled(node.output):
        return _activated(node, combine(widened(a), widened(b)))
    if shifts := node.kind.right_shifts(node):
        a, b = _centred(node, a, b)
        steps = combine(rounding_shift(a, shifts[0]), rounding_shift(b, shifts[1]))
    else:
        scale = node.kind.common_scale(node)
        steps = scale.output(combine(*_on_common_scale(node, scale, a, b)))
    return store(node.output, steps, node.kind.activation)


@reference(kinds.Mul)
def multiply(node: Node[kinds.Mul], a: Array, b: Array) -> Array:
    if not is_scaled(node.output):
        return _activated(node, widened(a) * widened(b))
    return store(node.output, node.kind.multiplier(node)(np.multiply(*_centred(node, a, b))), node.kind.activation)


def _require_divisor(node: Node[Any], divisor: Array) -> None:
    require(node.output.size == 0 or divisor.all(), "integer division by zero")


def truncating_divide(a: Array, b: Any) -> Array:
    return (a - np.fmod(a, b)) // b


@reference(kinds.Div)
def divide(node: Node[kinds.Div], a: Array, b: Array) -> Array:
    if node.output.is_float:
        return _activated(node, widened(a) / widened(b))
    if not is_scaled(node.output):
        if node.kind.floors:
            return _activated(node, a // b)
        _require_divisor(node, b)
        return _activated(node, truncating_divide(a, b))
    a, b = _centred(node, a, b)
    _require_divisor(node, b)
    a = a * np.sign(b)
    inverse, inverse_bits = fixed_point.reciprocal(np.abs(b))
    headroom = 31 - fixed_point.bit_length(np.where(a < 0, ~a, a))
    mantissa, exponent = node.kind.multiplier(node)
    quotient = fixed_point.multiply(rescale(a, inverse, headroom), mantissa)
    shift = inverse_bits + headroom - exponent
    steps = rounding_shift(quotient << np.maximum(-shift, 0), np.clip(shift, 0, 62))
    return store(node.output, steps, node.kind.activation)


@reference(kinds.FloorDiv, kinds.FloorMod)
def floor_divide(node: Node[kinds.Binary], a: Array, b: Array) -> Array:
    if not node.output.is_float:
        _require_divisor(node, b)
    elif isinstance(node.kind, kinds.FloorDiv):
        return np.floor(a.astype(np.float64) / b)
    return UFUNCS[type(node.kind)](a, b)


@reference(kinds.Pow)
def power(node: Node[kinds.Pow], base: Array, exponent: Array) -> Array:
    require(node.output.is_float or (exponent >= 0).all(), "an integer cannot be raised to a negative power")
    return np.power(widened(base), widened(exponent))


@reference(kinds.Atan2, kinds.LogicalAnd, kinds.LogicalOr, kinds.BitwiseXor)
def plain(node: Node[kinds.Binary], a: Array, b: Array) -> Array:
    return UFUNCS[type(node.kind)](a, b)


@reference(kinds.RightShift)
def right_shift(node: Node[kinds.RightShift], values: Array, bits: Array) -> Array:
    return values >> np.clip(bits, 0, 8 * values.itemsize - 1)


def _choices(node: Node[kinds.Choosing], a: Array, b: Array) -> list[Array]:
    if not (node.kind.requantize and is_scaled(node.output)):
        return [a, b]
    pairs = zip(node.inputs[-2:], (a, b), strict=True)
    return [quantize(node.output, dequantize(tensor, values)) for tensor, values in pairs]


@reference(kinds.Maximum, kinds.Minimum)
def extremum(node: Node[kinds.Choosing], a: Array, b: Array) -> Array:
    return UFUNCS[type(node.kind)](*_choices(node, a, b))


@reference(kinds.SelectV2)
def select(node: Node[kinds.SelectV2], condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, *_choices(node, a, b))


@reference(kinds.Select)
def select_rows(node: Node[kinds.Select], condition: Array, a: Array, b: Array) -> Array:
    condition = condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim))
    return select(node, condition, a, b).reshape(node.output.shape)


@reference(kinds.SquaredDifference)
def squared_difference(node: Node[kinds.SquaredDifference], a: Array, b: Array) -> Array:
    if not is_scaled(node.output):
        return np.square(widened(a) - widened(b))
    scale = node.kind.common_scale(node)
    return store(node.output, scale.output(np.square(np.subtract(*_on_common_scale(node, scale, a, b)))))


@reference(kinds.Prelu)
def prelu(node: Node[kinds.Prelu], x: Array, alpha: Array) -> Array:
    if node.output.is_float:
        return np.where(x >= 0, x, x * alpha)
    x, alpha = _centred(node, x, alpha)
    positive, negative = node.kind.multipliers(node)
    return store(node.output, np.where(x >= 0, positive(x), negative(x * alpha)))


@reference(kinds.Equal, kinds.NotEqual, kinds.Greater, kinds.GreaterEqual, kinds.Less, kinds.LessEqual)
def compare(node: Node[kinds.Comparison], a: Array, b: Array) -> Array:
    first, second = node.inputs
    if not node.kind.compares_stored(node):
        if node.kind.real_values:
            a, b = dequantize(first, a), dequantize(second, b)
        else:
            a, b = (
                Multiplier.of(tensor.scale)(centred(tensor, values) << node.kind.LEFT_SHIFT)
                for tensor, values in ((first, a), (second, b))
            )
    return UFUNCS[type(node.kind)](a, b)


@reference(kinds.AddN)
def add_all(node: Node[kinds.AddN], *terms: Array) -> Array:
    return functools.reduce(np.add, map(widened, terms))
