"""The kernel that only evaluates an expression: element-wise operations, and every copy that strides can describe."""

import math

from attrs import frozen

from ....protocol.graph import Shape
from ..expressions import Load, walk
from ..kernel import Kernel
from ..lanes import GROUP
from ..task import Task
from ..tiles import Grid, box, ceil_div, cells_of, store_tile
from ..views import View, coalesced_shape


@frozen(eq=False, kw_only=True)
class Elementwise(Task):
    @staticmethod
    def copy(source: View, target: View) -> "Elementwise":
        return Elementwise(output=target, expression=Load(source))

    def emit(self, kernel: Kernel) -> None:
        lanes = kernel.vectors.lanes
        order = sorted(range(len(self.output.shape)), key=lambda axis: -abs(self.output.strides[axis]))
        task = self.map_output(lambda view: view.transpose(*order))
        shape = coalesced_shape(task.output.shape, [task.output, *task.loads])
        task = task.map_output(lambda view: view.reshaped(*shape))

        scattered = not all(view.strides[-1] in (0, 1) for view in (task.output, *task.loads))
        tile = _tile(shape, lanes, lanes if scattered and self.output.dtype.itemsize > 1 else GROUP * lanes)
        kernel.instructions = self.output.size / lanes * (lanes if scattered else 2 * len(list(walk(self.expression))))
        with Grid(shape, tile).shared_loop(kernel) as origin:
            store_tile(kernel, task, origin, cells_of(box(*tile), lanes))


def _tile(shape: Shape, lanes: int, most: int) -> Shape:
    """Whole inner axes while they are too short to fill vectors, then a cut through the next."""
    tile: list[int] = []
    for size in reversed(shape):
        taken = math.prod(tile)
        if taken >= lanes and taken % lanes:
            tile.append(1)  # rows that straddle vectors would need shuffles
        elif size * taken <= most:
            tile.append(size)
        elif taken == 1:
            # A tile costs about a vector more than it holds.
            tile.append(min(range(most, 0, -lanes), key=lambda extent: ceil_div(size, extent) * (extent + lanes)))
        else:
            tile.append(most // taken)
    return tuple(reversed(tile))
