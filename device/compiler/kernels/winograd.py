"""Winograd's F(2x2, 3x3): a 3x3 float convolution in 16 products for each four outputs, in place of 36.

Each 4x4 patch of the input is transformed to 16 values, each of which is multiplied by its own matrix over the
channels. The 16 results transform to a 2x2 block of the output. Only sums and halvings are involved, so the result is
as accurate as the direct form's.
"""

from collections.abc import Callable, Sequence

import numpy as np
from attrs import frozen

from ....protocol.graph import Array
from ..ir import Value
from ..kernel import Kernel
from ..lanes import store_lanes
from ..task import Task
from ..tiles import Grid, box, cells_of, locate, store_tile
from ..views import View

POSITIONS = 16
_OF_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def transform_filter(filter: Array) -> Array:
    """From [output channel, 3, 3, input channel] to [position, output channel, input channel]."""
    both = np.kron(_OF_WEIGHTS, _OF_WEIGHTS).astype(np.float32)
    return np.tensordot(both, filter.reshape(len(filter), 9, -1), (1, 1))


def blocks_of(output: View) -> Grid:
    return Grid(output.shape[:3], (1, 2, 2))


def _both_ways(square: Sequence[Sequence[Value]], transform: Callable[..., Sequence[Value]]) -> list[Value]:
    """Transform each row and then each column. The result is in row-major order."""
    columns = [transform(*column) for column in zip(*(transform(*row) for row in square), strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


@frozen(eq=False, kw_only=True)
class ToPatches(Task):
    """From a padded image to [position, block, channel]."""

    blocks: Grid
    fusable = False

    def accepts_inputs(self) -> bool:
        return self.inputs[0].has_dense_rows

    def emit(self, kernel: Kernel) -> None:
        image, lanes = self.inputs[0], kernel.vectors.lanes
        grid = Grid(self.output.shape[1:], (1, min(image.shape[3], lanes)))
        kernel.instructions = 80 * grid.size
        with grid.shared_loop(kernel) as (block, channel):
            corner = locate(kernel, image, [*self.blocks.origin(block), channel])
            patch = [
                [(corner + y * image.strides[1] + x * image.strides[2]).load(lanes) for x in range(4)] for y in range(4)
            ]
            target = locate(kernel, self.output, [0, block, channel])
            for position, value in enumerate(_both_ways(patch, lambda a, b, c, d: (a - c, b + c, c - b, b - d))):
                store_lanes(target + position * self.output.strides[0], range(grid.tile[1]), value)


@frozen(eq=False, kw_only=True)
class FromPatches(Task):
    """From [position, block, channel] to an image."""

    def accepts_inputs(self) -> bool:
        return self.inputs[0].has_dense_rows

    def emit(self, kernel: Kernel) -> None:
        products, lanes = self.inputs[0], kernel.vectors.lanes
        grid = Grid(products.shape[1:], (1, min(products.shape[2], lanes)))
        kernel.instructions = 70 * grid.size
        with grid.shared_loop(kernel) as (block, channel):
            first = locate(kernel, products, [0, block, channel])
            square = [[(first + (4 * y + x) * products.strides[0]).load(lanes) for x in range(4)] for y in range(4)]
            results = _both_ways(square, lambda a, b, c, d: (a + b + c, b - c - d))
            cells = cells_of(box(1, 2, 2, grid.tile[1]), grid.tile[1])
            store_tile(kernel, self, [*blocks_of(self.output).origin(block), channel], cells, results.__getitem__)
