"""The kernel that only evaluates an expression: element-wise operations, and every copy that strides can describe."""

import math

import numpy as np
from attrs import evolve, frozen

from ....protocol.graph import Shape
from ..expressions import Load, Produced, substitute, walk
from ..kernel import Kernel
from ..lanes import GROUP, Lanes
from ..task import Task
from ..tiles import Grid, box, ceil_div, cells_of, locate, store_tile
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

        for view in task.loads:
            across = [axis for axis, size in enumerate(shape[:-1]) if view.strides[axis] == 1 and 2 * size >= lanes]
            if across and abs(view.strides[-1]) > 1 and 2 * shape[-1] >= lanes:
                return _emit_transposing(kernel, task, view, across[0])

        scattered = not all(view.strides[-1] in (0, 1) for view in (task.output, *task.loads))
        tile = _tile(shape, lanes, lanes if scattered and self.output.dtype.itemsize > 1 else GROUP * lanes)
        kernel.instructions = self.output.size / lanes * (lanes if scattered else 2 * len(list(walk(self.expression))))
        with Grid(shape, tile).shared_loop(kernel) as origin:
            store_tile(kernel, task, origin, cells_of(box(*tile), lanes))


def _emit_transposing(kernel: Kernel, task: Task, view: View, axis: int) -> None:
    """For a load that is contiguous along `axis`, not the last: square tiles, turned in registers."""
    lanes, shape = kernel.vectors.lanes, view.shape
    tile = tuple(min(size, lanes) if at in (axis, len(shape) - 1) else 1 for at, size in enumerate(shape))
    kernel.instructions = view.size / 2
    with Grid(shape, tile).shared_loop(kernel) as origin:
        corner = locate(kernel, view, origin)
        rows = [
            Lanes.load(kernel, corner + min(row, tile[-1] - 1) * view.strides[-1], view.dtype, [range(lanes)]).parts[0]
            for row in range(lanes)
        ]
        for _ in range(lanes.bit_length() - 1):  # each perfect shuffle moves one bit from the row number to the lane's
            zips = np.arange(2 * lanes).reshape(2, lanes).T.reshape(2, lanes)
            rows = [rows[row].shuffle(half, rows[row + lanes // 2]) for row in range(lanes // 2) for half in zips]
        turned, load = Produced(), Load(view)
        task = evolve(task, expression=substitute(task.expression, lambda each: turned if each == load else each))
        store_tile(kernel, task, origin, cells_of(box(*tile), tile[-1]), rows.__getitem__)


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
