"""Elementary functions on float32 vectors, each good to a few units in the last place."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .ir import F32, I32, Value

_ROUNDER = 1.5 * 2**23
"""Adding it leaves a float's nearest integer in the low bits."""
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_GELU_VANISHES = -13.0
"""Below this the gate stops shrinking, so the factor beside it must stop growing."""


def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> Sequence[float]:
    return Chebyshev.interpolate(np.vectorize(function), degree, [low, high]).convert(kind=Polynomial).coef.tolist()


_EXPM1_OVER_X = _fit(lambda x: math.expm1(x) / x if x else 1.0, 5, -math.log(2) / 2, math.log(2) / 2)
_SCALED_ERFC = _fit(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t, 8, 1 / 6, 1)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _split(x: Value) -> tuple[Value, Value]:
    """(n, f) with e**x = 2**n * (1 + f). Only the low bits of n mean anything, and they hold it with its bias."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER + _EXPONENT_BIAS)
    whole = shifted - (_ROUNDER + _EXPONENT_BIAS)
    rest = whole.multiply_add(-_LN2_LOW, whole.multiply_add(-_LN2_HIGH, x))
    return shifted.reinterpret(I32), rest * _polynomial(rest, _EXPM1_OVER_X)


def _power_of_two(biased: Value) -> Value:
    return (biased << _MANTISSA_BITS).reinterpret(F32)


def exp(x: Value) -> Value:
    biased, fraction = _split(x.clamp(-104, 89))
    # In two factors, so that overflow and gradual underflow come out right.
    both = biased - int(np.float32(_ROUNDER).view(np.int32)) + _EXPONENT_BIAS
    first = _power_of_two(both >> 1)
    return fraction.multiply_add(first, first) * _power_of_two(both - (both >> 1))


def _exp_plus(x: Value, addend: float) -> Value:
    """e**x + addend, for x within 87 of zero."""
    biased, fraction = _split(x)
    scale = _power_of_two(biased)
    return fraction.multiply_add(scale, scale + addend)


def logistic(x: Value) -> Value:
    return 1 / _exp_plus((-x).clamp(-87, 87), 1)


def tanh(x: Value) -> Value:
    above_one = _exp_plus((x + x).clamp(-20, 20), -1)
    return above_one / (above_one + 2)


def elu(x: Value, alpha: float) -> Value:
    return (x < 0).select(_exp_plus(x.clamp(-87, 0), -1) * alpha, x)


def gelu(x: Value, approximate: bool) -> Value:
    if approximate:
        factor = 2 * math.sqrt(2 / math.pi)
        return x.maximum(_GELU_VANISHES) * logistic(x * (x * x).multiply_add(0.044715 * factor, factor))
    distance = (abs(x) * math.sqrt(0.5)).minimum(9.3)
    t = 2 / (distance + 2)
    tail = t * _polynomial(t, _SCALED_ERFC) * _exp_plus(-distance * distance, 0) * 0.5
    return x.maximum(_GELU_VANISHES) * (x < 0).select(tail, 1 - tail)


def log(x: Value) -> Value:
    subnormal = x < float(np.finfo(np.float32).tiny)
    bits = subnormal.select(x * 2.0**_MANTISSA_BITS, x).reinterpret(I32)
    power = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> _MANTISSA_BITS
    mantissa = (bits - (power << _MANTISSA_BITS)).reinterpret(F32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / odd for odd in range(1, 11, 2)])
    result = subnormal.select(power - _MANTISSA_BITS, power).convert(F32).multiply_add(math.log(2), series)
    special = x.equals(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(result, special)
