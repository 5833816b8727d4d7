"""Integer depthwise convolution, on the dot product.

A dot product sums the four bytes of a lane, so the kernel first interleaves four input rows into a line in which each
lane holds one channel's column of four pixels. One dot product then does a whole kernel column, and a line of four
rows serves two output rows of a 3x3 filter. The line has a border of zero points, so nothing tests for an edge.
"""

import math
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from ....protocol.graph import Array
from ..ir import I32, Pointer, Type, Value
from ..kernel import Kernel
from ..lanes import load_lanes
from ..tiles import Grid, box, ceil_div, cell_offsets, store_tile, tile_start
from .channels import ChannelConstants, Columns
from .sliding import SlidingTask
from .weighted import in_parts

_MOST_DOTS = 160
"""In one tile: this bounds the size of the code."""


@frozen
class _Tap:
    """One dot product toward an output row of the tile."""

    row: int
    line: int
    column: int
    weights: Array
    """One 32-bit word for each channel."""


@frozen(eq=False, kw_only=True)
class Depthwise(SlidingTask):
    filter: Array
    """[height, width, channel]"""

    def accepts_inputs(self) -> bool:
        image = self.inputs[0]
        return image.slice(0, 0, 1).slice(1, 0, 1).is_dense

    def emit(self, kernel: Kernel) -> None:
        code, vectors, window = kernel.code, kernel.vectors, self.window
        batches, height, width, channels = self.output.shape
        rows = min((n for n in (1, 2, 4) if n <= height), key=lambda n: self._row_cost(n, vectors.dot_depth))
        taps = self._taps(kernel, rows)
        columns, across = self._choose_tile(kernel, rows, len(taps))
        pixels = box(1, rows, across) * (1, 1, columns.merged)
        cells, tile_width = columns.cells(pixels), across * columns.merged
        constants = ChannelConstants(kernel, columns)
        bias = self.initial_sums(kernel, self.filter.sum(axis=(0, 1), dtype=np.int64))
        lines = _Lines(kernel, self, ceil_div(len(self.rows_read(rows)), vectors.dot_depth))
        strides = (0, 0, window.stride[1] * channels, 1)

        grid = Grid((batches, height), (1, rows))
        kernel.work = grid.size
        kernel.instructions = self.output.size / vectors.lanes * (12 + len(taps) / rows)
        with code.loop(kernel.begin, kernel.end) as unit:
            batch, row = grid.origin(unit.index)
            lines.fill(self.row_pointers(kernel, batch, row, self.rows_read(rows), lines.padding))
            with code.loop(0, columns.blocks) as block, code.loop(0, ceil_div(width, tile_width)) as tile:
                column, channel = tile_start(tile.index, width, tile_width), columns.start(block.index)
                source = lines.start + channel + column * strides[2]
                sums: dict[int, Value] = {}
                for vector, per_lane in enumerate(constants.of_block(block.index)):
                    loaded: dict[tuple[int | None, ...], Value] = {}
                    for number in range(vector, len(cells), columns.vectors):
                        total = per_lane(bias, np.int32)
                        for tap in (tap for tap in taps if tap.row == cells[number][0, 1]):
                            shift = (0, 0, 0, tap.line * lines.pitch + tap.column * window.dilation[1] * channels)
                            offsets = tuple(cell_offsets(cells[number] + shift, strides, vectors.lanes))
                            if offsets not in loaded:
                                loaded[offsets] = load_lanes(source, offsets)
                            total = vectors.dot(total, loaded[offsets], per_lane(tap.weights, np.int32))
                        sums[number] = self.finished(kernel, total, per_lane)
                store_tile(kernel, self, [batch, row, column, channel], cells, sums.__getitem__)

    def _places(self, rows: int, depth: int) -> Array:
        """For each output row and kernel row, its line and its place in a lane of that line."""
        window = self.window
        read = box(rows, window.kernel[0]) @ (window.stride[0], window.dilation[0])
        return np.stack(np.divmod(np.searchsorted(self.rows_read(rows), read), depth), axis=1).reshape(rows, -1, 2)

    def _row_cost(self, rows: int, depth: int) -> float:
        lines = self._places(rows, depth)[..., 0]
        dots = sum(len(set(each)) for each in lines) * self.window.kernel[1]
        interleaving = 4 * (lines.max() + 1) * self.window.stride[1]
        return ceil_div(self.output.shape[1], rows) * (dots + interleaving + 10 * rows) * (1 + rows / 50)

    def _taps(self, kernel: Kernel, rows: int) -> list[_Tap]:
        depth, dtype = kernel.vectors.dot_depth, kernel.vectors.dot_weights
        places, taps = self._places(rows, depth), []
        for part in in_parts(self.filter, dtype):
            words = np.zeros((rows, places[..., 0].max() + 1, *part.shape[1:], depth), dtype)
            words[np.arange(rows)[:, None], places[..., 0], :, :, places[..., 1]] = part
            words = words.view(np.int32)[..., 0]
            taps += [
                _Tap(row, line, x, words[row, line, x]) for row, line, x in np.argwhere(words.any(axis=3)).tolist()
            ]
        return taps

    def _choose_tile(self, kernel: Kernel, rows: int, taps: int) -> tuple[Columns, int]:
        _, _, width, channels = self.output.shape
        lanes, stride = kernel.vectors.lanes, self.window.stride[1]
        most = max(1, min(kernel.vectors.registers // 2 // rows, _MOST_DOTS // max(taps, 1)))

        def cost(choice: tuple[Columns, int]) -> float:
            columns, across = choice
            # Merged pixels that are strides apart take a load and a shuffle each.
            gathering = taps * min(columns.merged - 1, stride) if stride > 1 else 0
            each = columns.vectors * (across * (10 * rows + taps + gathering) + (taps + 5) / 2)
            stores = 2 * rows * across * ceil_div(columns.vectors, 4) * (1 if columns.blocks > 1 else 0.5)
            partial_pack = 4 * (-(rows * across * columns.vectors) % 4 > 0)
            return columns.blocks * ceil_div(width, across * columns.merged) * (each + stores + partial_pack + 6)

        choices = [
            (columns, across)
            for columns in Columns.choices(channels, lanes, min(most, 4), width)
            for across in range(1, min(most // columns.vectors, width // columns.merged) + 1)
        ]
        return min(choices, key=cost)


class _Lines:
    """The interleaved lines in scratch memory, each a border, a row of the image, and another border."""

    def __init__(self, kernel: Kernel, task: Depthwise, count: int) -> None:
        self._kernel, self._count = kernel, count
        image, window, vectors = task.inputs[0], task.window, kernel.vectors
        _, _, width, channels = image.shape
        reach = (task.output.shape[2] - 1) * window.stride[1] + window.span[1]
        self._left, self._length = window.before[1] * channels, width * channels
        self._right = max(0, reach * channels - self._left - self._length)
        self._chunk = vectors.lanes * vectors.dot_depth
        lead = -self._left % vectors.lanes  # so that the image's part is aligned
        self.pitch = vectors.lanes * ceil_div(
            lead + self._left + self._length + self._right + self._chunk, vectors.lanes
        )
        self.start = kernel.scratch(np.int32, count * self.pitch + vectors.lanes) + lead
        self.padding = kernel.table(np.full(self._length, task.zero, image.dtype))
        self._zero_points = int(np.full(vectors.dot_depth, task.zero, image.dtype).view(np.int32)[0])
        self._paint(0, self._left)
        self._paint(self._left + self._length, self._right)

    def _paint(self, first: int, length: int) -> None:
        code, lanes = self._kernel.code, self._kernel.vectors.lanes
        if length:
            with code.loop(0, ceil_div(length, lanes)) as step:
                for line in range(self._count):
                    border = self.start + line * self.pitch + first + step.index * lanes
                    border.store(code.constant(I32.vector(lanes), self._zero_points))

    def fill(self, rows: Sequence[Pointer]) -> None:
        vectors = self._kernel.vectors
        with self._kernel.code.loop(0, ceil_div(self._length, self._chunk)) as step:
            at = step.index * self._chunk
            for line in range(self._count):
                chunks = [(row + at).load(self._chunk) for row in rows[line * vectors.dot_depth :][: vectors.dot_depth]]
                chunks += chunks[-1:] * (vectors.dot_depth - len(chunks))  # spare places meet weights of zero
                for part, words in enumerate(_interleave(chunks)):
                    (self.start + line * self.pitch + self._left + at + part * vectors.lanes).store(words)
        if self._length % self._chunk:
            self._paint(self._left + self._length, self._right)


def _interleave(rows: Sequence[Value]) -> list[Value]:
    """Vectors whose 32-bit lanes each hold one element of every row."""
    streams = [[row] for row in rows]
    for _ in range(int(math.log2(len(rows)))):
        pairs = zip(streams[::2], streams[1::2], strict=True)
        streams = [[half for a, b in zip(first, second, strict=True) for half in _zip(a, b)] for first, second in pairs]
    return streams[0]


def _zip(first: Value, second: Value) -> list[Value]:
    count, wider = first.type.lanes, Type(f"i{2 * first.type.bits}")
    order = np.arange(2 * count).reshape(2, count).T.reshape(2, count)
    return [first.shuffle(half, second).reinterpret(wider) for half in order]
