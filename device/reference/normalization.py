"""Softmax and the normalisations."""

import functools
import math
from typing import Any

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import rescale, rounding_shift
from ...protocol.operations import normalization as kinds
from ...protocol.operations.scaling import Multiplier
from . import fixed_point
from .registry import reference
from .stored import centred, store, widened
from .tables import interpolate, interpolation_table

_DIFFERENCE_BITS = 5
SUM_BITS = 12
"""The integer bits of a sum of exponentials: each term is first shifted right by as many, with rounding."""


def _scaled_differences(node: Node[Any]) -> Array:
    """Minus beta * scale * d as Q5, for each distance d below the row's maximum that can be represented."""
    one = 1 << 31 - _DIFFERENCE_BITS
    multiplier = Multiplier.of(min(node.kind.beta * node.input.scale * one, 2**31 - 1))
    radius = math.floor((2**_DIFFERENCE_BITS - 1) * one / 2.0**multiplier.exponent)
    return multiplier(-np.arange(min(radius, 255) + 1))


def softmax_exponentials(node: Node[Any]) -> Array:
    """For 8-bit input: the Q0 exponential for each of the 256 distances below the row's maximum."""
    table = fixed_point.exp_of_negative(_scaled_differences(node), _DIFFERENCE_BITS)
    return np.pad(table, (0, 256 - len(table)))


def _distances(x: Array, axis: int) -> Array:
    return x.max(axis, keepdims=True, initial=np.iinfo(x.dtype).min).astype(np.int64) - x


def _sum(exponentials: Array, axis: int) -> Array:
    return rounding_shift(exponentials, SUM_BITS).sum(axis, keepdims=True)


def _logits(node: Node[Any], x: Array) -> Array:
    x = widened(x)
    return (x - x.max(node.kind.axis, keepdims=True, initial=-np.inf)) * node.kind.beta


@reference(kinds.Softmax)
def softmax(node: Node[kinds.Softmax], x: Array) -> Array:
    axis = node.kind.axis
    if node.input.is_float:
        exponentials = np.exp(_logits(node, x))
        return exponentials / exponentials.sum(axis, keepdims=True)
    if x.dtype == np.int16:
        return _softmax_int16(node, x)
    exponentials = softmax_exponentials(node)[_distances(x, axis)]
    inverse, inverse_bits = fixed_point.reciprocal(_sum(exponentials, axis))
    limits = np.iinfo(node.output.dtype)
    steps = rounding_shift(fixed_point.multiply(inverse, exponentials), inverse_bits + SUM_BITS - limits.bits)
    return np.minimum(steps + limits.min, limits.max)


@functools.cache
def _int16_tables() -> tuple[Array, Array]:
    """exp(x) on -10..0, and 1 / (1 + x) on 0..1."""
    return (
        interpolation_table(np.exp, 10 / 65535, 32767, 2 / 65535),
        interpolation_table(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535),
    )


def int16_exponentials(node: Node[kinds.Softmax], distances: Array) -> Array:
    """The 16-bit Q0 exponential for each distance below the row's maximum."""
    multiplier = Multiplier.of(node.input.scale * node.kind.beta / (10 / 65535))
    return interpolate(_int16_tables()[0], fixed_point.saturate(multiplier(-distances) + 32767, 16))


def int16_inverses(normalised: Array) -> Array:
    """2**16 / normalised as 16-bit Q0, for values in 2**16..2**17."""
    return interpolate(_int16_tables()[1], fixed_point.saturate(normalised - (3 << 15), 16))


def _softmax_int16(node: Node[kinds.Softmax], x: Array) -> Array:
    exponentials = int16_exponentials(node, _distances(x, node.kind.axis))
    total = exponentials.sum(node.kind.axis, keepdims=True)
    length = fixed_point.bit_length(total)
    inverse = int16_inverses(((total << 18 >> length) + 1) >> 1)
    return np.clip(rounding_shift(exponentials * inverse, length - 1), 0, 32767)


@reference(kinds.LogSoftmax)
def log_softmax(node: Node[kinds.LogSoftmax], x: Array) -> Array:
    axis = node.kind.axis
    if node.input.is_float:
        logits = _logits(node, x)
        return logits - np.log(np.exp(logits).sum(axis, keepdims=True))
    distances, differences = _distances(x, axis), _scaled_differences(node)
    total = fixed_point.saturate(_sum(softmax_exponentials(node)[distances], axis), 32)
    logs = differences.take(distances, mode="clip") - fixed_point.log(total, SUM_BITS, _DIFFERENCE_BITS)
    sixteenths = rounding_shift(logs, 31 - _DIFFERENCE_BITS - 4)
    return np.where(distances < len(differences), store(node.output, sixteenths), np.iinfo(x.dtype).min)


@reference(kinds.L2Normalization)
def l2_normalization(node: Node[kinds.L2Normalization], x: Array) -> Array:
    x = widened(x) if node.input.is_float else centred(node.input, x)
    squares = np.square(x).sum(node.kind.axis, keepdims=True)
    if node.input.is_float:
        return x / np.maximum(np.sqrt(squares), 1e-6)
    mantissa, exponent = fixed_point.inverse_sqrt(squares)
    # LiteRT applies the output's factor of 128 at different points for the two types, which rounds differently.
    steps = rescale(x << 7, mantissa, exponent) if node.input.dtype == np.uint8 else rescale(x, mantissa, exponent + 7)
    return store(node.output, steps)


@reference(kinds.LocalResponseNormalization)
def local_response_normalization(node: Node[kinds.LocalResponseNormalization], x: Array) -> Array:
    kind = node.kind
    squares = np.moveaxis(np.square(widened(x)), kind.axis, 0)
    sums = squares.copy()
    for offset in range(1, min(kind.radius + 1, len(squares))):
        sums[offset:] += squares[:-offset]
        sums[:-offset] += squares[offset:]
    return x * (kind.bias + kind.alpha * np.moveaxis(sums, 0, kind.axis)) ** -kind.beta


@reference(kinds.InstanceNormalization)
def instance_normalization(node: Node[kinds.InstanceNormalization], x: Array) -> Array:
    pixels = x.shape[1] * x.shape[2]
    deviations = x - x.sum((1, 2), np.float64, keepdims=True) / pixels
    variance = np.square(deviations).sum((1, 2), keepdims=True) / pixels
    return node.kind.gamma * deviations / np.sqrt(variance + node.kind.epsilon) + node.kind.beta
