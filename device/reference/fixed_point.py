"""Fixed-point functions with the bits of gemmlowp's, on int64 arrays.

A number of `width` bits (16 or 32) with I integer bits stands for raw / 2**(width - 1 - I), written QI here. A QI
times a QJ is a Q(I+J). Results are Q0 unless stated, and 1.0 saturates to the largest raw value.
"""

import math
from typing import Any

import numpy as np

from ...protocol.graph import Array
from ...protocol.graph.quantized import rounding_shift


def saturate(values: Any, width: int) -> Array:
    return np.clip(values, -(1 << width - 1), (1 << width - 1) - 1)


def multiply(a: Any, b: Any, width: int = 32) -> Array:
    """The high half of the doubled product, with ties going up."""
    return saturate((np.asarray(a, np.int64) * b + (1 << width - 2)) >> width - 1, width)


def bit_length(values: Any) -> Array:
    """Of integers in 0..2**53."""
    return np.frexp(np.asarray(values, np.float64))[1].astype(np.int64)


def rescale_wide(values: Any, mantissa: Any, exponent: Any) -> Array:
    """Multiply int64 values by a split multiplier cut to 16 bits, rounding once."""
    return (values * narrow_mantissa(mantissa) + (np.int64(1) << 14 - exponent)) >> 15 - exponent


def narrow_mantissa(mantissa: Any) -> Array:
    return np.minimum((np.asarray(mantissa, np.int64) + (1 << 15)) >> 16, 0x7FFF)


def _constant(value: float, width: int = 32, integer_bits: int = 0) -> int:
    return round(value * 2 ** (width - 1 - integer_bits))


def exp_of_negative(values: Any, integer_bits: int, width: int = 32) -> Array:
    """A Taylor series around -1/8 takes the last quarter; each higher bit of the argument is one more factor."""
    values = np.asarray(values, np.int64)
    fraction_bits = width - 1 - integer_bits
    quarter = 1 << fraction_bits - 2
    last_quarter = (values & quarter - 1) - quarter
    x = saturate(last_quarter << integer_bits, width) + _constant(1 / 8, width)
    square = multiply(x, x, width)
    higher = rounding_shift(multiply(square, square, width), 2) + multiply(square, x, width)
    series = x + rounding_shift(multiply(higher, _constant(1 / 3, width), width) + square, 1)
    centre = _constant(math.exp(-1 / 8), width)
    result = saturate(centre + multiply(centre, series, width), width)
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), width)
        result = np.where((last_quarter - values) >> fraction_bits + power & 1, multiply(result, factor, width), result)
    result = np.where(values < -32 << fraction_bits, 0, result)
    return np.where(values == 0, (1 << width - 1) - 1, result)


def _two_over_one_plus(values: Array, width: int) -> Array:
    """As Q2, for values in 0..1, by three steps of Newton's method."""
    half = (values + (1 << width - 1)) >> 1
    x = _constant(48 / 17, width, 2) + multiply(half, _constant(-32 / 17, width, 2), width)
    for _ in range(3):
        x = x + saturate(multiply(x, _constant(1, width, 2) - multiply(half, x, width), width) << 2, width)
    return x


def one_over_one_plus(values: Any, width: int = 32) -> Array:
    return saturate(_two_over_one_plus(np.asarray(values, np.int64), width) << 1, width)


def logistic(values: Any, integer_bits: int, width: int = 16) -> Array:
    values = np.asarray(values, np.int64)
    upper = one_over_one_plus(exp_of_negative(-np.abs(values), integer_bits, width), width)
    return np.select([values > 0, values < 0], [upper, (1 << width - 1) - 1 - upper], _constant(0.5, width))


def tanh(values: Any, integer_bits: int, width: int = 16) -> Array:
    values = np.asarray(values, np.int64)
    ratio = _two_over_one_plus(exp_of_negative(-np.abs(values), integer_bits + 1, width), width)
    return np.sign(values) * saturate((ratio - _constant(1, width, 2)) << 2, width)


def reciprocal(values: Any) -> tuple[Array, Array]:
    """For positive integers: r and n such that 1 / value = r / 2**(31 + n)."""
    values = np.asarray(values, np.int64)
    length = bit_length(values)
    normalised = values << np.maximum(32 - length, 0) >> np.maximum(length - 32, 0)
    return one_over_one_plus(normalised - (1 << 31)), length - 1


def inverse_sqrt(values: Any) -> tuple[Array, Array]:
    """1 / sqrt(value) as a split multiplier, whose exponent is never positive. Integers up to 1 give 1."""
    values = np.asarray(values, np.int64)
    pairs = (bit_length(values) - 28) >> 1
    normalised = values << np.maximum(-2 * pairs, 0) >> np.maximum(2 * pairs, 0)
    half = rounding_shift(normalised >> 1, 1)
    x = np.full_like(values, _constant(1, 32, 3))
    for _ in range(5):
        cube = saturate(multiply(multiply(x, x), x) << 6, 32)
        x = saturate((multiply(_constant(1.5, 32, 3), x) - multiply(half, cube)) << 3, 32)
    shift = 11 + pairs
    mantissa = multiply(x, _constant(math.sqrt(0.5))) << np.maximum(-shift, 0)
    return np.where(values <= 1, 2**31 - 1, mantissa), np.where(values <= 1, 0, -np.maximum(shift, 0))


def log(values: Any, integer_bits: int, result_bits: int) -> Array:
    """The logarithm of 32-bit values from 1 up, as Q(result_bits).

    The argument is split into a power of sqrt(2) and a rest near 2**-0.25, which a rational function takes.
    """
    values = np.asarray(values, np.int64)
    root = 2**0.25
    sqrt_half = _constant(math.sqrt(0.5))
    fraction_bits = 30 - result_bits
    quarter = 1 << fraction_bits - 2

    headroom, scaled_headroom = 31 - bit_length(values), 31 - bit_length(multiply(values, sqrt_half))
    rest = np.minimum(
        saturate(multiply(values << headroom, sqrt_half) << 1, 32), saturate(values << scaled_headroom, 32)
    )
    power = np.maximum(
        (integer_bits - headroom - 1 << fraction_bits) + quarter,
        (integer_bits - scaled_headroom << fraction_bits) - quarter,
    )

    middle = (rest + _constant(1 / root) + 1) >> 1
    offset = 2 * (rest - _constant(1 / root))
    square = multiply(offset, offset)
    numerator = multiply(offset, rest) + multiply(multiply(offset, square), _constant(11 / 240 * root))
    inner = _constant(2 / root - root) + offset + multiply(_constant(root / 20), square)
    inverse = one_over_one_plus(multiply(middle, inner) + multiply(_constant(root / 4), offset))
    total = multiply(power, _constant(math.log(2))) + multiply(rounding_shift(numerator, result_bits + 1), inverse)
    return saturate(total << 1, 32)
