"""Blending each output pixel from four input pixels that tables name."""

from collections.abc import Callable

from attrs import frozen

from ....protocol.graph import Array
from ..ir import Index, Value
from ..kernel import Kernel
from ..lanes import GROUP, Lanes
from ..task import Task
from ..tiles import Grid, box, cell_offsets, cells_of, locate, store_tile

Samples = tuple[Array, Array, Array]
"""For each output position along an axis: two input positions, and the weight of the second."""


@frozen(eq=False, kw_only=True)
class Bilinear(Task):
    rows: Samples
    columns: Samples
    blend: Callable[..., Value]
    """Of the top left, top right, bottom left and bottom right vectors, then the weights down and across."""

    def accepts_inputs(self) -> bool:
        return self.inputs[0].has_dense_rows

    def emit(self, kernel: Kernel) -> None:
        image, lanes = self.inputs[0], kernel.vectors.lanes
        tile = (1, 1, 1, min(image.shape[3], GROUP * lanes))
        cells = cells_of(box(*tile), lanes)
        offsets = [cell_offsets(cell, (0, 0, 0, 1), lanes) for cell in cells]
        grid = Grid(self.output.shape, tile)
        kernel.instructions = grid.size * (10 + 15 * len(cells))

        def sample(samples: Samples, position: Index, stride: int) -> tuple[list[Value], Value]:
            places = [(kernel.table(each * stride, "int64") + position).load() for each in samples[:2]]
            return places, (kernel.table(samples[2]) + position).load().splat(lanes)

        with grid.shared_loop(kernel) as origin:
            rows, down = sample(self.rows, origin[1], image.strides[1])
            columns, across = sample(self.columns, origin[2], image.strides[2])
            first = locate(kernel, image, [origin[0], 0, 0, origin[3]])
            corners = [Lanes.load(kernel, first + y + x, image.dtype, offsets).parts for y in rows for x in columns]
            store_tile(kernel, self, origin, cells, lambda n: self.blend(*(c[n] for c in corners), down, across))
