"""Quantised arithmetic on vectors, to the bit of `protocol.graph.quantized`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...protocol.graph import quantized
from .expressions import UNLIMITED, Limits
from .ir import F32, F64, I32, I64, Value
from .kernel import Kernel
from .vector import PerLane

Finish = Callable[[Kernel, Value, PerLane], Value]
"""Turns a vector of sums into outputs that are yet to be clamped."""

_BEYOND_ANY_OUTPUT = 2**24
_GRID = 2.0**-22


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


def rescaler(
    mantissa: Any, exponent: Any, zero: int = 0, limits: Limits = UNLIMITED, reach: Limits = (-(2**31), 2**31 - 1)
) -> Finish:
    """`quantized.rescale`, plus `zero`, for values within `reach` whose results are then clamped to `limits`.

    Every argument but `zero` and `limits` may have a value for each channel. There are three exact forms.
    """
    mantissa, exponent, least, greatest = map(np.ravel, np.broadcast_arrays(mantissa, exponent, *reach))
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    once = right == 0
    unwrapped = np.maximum(-least, greatest) * 2.0 ** (left + once) <= 2**31
    # The two roundings merge into one if negative ties cannot show: the clamp hides them, or there are none.
    symmetric = not (limits[0] >= zero or once.all())

    first, last = (np.clip(quantized.rescale(end, mantissa, exponent) + zero, *limits) for end in (least, greatest))
    dead = unwrapped & (first == last)  # converters give such channels multipliers too small for the float form
    modest = np.maximum(-least, greatest) * 2.0**exponent <= 2**30
    suits_floats = unwrapped & modest & (mantissa >= 0) & (exponent <= 2) & (exponent >= -14)
    in_bytes = limits[0] >= 0 and limits[1] <= 255 and (suits_floats | dead).all()
    multiplier = np.where(dead, 0, mantissa * 2.0 ** (exponent - 31))
    coarse, fine = (_compact(part.astype(np.float32)) for part in (multiplier - multiplier % _GRID, multiplier % _GRID))
    nudge = np.where(once, 0, 0.5 ** (right + 1))  # what the first rounding adds
    above, below = (_compact(np.where(dead, first - zero, 0.5 + each).astype(np.float32)) for each in (nudge, -nudge))

    def in_floats(kernel: Kernel, values: Value, per_lane: PerLane) -> Value:
        """floor(value * multiplier + offset), in four instructions.

        The multiplier is split into a multiple of _GRID and the rest. The rest's product joins the offset, rounded
        down to a grid no coarser than the main product's, which cannot change the floor of their sum. Values too
        large for a float are far past the clamp.
        """
        offset = per_lane(above, np.float32)
        if symmetric:
            offset = (values < 0).select(per_lane(below, np.float32), offset)
        real, vectors = values.convert(F32), kernel.vectors
        rest = vectors.multiply_add_down(real, per_lane(fine, np.float32), offset)
        return vectors.floor_to_integer(vectors.multiply_add_down(real, per_lane(coarse, np.float32), rest)) + zero

    def merged(kernel: Kernel, values: Value, per_lane: PerLane) -> Value:
        # Where there is no second rounding, doubling the value makes up for the 32nd bit of the shift.
        addend = np.where(once, 1 << 31, (1 << 30) + (np.int64(1) << 30 + right))
        shift = np.maximum(right - 1, 0)
        folded = zero if (abs(zero) << shift < 2**29).all() else 0
        addend = _compact(addend + (np.int64(folded) << 32 + shift))
        raised = values << _constant(per_lane, left + once)
        high = kernel.vectors.multiply_high(raised, _compact(mantissa), addend, 32, per_lane)
        return (high >> _constant(per_lane, shift)) + (zero - folded)

    def general(kernel: Kernel, values: Value, per_lane: PerLane) -> Value:
        raised = values << _constant(per_lane, left)
        addend = _compact((1 << 30) + (np.int64(1) << right >> 1 << 31))
        high = kernel.vectors.multiply_high(raised, _compact(mantissa), addend, 31, per_lane)
        negative = (raised if np.all(mantissa >= 0) else -raised) >> 31
        if not once.all():
            high += negative & _constant(per_lane, once - 1) if once.any() else negative
        return (high >> _constant(per_lane, right)) + zero

    def finish(kernel: Kernel, values: Value, per_lane: PerLane) -> Value:
        if kernel.vectors.rounds_down and in_bytes:
            return in_floats(kernel, values, per_lane)
        return (general if symmetric or not unwrapped.all() else merged)(kernel, values, per_lane)

    return finish


def rescale(
    kernel: Kernel, values: Value, multiplier: tuple[int, int], zero: int = 0, limits: Limits = UNLIMITED
) -> Value:
    """By one multiplier for all lanes."""
    return _uniform_rescaler(*multiplier, zero, limits)(kernel, values, kernel.uniform)


_uniform_rescaler = functools.lru_cache(maxsize=16)(rescaler)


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
