"""Convolutions, as one matrix product for each tap of the kernel. Padding is never built: taps skip it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...protocol.graph import Array, Node, Shape
from ...protocol.operations.convolution import (
    Conv2D,
    Conv3D,
    Conv3DTranspose,
    Convolution,
    DepthwiseConv2D,
    TransposeConv,
    TransposedConvolution,
)
from ...protocol.operations.window import Window
from .registry import reference
from .weighted import weighted_sum

Region = tuple[slice, ...]


def taps(window: Window, transposed: bool = False) -> Iterator[tuple[Shape, Region, Region]]:
    """Each tap that touches the image, with the regions of the input that it reads and of the output that it feeds."""
    strided, dense = (window.output, window.input) if transposed else (window.input, window.output)
    axes = zip(strided, dense, window.kernel, window.stride, window.dilation, window.before, strict=True)
    for parts in itertools.product(*(_axis_taps(*axis) for axis in axes)):
        tap, apart, together = zip(*parts, strict=True)
        source, target = (together, apart) if transposed else (apart, together)
        yield tap, (slice(None), *source), (slice(None), *target)


def _axis_taps(
    strided: int, dense: int, kernel: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        offset = tap * dilation - before
        first, last = max(0, -(offset // stride)), min(dense - 1, (strided - 1 - offset) // stride)
        if first <= last:
            yield tap, slice(first * stride + offset, last * stride + offset + 1, stride), slice(first, last + 1)


def _convolve(
    node: Node[Convolution],
    product: Callable[[Array, Array], Array],
    data: Array,
    weights: Array,
    bias: Array | None,
) -> Array:
    """`weights` has its spatial axes first; `product` takes rows of input pixels and one tap's weights."""

    def contract(data: Array, weights: Array) -> Array:
        sums = np.zeros(node.output.shape, data.dtype)
        for tap, source, target in taps(node.kind.window(node), isinstance(node.kind, TransposedConvolution)):
            pixels = data[source]
            sums[target] += product(pixels.reshape(-1, data.shape[-1]), weights[tap]).reshape(*pixels.shape[:-1], -1)
        return sums

    return weighted_sum(node, contract, data, weights, bias)


def _grouped_product(pixels: Array, weights: Array) -> Array:
    groups, depth, _ = weights.shape
    return (pixels.reshape(-1, groups, depth).swapaxes(0, 1) @ weights).swapaxes(0, 1)


@reference(Conv2D)
def _conv_2d(node: Node[Conv2D], data: Array, weights: Array, bias: Array | None = None) -> Array:
    grouped = weights.reshape(node.kind.groups(node), -1, *weights.shape[1:]).transpose(2, 3, 0, 4, 1)
    return _convolve(node, _grouped_product, data, grouped, bias)


@reference(DepthwiseConv2D)
def _depthwise_conv_2d(node: Node[DepthwiseConv2D], data: Array, weights: Array, bias: Array | None = None) -> Array:
    multiplier = node.kind.depth_multiplier(node)
    return _convolve(node, np.multiply, data.repeat(multiplier, axis=3) if multiplier > 1 else data, weights[0], bias)


@reference(TransposeConv)
def _transpose_conv(node: Node[Any], data: Array, weights: Array, bias: Array | None = None) -> Array:
    return _convolve(node, np.matmul, data, weights.transpose(1, 2, 3, 0), bias)


@reference(Conv3D)
def _conv_3d(node: Node[Any], data: Array, weights: Array, bias: Array | None = None) -> Array:
    return _convolve(node, np.matmul, data, weights, bias)


@reference(Conv3DTranspose)
def _conv_3d_transpose(node: Node[Any], data: Array, weights: Array, bias: Array | None = None) -> Array:
    return _convolve(node, np.matmul, data, weights.swapaxes(3, 4), bias)
