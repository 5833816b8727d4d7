"""Resizing images."""

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import rounding_shift
from ...protocol.operations.resize import FIXED_POINT_ONE, ResizeBilinear, ResizeNearestNeighbor
from .registry import reference


def _pixels(image: Array, rows: Array, columns: Array) -> Array:
    return image[:, rows[:, None], columns]


@reference(ResizeNearestNeighbor)
def _resize_nearest_neighbor(node: Node[ResizeNearestNeighbor], image: Array) -> Array:
    return _pixels(image, node.kind.sources(node, 1), node.kind.sources(node, 2))


@reference(ResizeBilinear)
def _resize_bilinear(node: Node[ResizeBilinear], image: Array) -> Array:
    (top, bottom, down), (left, right, across) = node.kind.sources(node, 1), node.kind.sources(node, 2)
    down, across = down[:, None, None], across[:, None]
    fixed = node.kind.is_fixed_point(node)
    one = FIXED_POINT_ONE if fixed else 1
    # In float32 the order of these products and sums decides the last bit, and so which way a uint8 rounds.
    blend = (
        _pixels(image, top, left) * (one - down) * (one - across)
        + _pixels(image, bottom, left) * down * (one - across)
        + _pixels(image, top, right) * (one - down) * across
        + _pixels(image, bottom, right) * down * across
    )
    if fixed:
        return rounding_shift(blend, (one * one).bit_length() - 1)
    return blend if node.input.is_float else np.floor(blend + 0.5)
