"""Resizing NHWC images. Stored values are not requantised."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import field, frozen

from ..graph import Array, Node, Shape
from ..graph.kind import flag, integers, kind
from ..graph.quantized import round_half_away
from ..status import require
from .checks import require_rank
from .pooling import ImageKind
from .window import MAX_EXTENT

FIXED_POINT_ONE = 1 << 10


def _factors(values: Any) -> tuple[float, ...]:
    return tuple(np.asarray(values, np.float32).ravel().tolist())


@frozen
class Resize(ImageKind):
    size: Shape = field(default=(), converter=integers)
    """The output's height and width."""
    factors: tuple[float, ...] = field(default=(), converter=_factors)
    """In place of `size`, what the input's height and width are multiplied by."""
    align_corners: bool = field(default=False, converter=flag)
    half_pixel_centers: bool = field(default=False, converter=flag)

    def output_size(self, node: Node[Any]) -> Shape:
        if not self.factors:
            return self.size
        require(
            len(self.factors) == 2 and all(0 < factor < MAX_EXTENT for factor in self.factors),
            f"the factors must be 2 positive numbers, got {list(self.factors)}",
        )
        scaled = np.array(node.input.shape[1:3], np.float32) * np.array(self.factors, np.float32)
        return integers(scaled)

    def step(self, node: Node[Any], axis: int) -> np.float32:
        """The distance in input pixels between neighbouring output pixels, along axis 1 or 2."""
        source, target = node.input.shape[axis], node.output.shape[axis]
        corners = self.align_corners and target > 1
        return np.float32(source - corners) / np.float32(target - corners)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_rank(node.input, 4, "input")
        batch, height, width, channels = node.input.shape
        require(height > 0 and width > 0, f"the input must have pixels, got {node.input.describe()}")
        size = self.output_size(node)
        require(len(size) == 2 and min(size) > 0, f"the size must be 2 positive numbers, got {list(size)}")
        return [(batch, *size, channels)]


@kind("RESIZE_BILINEAR")
class ResizeBilinear(Resize):
    fixed_point: bool = field(default=True, converter=flag)
    """Whether int8 and int16 positions are rounded to 1/1024 of a pixel, as in LiteRT. NNAPI keeps them in float."""

    def is_fixed_point(self, node: Node[Any]) -> bool:
        return self.fixed_point and node.input.dtype.kind == "i"

    def sources(self, node: Node[Any], axis: int) -> tuple[Array, Array, Array]:
        """For each output position along axis 1 or 2: the two input positions, and the weight of the second.

        The weights are float32, or in fixed point integers out of FIXED_POINT_ONE.
        """
        source, target = node.input.shape[axis], node.output.shape[axis]
        if self.is_fixed_point(node):
            one, corners = FIXED_POINT_ONE, self.align_corners and target > 1
            step = (one * (source - corners) + (target - corners) // 2) // (target - corners)
            positions = np.arange(target) * step + self.half_pixel_centers * (step // 2 - one // 2)
        else:
            one, half = np.float32(1), np.float32(self.half_pixel_centers / 2)
            positions = (np.arange(target, dtype=np.float32) + half) * self.step(node, axis) - half
        lower, upper = np.clip(positions // one, 0, source - 1), np.clip(-(-positions // one), 0, source - 1)
        return lower.astype(np.int64), upper.astype(np.int64), positions - lower * one

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(
            not (self.align_corners and self.half_pixel_centers),
            "align_corners and half_pixel_centers cannot both be set",
        )
        return super().shapes(node)


@kind("RESIZE_NEAREST_NEIGHBOR")
class ResizeNearestNeighbor(Resize):
    types = (*Resize.types, "bool")

    def sources(self, node: Node[Any], axis: int) -> Array:
        """For each output position along axis 1 or 2, the input position that it copies."""
        centres = np.arange(node.output.shape[axis], dtype=np.float32) + np.float32(self.half_pixel_centers / 2)
        positions = centres * self.step(node, axis)
        nearest = round_half_away(positions) if self.align_corners else np.floor(positions)
        return np.minimum(nearest.astype(np.int64), node.input.shape[axis] - 1)
