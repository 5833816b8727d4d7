"""Choosing the matrix kernel's tile, from a model of a core with two multipliers, two loads and four vector pipes."""

import math
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from ....protocol.graph import Array, Shape
from ..tiles import box, ceil_div
from ..vector import Vectors
from ..views import View
from .channels import Columns

L1_SHARE = 32 << 10
"""Bytes of weights that can be counted on to stay in L1."""
_MOST_SUMS = 24


@frozen
class Runs:
    """The input that one output pixel reads: runs of `length` elements, on a grid."""

    counts: Shape
    strides: Shape
    length: int
    depth: int
    """Elements in a step."""

    @property
    def steps_each(self) -> int:
        return ceil_div(self.length, self.depth)

    @property
    def steps(self) -> int:
        return math.prod(self.counts) * self.steps_each

    @property
    def offsets(self) -> Array:
        """Where each step starts."""
        return box(*self.counts, self.steps_each) @ (*self.strides, self.depth)

    def merging(self, pixels: int, pixel_stride: int) -> "Runs":
        return evolve(self, length=self.length + (pixels - 1) * pixel_stride)


@frozen
class Tile:
    """Merged pixels share vectors in one of two ways. If they are `blended`, each lane takes its own pixel's word.
    Otherwise they are one wide pixel, whose longer `runs` meet weights of zero where they are another's."""

    columns: Columns
    rows: int
    across: int
    """Runs of merged pixels in a row."""
    runs: Runs
    blended: bool

    @cached_property
    def lane_pixels(self) -> Array:
        """For each vector and lane, which of the merged pixels' words it takes."""
        return self.columns.numbers[0] // self.columns.channels * self.blended


def choose_tile(vectors: Vectors, corners: View, channels: int, runs: Runs, may_widen: bool, may_merge: bool) -> Tile:
    """`corners` are the pixels' first inputs."""
    _, height, width = corners.shape
    choices = []
    for columns in Columns.choices(channels, vectors.lanes, 8, width if may_merge else 1):
        count, merged = columns.vectors, columns.merged
        for blended in (False,) if merged == 1 else (False, True) if may_widen else (True,):
            shape = Tile(columns, 1, 1, runs if blended else runs.merging(merged, corners.strides[2]), blended)
            blends = int(np.count_nonzero(np.diff(shape.lane_pixels)))
            spare = 1 + (runs.depth == 2) + 2 * blended
            most = max(min(_MOST_SUMS, vectors.registers - spare - count) // count, 1)
            steps, in_l1 = shape.runs.steps, 4 * shape.runs.steps * count * vectors.lanes <= L1_SHARE
            for across in range(1, min(most, width // merged) + 1):
                for rows in range(1, (min(height, most // across) if 2 * across * merged >= width else 1) + 1):
                    pixels = rows * across
                    loads = pixels * (merged if blended else 1) + count
                    # The last two bounds are the latency of a multiply, and weights that come from L2.
                    step = max(pixels * count / 2, loads * 0.55, 4, 0 if in_l1 else (2.5 if pixels > 1 else 1) * count)
                    step += 0.3 + 0.1 * pixels * blends
                    stores = pixels * ceil_div(count, 4) * (1 if columns.blocks > 1 else 0.5)
                    tiles = ceil_div(height, rows) * ceil_div(width, across * merged) * columns.blocks
                    choices.append((tiles * (steps * step + 2.5 * pixels * count + stores + 12), shape, rows, across))
    _, shape, rows, across = min(choices, key=lambda choice: choice[0])
    return evolve(shape, rows=rows, across=across)
