"""How a tile's vectors cover channels, and the constants that go with each channel."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from attrs import frozen

from ....protocol.graph import Array
from ..ir import Index, Value, element_type
from ..kernel import Kernel
from ..tiles import Cell, box, ceil_div, cells_of, tile_start
from ..vector import PerLane
from ..views import View


@frozen
class Columns:
    """Channels in blocks of `vectors` vectors. When they are few, a block holds them for `merged` adjacent pixels."""

    channels: int
    lanes: int
    vectors: int
    merged: int = 1

    @staticmethod
    def choices(channels: int, lanes: int, most_vectors: int, most_merged: int) -> Iterator["Columns"]:
        for vectors in range(1, min(most_vectors, ceil_div(channels, lanes)) + 1):
            yield Columns(channels, lanes, vectors)
        for merged in range(2, min(most_merged, lanes) + 1) if channels % lanes else ():
            if (vectors := ceil_div(merged * channels, lanes)) <= most_vectors:
                yield Columns(channels, lanes, vectors, merged)

    @property
    def extent(self) -> int:
        """Channels in a block."""
        return min(self.channels, self.vectors * self.lanes)

    @property
    def blocks(self) -> int:
        return ceil_div(self.channels, self.extent)

    def start(self, block: Index) -> Index:
        return tile_start(block, self.channels, self.extent)

    @cached_property
    def numbers(self) -> Array:
        """For each block, vector and lane: merged pixel * channels + channel. Spare lanes repeat the last."""
        within = np.minimum(np.arange(self.vectors * self.lanes), self.merged * self.extent - 1)
        starts = np.array([self.start(block) for block in range(self.blocks)])
        return (starts[:, None] + within).reshape(self.blocks, self.vectors, self.lanes)

    def cells(self, pixels: Array) -> list[Cell]:
        """The cells of a tile, pixel by pixel. `pixels` are the coordinates of the first of each merged run."""
        within = np.pad(box(self.merged, self.extent), ((0, 0), (pixels.shape[1] - 1, 0)))
        return [cell for pixel in pixels for cell in cells_of(within + np.append(pixel, 0), self.lanes)]


class ChannelConstants:
    """Per-channel constants, laid out in one table so that each vector's are one aligned load."""

    def __init__(self, kernel: Kernel, columns: Columns) -> None:
        self._kernel, self._columns = kernel, columns
        self._table = View.constant(np.zeros(0, np.int32))
        self._starts: dict[tuple[Any, ...], int] = {}

    def of_block(self, block: Index) -> list[PerLane]:
        """A `PerLane` for each vector of a block. What it loads can be used from then on in the same scope."""
        return [self._of_vector(block, vector) for vector in range(self._columns.vectors)]

    def _of_vector(self, block: Index, vector: int) -> PerLane:
        loaded: dict[tuple[Any, ...], Value] = {}

        def per_lane(values: Any, dtype: Any, lanes: slice = slice(None)) -> Value:
            # Even one value goes into the table, so that layers which differ only in their scales share their code.
            values = np.asarray(values, dtype)
            key = values.tobytes(), values.dtype, lanes.start
            if key not in loaded:
                count = len(range(self._columns.lanes)[lanes])
                start = self._kernel.pointer(self._table) + self._start(key, values, lanes)
                first = start.cast(element_type(values.dtype)) + block * (self._columns.vectors * count)
                loaded[key] = (first + vector * count).load(count)
            return loaded[key]

        return per_lane

    def _start(self, key: tuple[Any, ...], values: Array, lanes: slice) -> int:
        if key not in self._starts:
            buffer, columns = self._table.buffer, self._columns
            laid_out = np.ascontiguousarray(values.ravel()[columns.numbers[..., lanes] % values.size])
            self._starts[key] = buffer.size
            buffer.data = np.append(buffer.data if buffer.data is not None else [], laid_out.view(np.int32))
            buffer.size = buffer.data.size
        return self._starts[key]
