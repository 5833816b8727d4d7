"""Cutting a task's output into tiles, and storing a tile through the task's expression.

All tiles of a kernel have one shape, so its body is generated once. Where a tile would stick out of the tensor it is
moved back to overlap its neighbour, which computes a few elements twice. That is safe because no kernel writes over
what it reads.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from attrs import frozen

from ...protocol.graph import Array, Shape
from .expressions import Apply, Expression, Load, walk
from .ir import Index, Pointer, Value
from .kernel import Kernel
from .lanes import GROUP, Lanes, Offsets
from .task import Task
from .views import View

Cell = Array
"""One vector of a tile: for each lane in use, its element's coordinates from the tile's origin."""

_UNITS_TO_SHARE = 24
"""With this many units of work, threads get shares that are near enough equal."""


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def box(*extents: int) -> Array:
    """The coordinates of every element of a box, in row-major order."""
    return np.indices(extents).reshape(len(extents), -1).T


def cells_of(coordinates: Array, lanes: int) -> list[Cell]:
    return [coordinates[start : start + lanes] for start in range(0, len(coordinates), lanes)]


def cell_offsets(cell: Cell, strides: Sequence[int], lanes: int) -> Offsets:
    return (cell @ strides).tolist() + [None] * (lanes - len(cell))


def tile_start(index: Index, size: int, extent: int) -> Index:
    if isinstance(index, int):
        return min(index * extent, size - extent)
    return index * extent if size % extent == 0 else (index * extent).minimum(size - extent)


@frozen
class Grid:
    shape: Shape
    tile: Shape

    @property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.tile))

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    def origin(self, number: Index) -> list[Index]:
        """Where a tile starts, by its number in row-major order."""
        origin: list[Index] = []
        for axis, count in enumerate(self.counts):
            index = number // math.prod(self.counts[axis + 1 :]) if count > 1 else 0
            if count > 1 and math.prod(self.counts[:axis]) > 1:
                index %= count
            origin.append(tile_start(index, self.shape[axis], self.tile[axis]))
        return origin

    @contextmanager
    def shared_loop(self, kernel: Kernel) -> Iterator[list[Index]]:
        """Loop over this thread's tiles, giving each one's origin. The outer axes are the units of work."""
        counts = self.counts
        shared = next((n for n in range(1, len(counts)) if math.prod(counts[:n]) >= _UNITS_TO_SHARE), len(counts))
        outer = Grid(self.shape[:shared], self.tile[:shared])
        kernel.work = outer.size
        with ExitStack() as loops:
            origin = outer.origin(loops.enter_context(kernel.code.loop(kernel.begin, kernel.end)).index)
            for axis in range(shared, len(counts)):
                index = loops.enter_context(kernel.code.loop(0, counts[axis])).index
                origin.append(tile_start(index, self.shape[axis], self.tile[axis]))
            yield origin


def advance(pointer: Pointer, origin: Sequence[Index], strides: Sequence[int]) -> Pointer:
    for coordinate, stride in zip(origin, strides, strict=False):
        if stride:
            pointer += coordinate * stride
    return pointer


def locate(kernel: Kernel, view: View, origin: Sequence[Index]) -> Pointer:
    return advance(kernel.pointer(view), origin, view.strides)


def store_tile(
    kernel: Kernel,
    task: Task,
    origin: Sequence[Index],
    cells: Sequence[Cell],
    produce: Callable[[int], Value] | None = None,
) -> None:
    """Evaluate the task's expression on each cell, and store it. `produce` gives the kernel's vector for a cell."""
    terms = list(walk(task.expression))
    pointers = {view: locate(kernel, view, origin) for view in (*task.loads, task.output)}
    for first in range(0, len(cells), GROUP):
        group = range(first, min(first + GROUP, len(cells)))
        offsets = {
            view: [cell_offsets(cells[i], view.strides, kernel.vectors.lanes) for i in group] for view in pointers
        }
        results: dict[Expression, Lanes] = {}
        for term in terms:
            if isinstance(term, Load):
                results[term] = Lanes.load(kernel, pointers[term.view], term.view.dtype, offsets[term.view])
            elif isinstance(term, Apply):
                results[term] = term.function(*(results[operand] for operand in term.operands))
            else:
                assert produce is not None
                results[term] = Lanes.of(kernel, [produce(i) for i in group], term.limits)
        results[task.expression].store(pointers[task.output], offsets[task.output])
