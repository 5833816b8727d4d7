"""A window over each channel in 32-bit lanes: float depthwise convolution, and the pools.

A tile is some rows and pixels of one vector of channels, and each input is loaded once for all the outputs that it
feeds. Tiles at the left and right edges get code of their own, without the taps that fall outside.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from ....protocol.graph import Array
from ..ir import BIT, Pointer, Value, element_type
from ..kernel import Kernel
from ..lanes import lane_type, load_lanes
from ..tiles import Cell, Grid, advance, box, ceil_div, store_tile, tile_start
from ..vector import PerLane
from .channels import ChannelConstants, Columns
from .sliding import SlidingTask

_MOST_TAPS = 220
"""In one tile: this bounds the size of the code."""


@frozen(eq=False, kw_only=True)
class Windowed(SlidingTask):
    """Starts from `bias`, of one value for a pool, which is also what a pool's padding holds."""

    combine: Literal["weigh", "add", "max"]
    filter: Array | None = None
    """[height, width, channel]"""

    def accepts_inputs(self) -> bool:
        return self.inputs[0].has_dense_rows and self.inputs[0].strides[2] >= 0

    @property
    def _fill(self) -> Any:
        return self.bias.item() if self.combine == "max" else 0

    def emit(self, kernel: Kernel) -> None:
        code, image, window = kernel.code, self.inputs[0], self.window
        batches, height, width, _ = self.output.shape
        columns, rows, across = self._choose_tile(kernel)
        cells, tile_width = columns.cells(box(1, rows, across) * (1, 1, columns.merged)), across * columns.merged
        constants = ChannelConstants(kernel, columns)
        padding = kernel.table(np.full(image.shape[2] * image.strides[2] + image.shape[3], self._fill, image.dtype))

        def inside(tile: int) -> range:
            """The input columns of a tile, counted from its first, that are in the image."""
            first = min(tile * tile_width, width - tile_width) * window.stride[1] - window.before[1]
            return range(
                max(0, -first), min((tile_width - 1) * window.stride[1] + window.span[1], image.shape[2] - first)
            )

        grid = Grid((batches, height), (1, rows))
        kernel.work = grid.size
        kernel.instructions = self.output.size / kernel.vectors.lanes * (4 + 2 * window.taps)
        with code.loop(kernel.begin, kernel.end) as unit:
            batch, row = grid.origin(unit.index)
            pointers = self.row_pointers(kernel, batch, row, self.rows_read(rows), padding)
            for valid, alike in itertools.groupby(range(ceil_div(width, tile_width)), inside):
                tiles = list(alike)
                with code.loop(tiles[0], tiles[-1] + 1) as tile, code.loop(0, columns.blocks) as block:
                    column, channel = tile_start(tile.index, width, tile_width), columns.start(block.index)
                    corner = [column * window.stride[1] - window.before[1], channel]
                    sources = {
                        read: advance(pointer, corner, (image.strides[2], 1))
                        for read, pointer in zip(self.rows_read(rows), pointers, strict=True)
                    }
                    sums: list[Any] = [None] * len(cells)
                    for vector, per_lane in enumerate(constants.of_block(block.index)):
                        own = slice(vector, None, columns.vectors)
                        sums[own] = self._combine(kernel, cells[own], sources, valid, per_lane)
                    store_tile(kernel, self, [batch, row, column, channel], cells, sums.__getitem__)

    def _combine(
        self, kernel: Kernel, cells: Sequence[Cell], sources: dict[int, Pointer], valid: range, per_lane: PerLane
    ) -> list[Value]:
        window = self.window
        sums = [per_lane(self.bias, self.bias.dtype)] * len(cells)
        uses = sorted(
            (
                cell[0, 1] * window.stride[0] + y * window.dilation[0],
                cell[0, 2] * window.stride[1] + x * window.dilation[1],
                n,
                y,
                x,
            )
            for n, cell in enumerate(cells)
            for y, x in np.ndindex(*window.kernel)
        )
        for (row, _), same_input in itertools.groupby(uses, lambda use: use[:2]):
            value = None
            for _, _, number, y, x in same_input:
                value = value or self._load(kernel, sources[row], cells[number], x, valid)
                if value is None:
                    break
                if self.filter is not None:
                    sums[number] = value.multiply_add(per_lane(self.filter[y, x], np.float32), sums[number])
                else:
                    sums[number] = sums[number] + value if self.combine == "add" else sums[number].maximum(value)
        return sums

    def _load(self, kernel: Kernel, row: Pointer, cell: Cell, tap: int, valid: range) -> Value | None:
        image, lanes = self.inputs[0], kernel.vectors.lanes
        columns = cell[:, 2] * self.window.stride[1] + tap * self.window.dilation[1]
        inside = ((columns >= valid.start) & (columns < valid.stop)).tolist()
        if not any(inside):
            return None
        offsets = (columns * image.strides[2] + cell[:, 3]).tolist()
        spare = [None] * (lanes - len(cell))
        value = load_lanes(
            row, [offset if kept else None for offset, kept in zip(offsets, inside, strict=True)] + spare
        )
        if not all(inside):
            mask = kernel.code.constant(BIT.vector(lanes), inside + [False] * len(spare))
            value = mask.select(value, kernel.code.constant(element_type(image.dtype).vector(lanes), self._fill))
        return value.convert(lane_type(image.dtype), unsigned=image.dtype.kind == "u")

    def _choose_tile(self, kernel: Kernel) -> tuple[Columns, int, int]:
        _, height, width, channels = self.output.shape
        window, vectors = self.window, kernel.vectors
        weighed = self.filter is not None
        contiguous = window.stride[1] * self.inputs[0].strides[2] == channels

        def cycles(choice: tuple[Columns, int, int]) -> float:
            columns, rows, across = choice
            step = window.stride[1] * columns.merged
            read = len({p * step + x * window.dilation[1] for p in range(across) for x in range(window.kernel[1])})
            loads = read * len(self.rows_read(rows)) * (1 if columns.merged == 1 else 1.5 if contiguous else 3)
            work = max(rows * across * window.taps, 8 * window.taps * weighed * 0.6)
            each = columns.vectors * (work + 0.7 * (loads + window.taps * weighed) + 4 * rows * across) + 10
            return each * columns.blocks * ceil_div(height, rows) * ceil_div(width, across * columns.merged)

        choices = [
            (columns, rows, across)
            for columns in Columns.choices(channels, vectors.lanes, 3, width)
            if columns.vectors == 1 or columns.merged > 1
            for rows in range(1, min(height, 3) + 1)
            for room in [min(vectors.registers - 4 - weighed * rows * window.kernel[1], _MOST_TAPS // window.taps, 16)]
            for across in range(1, min(max(room // rows // columns.vectors, rows == 1), width // columns.merged) + 1)
        ]
        return min(choices, key=cycles)
