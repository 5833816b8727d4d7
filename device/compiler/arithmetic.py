"""Quantised arithmetic on vectors, to the bit of `protocol.graph.quantized`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .ir import F64, I32, I64, Value
from .kernel import Kernel
from .vector import PerLane

Finish = Callable[[Kernel, Value, PerLane], Value]
"""Turns a vector of sums into outputs that are yet to be clamped."""

_BEYOND_ANY_OUTPUT = 2**24


def _compact(values: Any) -> Any:
    """One value in place of many equal ones, so that it needs no table."""
    values = np.ravel(values)
    return values[0] if (values == values[0]).all() else values


def _constant(per_lane: PerLane, values: Any) -> Value | int:
    values = _compact(values)
    return per_lane(values, np.int32) if np.ndim(values) else int(values)


def rounding_shift(values: Value, bits: Value | int) -> Value:
    """values / 2**bits, with ties going away from zero."""
    if isinstance(bits, int):
        return (values + (values >> values.type.bits - 1) + (1 << bits - 1)) >> bits if bits else values
    return (values + (values >> values.type.bits - 1 & -bits.minimum(1)) + (bits.like(1) << bits >> 1)) >> bits


def doubling_high_product(a: Value, b: Value | int) -> Value:
    """The product of two Q31 numbers, with ties going up."""
    return ((a.convert(I64) * a.like(b).convert(I64) + (1 << 30)) >> 31).convert(I32)


def rescaler(mantissa: Any, exponent: Any, zero: int = 0, low: float = -np.inf, bound: Any = 2**31) -> Finish:
    """`rescale`, plus `zero`, for results that are then clamped from `low` up and values under `bound` in size."""
    mantissa, exponent = _compact(mantissa), np.asarray(exponent)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    once = right == 0

    def merged(kernel: Kernel, values: Value, per_lane: PerLane) -> Value:
        # Where there is no second rounding, doubling the value makes up for the 32nd bit of the shift.
        addend = np.where(once, 1 << 31, (1 << 30) + (np.int64(1) << 30 + right))
        shift = np.maximum(right - 1, 0)
        folded = zero if (abs(zero) << shift < 2**29).all() else 0
        addend = _compact(addend + (np.int64(folded) << 32 + shift))
        raised = values << _constant(per_lane, left + once)
        high = kernel.vectors.multiply_high(raised, mantissa, addend, 32, per_lane)
        return (high >> _constant(per_lane, shift)) + (zero - folded)

    def general(kernel: Kernel, values: Value, per_lane: PerLane) -> Value:
        raised = values << _constant(per_lane, left)
        half = np.int64(1) << right >> 1
        high = kernel.vectors.multiply_high(raised, mantissa, _compact((1 << 30) + (half << 31)), 31, per_lane)
        negative = (raised if np.all(mantissa >= 0) else -raised) >> 31
        if not once.all():
            high += negative & _constant(per_lane, once - 1) if once.any() else negative
        return (high >> _constant(per_lane, right)) + zero

    # The two roundings merge into one if negative ties cannot show: the clamp hides them, or there are none.
    fits = (~once | (np.asarray(bound, np.float64) * 2.0 ** (left + 1) < 2**31)).all()
    return merged if fits and (low >= zero or once.all()) else general


def rescale(kernel: Kernel, values: Value, multiplier: tuple[int, int], zero: int = 0, low: float = -np.inf) -> Value:
    return rescaler(*multiplier, zero, low)(kernel, values, kernel.uniform)


def round_half_away(values: Value) -> Value:
    """To int32. Values beyond any stored type are clamped on the way, and NaN gives the least."""
    bounded = values.like(-_BEYOND_ANY_OUTPUT).maximum(values).minimum(_BEYOND_ANY_OUTPUT)
    dtype = np.float64 if values.type.bits == 64 else np.float32
    almost_half = bounded.like(np.nextafter(dtype(0.5), dtype(0)))
    return (bounded + almost_half.intrinsic("copysign", bounded)).convert(I32)


def float64_rescaler(multipliers: Any, zero: int) -> Finish:
    multipliers = _compact(multipliers)
    return lambda kernel, values, per_lane: (
        round_half_away(values.convert(F64) * per_lane(multipliers, np.float64)) + zero
    )
