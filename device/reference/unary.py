"""Functions of one element, activations, and conversions between types."""

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import rescale, round_half_away, rounding_shift
from ...protocol.operations import unary as kinds
from ...protocol.operations.scaling import Multiplier
from ...protocol.operations.typed import is_scaled
from . import fixed_point
from .binary import truncating_divide
from .registry import reference
from .stored import centred, dequantize, quantize, store, widened
from .tables import libm, logistic_int16, tabulated, tanh_int16

_UFUNCS: dict[type, np.ufunc] = {
    kinds.Neg: np.negative,
    kinds.Floor: np.floor,
    kinds.Ceil: np.ceil,
    kinds.Round: np.rint,
    kinds.Sin: np.sin,
    kinds.Cos: np.cos,
    kinds.Square: np.square,
    kinds.LogicalNot: np.logical_not,
}


def _ratio(node: Node[Any], factor: float = 1) -> Multiplier:
    return Multiplier.of(node.input.scale * factor / node.output.scale)


@reference(*_UFUNCS)
def plain(node: Node[kinds.Unary], x: Array) -> Array:
    return _UFUNCS[type(node.kind)](widened(x))


@reference(kinds.Sign)
def sign(node: Node[kinds.Sign], x: Array) -> Array:
    return np.subtract(x > 0, x < 0, dtype=x.dtype)


@reference(kinds.Abs)
def absolute(node: Node[kinds.Abs], x: Array) -> Array:
    return store(node.output, _ratio(node)(np.abs(centred(node.input, x)))) if is_scaled(node.input) else np.abs(x)


@reference(kinds.Exp)
def exp(node: Node[kinds.Exp], x: Array) -> Array:
    return np.exp(widened(x)) if node.input.is_float else tabulated(node, libm("expf"), x)


@reference(kinds.Log)
def log(node: Node[kinds.Log], x: Array) -> Array:
    if node.input.is_float:
        return np.log(widened(x))
    lowest = dequantize(node.output, np.array(np.iinfo(x.dtype).min))
    return tabulated(node, lambda real: np.where(real > 0, libm("logf")(real), lowest), x)


@reference(kinds.Sqrt)
def sqrt(node: Node[kinds.Sqrt], x: Array) -> Array:
    """A quantised root is truncated, and that of a negative value is zero."""
    if node.input.is_float:
        return np.sqrt(widened(x))
    roots = np.sqrt(np.maximum(dequantize(node.input, x), 0))
    return store(node.output, np.trunc(roots / np.float32(node.output.scale)))


@reference(kinds.Rsqrt)
def rsqrt(node: Node[kinds.Rsqrt], x: Array) -> Array:
    """A quantised value that is not positive gives the greatest output."""
    if node.input.is_float:
        return 1 / np.sqrt(widened(x))
    greatest = np.iinfo(x.dtype).max
    if x.dtype == np.int16:
        ceiling = np.float32(greatest) * np.float32(node.output.scale)
        return tabulated(node, lambda real: np.where(real > 0, 1 / np.sqrt(real), ceiling), x)
    steps = centred(node.input, x)
    mantissa, exponent = fixed_point.inverse_sqrt(steps)
    scale = Multiplier.of(1 / (math.sqrt(node.input.scale) * node.output.scale))
    result = rescale(rescale(1, mantissa, exponent + 20), scale.mantissa, scale.exponent - 20)
    return np.where(steps > 0, store(node.output, result), greatest)


@reference(kinds.Relu, kinds.Relu6, kinds.ReluN1To1, kinds.Relu0To1)
def clamp(node: Node[kinds.Clamp], x: Array) -> Array:
    if node.input.is_float:
        return np.clip(x, *node.kind.limits)
    low, high = quantize(node.output, np.array(node.kind.limits)).astype(np.int64)
    return np.clip(_ratio(node)(centred(node.input, x)) + node.output.zero_point, low, high)


@reference(kinds.LeakyRelu)
def leaky_relu(node: Node[kinds.LeakyRelu], x: Array) -> Array:
    if node.input.is_float:
        return np.where(x > 0, x, widened(x) * node.kind.alpha)
    steps = centred(node.input, x)
    return store(node.output, np.where(steps >= 0, _ratio(node)(steps), _ratio(node, node.kind.alpha)(steps)))


@reference(kinds.Elu)
def elu(node: Node[kinds.Elu], x: Array) -> Array:
    expm1 = np.expm1 if node.input.is_float else libm("expm1f")

    def function(real: Array) -> Array:
        return np.where(real < 0, node.kind.alpha * expm1(real), real)

    return function(widened(x)) if node.input.is_float else tabulated(node, function, x)


@functools.cache
def _erfc_factor() -> Chebyshev:
    """erfc(x) * exp(x**2), which is smooth, as a polynomial in 2 / (2 + x), for x in 0..12."""
    factor = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2))
    return Chebyshev.interpolate(factor, 16, domain=[1 / 7, 1])


def _erfc(x: Array) -> Array:
    """numpy has none, and `math.erfc` on each element would hold the GIL throughout."""
    x = x.astype(np.float64)
    upper = _erfc_factor()(2 / (2 + np.minimum(np.abs(x), 12))) * np.exp(-x * x)
    return np.where(x < 0, 2 - upper, upper)


@reference(kinds.Gelu)
def gelu(node: Node[kinds.Gelu], x: Array) -> Array:
    tanh, erfc = (np.tanh, _erfc) if node.input.is_float else (libm("tanhf"), libm("erfcf"))

    def function(real: Array) -> Array:
        if node.kind.approximate:
            inner = math.sqrt(2 / math.pi) * (real + 0.044715 * real * real * real)
            return 0.5 * real * (1 + tanh(inner))
        return 0.5 * real * erfc(real * -math.sqrt(0.5))

    return function(widened(x)) if node.input.is_float else tabulated(node, function, x)


@reference(kinds.Logistic)
def logistic(node: Node[kinds.Logistic], x: Array) -> Array:
    if node.input.is_float:
        return 1 / (1 + np.exp(-widened(x)))
    if x.dtype == np.int16:
        return logistic_int16(centred(node.input, x), node.input.scale)
    return tabulated(node, lambda real: 1 / (1 + libm("expf")(-real)), x)


@reference(kinds.Tanh)
def tanh(node: Node[kinds.Tanh], x: Array) -> Array:
    if node.input.is_float:
        return np.tanh(widened(x))
    if x.dtype == np.int16:
        return tanh_int16(centred(node.input, x), node.input.scale)
    return tabulated(node, libm("tanhf"), x)


@reference(kinds.HardSwish)
def hard_swish(node: Node[kinds.HardSwish], x: Array) -> Array:
    """Quantised, it is the product of two 16-bit values: x on the output's scale, and a gate in 0..1."""
    if node.input.is_float:
        x = widened(x)
        return x * np.clip(x + 3, 0, 6) / 6
    fine = centred(node.input, x) << 7
    mantissa, exponent = Multiplier.of(np.float32(node.input.scale / 128) / np.float32(3 / 32768))
    gate = fixed_point.saturate(fine << max(exponent - 1, 0), 16)
    gate = fixed_point.multiply(gate, fixed_point.narrow_mantissa(mantissa), 16)
    gate = fixed_point.saturate(gate << 1, 16) if exponent > 0 else rounding_shift(gate, -exponent)
    # Unlike LiteRT's other multipliers, these two are formed in float32.
    mantissa, exponent = Multiplier.of(np.float32(node.input.scale / 128) / np.float32(node.output.scale))
    scaled = fixed_point.multiply(fine, fixed_point.narrow_mantissa(mantissa), 16)
    product = truncating_divide((gate + 32768 >> 1) * scaled, 32768)
    return store(node.output, rounding_shift(product << max(exponent, 0), max(-exponent, 0)))


@reference(kinds.Quantize)
def to_quantized(node: Node[kinds.Quantize], x: Array) -> Array:
    if node.input.is_float:
        return quantize(node.output, x)
    return store(node.output, node.kind.multiplier(node)(centred(node.input, x)))


@reference(kinds.Dequantize)
def to_float(node: Node[kinds.Dequantize], x: Array) -> Array:
    return x if node.input.is_float else dequantize(node.input, x)


@reference(kinds.Cast)
def cast(node: Node[kinds.Cast], x: Array) -> Array:
    target = node.output.dtype
    if x.dtype.kind == "c" and target.kind != "c":
        x = np.real(x)
    if target.kind not in "iu":
        return x.astype(target)
    limits = np.iinfo(target)
    if x.dtype.kind != "f":
        return (np.clip(x.astype(np.int64), limits.min, limits.max) if node.kind.saturate else x).astype(target)
    # numpy leaves floats outside the target's range to the processor.
    real = np.nan_to_num(x.astype(np.float64))
    return np.where(real >= limits.max, limits.max, np.maximum(real, limits.min).astype(target))


@reference(kinds.FakeQuant)
def fake_quantize(node: Node[kinds.FakeQuant], x: Array) -> Array:
    """The range is moved a little, so that zero lies on the grid."""
    first, last = np.float32(node.kind.narrow_range), np.float32(2**node.kind.bits - 1)
    minimum, maximum = np.float32(node.kind.minimum), np.float32(node.kind.maximum)
    scale = (maximum - minimum) / (last - first)
    zero = round_half_away(np.clip(first - minimum / scale, first, last))
    low, high = (first - zero) * scale, (last - zero) * scale
    return round_half_away((np.clip(widened(x), low, high) - low) * (1 / scale)) * scale + low
