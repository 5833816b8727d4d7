"""Copying runs of elements from places that a table or the data names."""

from attrs import frozen

from ....protocol.graph import Shape
from ..ir import I64
from ..kernel import Kernel
from ..lanes import GROUP, Lanes
from ..task import Task
from ..tiles import Grid, box, cell_offsets, cells_of, locate


@frozen(eq=False, kw_only=True)
class Gather(Task):
    """From [outer, *extents, run], by [count, len(extents)] indexes, to [outer, count, run]."""

    fusable = False

    def accepts_inputs(self) -> bool:
        return True

    def emit(self, kernel: Kernel) -> None:
        (source, indexes), output, lanes = self.inputs, self.output, kernel.vectors.lanes
        shape: Shape = (output.shape[0], indexes.shape[0], output.shape[2])
        tile = min(shape[2], GROUP * lanes)
        cells = cells_of(box(tile), lanes)
        grid = Grid(shape, (1, 1, tile))
        kernel.instructions = 12 * grid.size
        with grid.shared_loop(kernel) as (outer, number, start):
            found = locate(kernel, source, [outer]) + start * source.strides[-1]
            for axis, (extent, stride) in enumerate(zip(source.shape[1:-1], source.strides[1:-1], strict=True)):
                index = locate(kernel, indexes, [number, axis]).load().convert(I64)
                if self.fault:
                    kernel.fail_if(index.is_below(extent) ^ 1)
                found += index * stride
            target = locate(kernel, output, [outer, number, start])
            read, written = ([cell_offsets(c, view.strides[-1:], lanes) for c in cells] for view in (source, output))
            Lanes.load(kernel, found, source.dtype, read).store(target, written)
