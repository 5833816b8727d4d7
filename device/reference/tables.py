"""The lookup tables through which LiteRT computes smooth functions of quantised values."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import round_half_away
from .fixed_point import saturate
from .stored import dequantize, store

Function = Callable[[Array], Array]


@functools.cache
def libm(name: str) -> Function:
    """A float32 function of the C library, with which LiteRT fills its tables. numpy's differ in the last bit."""
    return np.vectorize(ctypes.PYFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, ctypes.CDLL(None))), [np.float32])


def tabulated(node: Node[Any], function: Function, values: Array) -> Array:
    """Apply a float32 function to quantised values: an entry for each 8-bit value, interpolation for 16-bit ones."""
    source, output = node.input, node.output
    if source.dtype == np.int16:
        table = interpolation_table(function, np.float32(source.scale), source.zero_point, np.float32(output.scale))
        return store(output, interpolate(table, values))
    every_value = np.arange(256, dtype=np.uint8).view(source.dtype)
    steps = round_half_away(function(dequantize(source, every_value)) * (1 / np.float32(output.scale)))
    return store(output, np.nan_to_num(steps)).astype(output.dtype)[values.view(np.uint8)]


def interpolation_table(function: Function, scale: Any, zero_point: int, output_scale: Any) -> Array:
    """513 samples over the range of int16, each moved by half the error at the middle of its segment.

    The arithmetic has the precision of `scale`.
    """
    real = np.asarray(scale).dtype.type
    low, high = scale * real(-32768 - zero_point), scale * real(32767 - zero_point)
    step = (high - low) / 512
    per_unit = 65536 / (output_scale * real(32767) - output_scale * real(-32768))

    def sampled(points: Array) -> Array:
        return np.clip(np.nan_to_num(function(points) * per_unit), -(2**40), 2**40)

    points = low + np.arange(513, dtype=real) * step
    exact = sampled(points)
    samples = round_half_away(exact[:-1])
    error = round_half_away((exact[1:] + samples) / 2) - round_half_away(sampled(points[:-1] + step / 2))
    table = np.append(samples - round_half_away(error / 2), round_half_away(sampled(np.array([high]))))
    return saturate(table, 16).astype(np.int64)


def interpolate(table: Array, values: Array) -> Array:
    values = values.astype(np.int64)
    segment = 256 + (values >> 7)
    slopes = np.diff(table).astype(np.int16)
    return (table[segment] + ((slopes[segment] * (values & 127) + 64) >> 7)).astype(np.int16).astype(np.int64)


def _sigmoid_table() -> Array:
    """65536 * sigmoid(i / 24), raised by half the sag of a chord below the curve."""
    sigmoid = 1 / (1 + np.exp(-np.arange(256) / 24))
    curvature = sigmoid * (1 - sigmoid) * (1 - 2 * sigmoid)
    table = np.round(65536 * (sigmoid - curvature / (16 * 24**2))).astype(np.int64)
    table[-1] = 65535
    return table


_SIGMOID = _sigmoid_table()


def _table_position(values: Array, scale: float, exact_shifts: tuple[int, ...]) -> Array:
    """The argument in units of 1 / (3 * 4096). Only some power-of-two scales are taken without a multiplier."""
    values = values.astype(np.int64)
    power = math.log2(scale) + 12
    if abs(power - round(power)) < 1e-3 and round(power) in exact_shifts:
        return values * (3 << round(power))
    multiplier, shift = scale * 3 * 4096, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return (values * int(min(multiplier, 2**31)) + (1 << shift >> 1)) >> shift


def _sigmoid(position: Array, fraction_bits: int, beyond: int) -> Array:
    """Of the position's magnitude, with 16 + fraction_bits fractional bits."""
    segment, fraction = np.divmod(np.abs(position), 1 << fraction_bits)
    inside = np.minimum(segment, 254)
    result = (_SIGMOID[inside] << fraction_bits) + fraction * np.diff(_SIGMOID)[inside]
    return np.where(segment > inside, beyond << fraction_bits, result)


def logistic_int16(values: Array, scale: float) -> Array:
    position = _table_position(values, scale, (0,))
    upper = _sigmoid(position, 9, 0xFFFE)
    return (np.where(position >= 0, upper, (1 << 25) - upper - 1) + (1 << 9)) >> 10


def tanh_int16(values: Array, scale: float) -> Array:
    """tanh(x) = 2 * sigmoid(2 * x) - 1."""
    position = _table_position(values, scale, (0, 1))
    upper = _sigmoid(position, 8, 0xFFFF) - (1 << 23)
    return (np.where(position >= 0, upper, -upper - 1) + (1 << 7)) >> 8
