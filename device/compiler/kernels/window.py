"""A padded window over each channel: depthwise convolution, and the pools.

A tile is some rows and pixels of one vector of channels, and each input is loaded once for all the outputs that it
feeds. Integer weights go through the dot product, which sums the four bytes of a lane, so their input rows are
interleaved four at a time into a *line*: one dot product then does a whole kernel column, and one line serves two
output rows of a 3x3 filter. Otherwise a line is one row.

Rows above and below the image are read from a row of padding. Columns beside it are read from wherever they fall, and
then replaced; only the columns of a tile that can ever be outside pay for that.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
from attrs import evolve, frozen

from ....protocol.graph import Array
from ....protocol.operations.window import Window
from ..ir import BIT, I16, I32, Index, Pointer, Value
from ..kernel import Kernel
from ..lanes import lane_type, load_lanes
from ..tiles import Grid, advance, box, ceil_div, locate, store_tile, tile_start
from ..vector import PerLane
from .channels import ChannelConstants, Columns
from .weighted import WeightedTask, in_parts

_MOST_TAPS = 220
"""In one tile: this bounds the size of the code."""


@frozen(eq=False, kw_only=True)
class Windowed(WeightedTask):
    """A pool starts from `bias`, of one value, which is also what its padding holds."""

    window: Window
    """Only its kernel, stride, dilation and leading padding count: the views give the sizes."""
    combine: Literal["weigh", "add", "max"]
    filter: Array | None = None
    """[height, width, channel]"""

    def accepts_inputs(self) -> bool:
        return self.inputs[0].has_dense_rows and self.inputs[0].strides[2] >= 0

    def band(self, first: int, last: int) -> Self | None:
        window, image = self.window, self.inputs[0]
        top = first * window.stride[0] - window.before[0]
        start, end = max(top, 0), min(top + (last - first - 1) * window.stride[0] + window.span[0], image.shape[1])
        if start >= end:
            return None
        cut = self.map_output(lambda view: view.slice(1, first, last))
        window = evolve(window, before=(start - top, window.before[1]))
        return evolve(cut, inputs=(image.slice(1, start, end),), window=window)

    def emit(self, kernel: Kernel) -> None:
        _Generator(self, kernel).emit()


@frozen
class _Tap:
    """One instruction toward each output in a row of the tile."""

    row: int
    line: int
    column: int
    weights: Array | None
    """One 32-bit word for each channel."""


_Reader = Callable[[int, _Tap], Value]


class _Generator:
    def __init__(self, task: Windowed, kernel: Kernel) -> None:
        self.task, self.kernel, self.window, self.image = task, kernel, task.window, task.inputs[0]
        self.dots = task.filter is not None and task.filter.dtype.kind == "i"
        self.depth = kernel.vectors.dot_depth if self.dots else 1
        self.layout = functools.cache(self._layout)
        self.columns, self.rows, across = self._choose_tile()
        self.lines, self.taps = self.layout(self.rows)
        self.width = across * self.columns.merged
        self.cells = self.columns.cells(box(1, self.rows, across) * (1, 1, self.columns.merged))
        self.constants = ChannelConstants(kernel, self.columns)
        self.fill = task.zero if self.dots else task.bias.item() if task.combine == "max" else 0
        self.initial = task.bias if task.filter is None else task.initial_sums(kernel, task.filter.sum(axis=(0, 1)))

    def _layout(self, rows: int) -> tuple[list[list[int]], list[_Tap]]:
        """For so many output rows: the input rows in each line, and the taps."""
        window, filter, depth = self.window, self.task.filter, self.depth
        read, order = np.unique(
            box(rows, window.kernel[0]) @ (window.stride[0], window.dilation[0]), return_inverse=True
        )
        lines = [read[start : start + depth].tolist() for start in range(0, len(read), depth)]
        line, place = np.divmod(order.reshape(rows, -1), depth)
        if filter is None:
            return lines, [_Tap(row, int(line[row, y]), x, None) for row, y, x in np.ndindex(rows, *window.kernel)]
        taps = []
        for part in in_parts(filter, self.kernel.vectors.dot_weights if self.dots else filter.dtype):
            words = np.zeros((rows, len(lines), *part.shape[1:], depth), part.dtype)
            used = np.zeros(words.shape[:3], np.bool_)
            words[np.arange(rows)[:, None], line, :, :, place], used[np.arange(rows)[:, None], line] = part, True
            words = words.view(np.int32 if self.dots else np.float32)[..., 0]
            needed = np.argwhere(words.any(axis=3) if self.dots else used).tolist()
            taps += [_Tap(row, number, x, words[row, number, x]) for row, number, x in needed]
        return lines, taps

    def emit(self) -> None:
        kernel, code, task, window, columns = self.kernel, self.kernel.code, self.task, self.window, self.columns
        batches, height, width, channels = task.output.shape
        pitch, reach = self.image.strides[2], (width - 1) * window.stride[1] + window.span[1]
        kernel.overreach_bytes = max(window.before[1], reach - window.before[1] - self.image.shape[2]) * pitch * 4
        padding = kernel.table(np.full(self.image.shape[2] * pitch + channels, self.fill, self.image.dtype))

        grid = Grid((batches, height), (1, self.rows))
        kernel.work = grid.size
        kernel.instructions = task.output.size / kernel.vectors.lanes * (8 + 1.5 * len(self.taps) / self.rows)
        with code.loop(kernel.begin, kernel.end) as unit:
            batch, row = grid.origin(unit.index)
            pointers = self._row_pointers(batch, row, padding)
            with code.loop(0, ceil_div(width, self.width)) as tile, code.loop(0, columns.blocks) as block:
                column, channel = tile_start(tile.index, width, self.width), columns.start(block.index)
                left = column * window.stride[1] - window.before[1]
                sources = [[advance(pointer, [left, channel], (pitch, 1)) for pointer in line] for line in pointers]
                sums: list[Any] = [None] * len(self.cells)
                read = self._reader(sources, left)
                for vector, per_lane in enumerate(self.constants.of_block(block.index)):
                    own = range(vector, len(self.cells), columns.vectors)
                    sums[vector :: columns.vectors] = self._combine(own, read, per_lane)
                store_tile(kernel, task, [batch, row, column, channel], self.cells, sums.__getitem__)

    def _row_pointers(self, batch: Index, output_row: Index, padding: Pointer) -> list[list[Pointer]]:
        image, kernel = self.image, self.kernel
        geometry = kernel.table([self.window.before[0], image.shape[1]], np.int64)  # as data, so that bands share code
        top, height = kernel.code.index(output_row * self.window.stride[0]) - geometry.load(), (geometry + 1).load()
        first = locate(kernel, image, [batch, top])

        def pointer(row: int) -> Pointer:
            inside = (top + row).is_below(height)
            return Pointer(inside.select((first + row * image.strides[1]).address, padding.address), first.element)

        return [[pointer(row) for row in line] for line in self.lines]

    def _combine(self, numbers: range, read: _Reader, per_lane: PerLane) -> list[Value]:
        """The results for these cells, which share their channels."""
        window, vectors, dtype = self.window, self.kernel.vectors, self.initial.dtype
        sums = dict.fromkeys(numbers, per_lane(self.initial, dtype))
        uses = [
            (tap.line, self.cells[number][0, 2] * window.stride[1] + tap.column * window.dilation[1], number, tap)
            for number in numbers
            for tap in self.taps
            if tap.row == self.cells[number][0, 1]
        ]
        for _, _, number, tap in sorted(uses, key=lambda use: use[:2]):  # so that an input is live only briefly
            value, total = read(number, tap), sums[number]
            if tap.weights is None:
                sums[number] = total + value if self.task.combine == "add" else total.maximum(value)
            elif self.dots:
                sums[number] = vectors.dot(total, value, per_lane(tap.weights, dtype))
            else:
                sums[number] = value.multiply_add(per_lane(tap.weights, dtype), total)
        return [self.task.finished(self.kernel, total, per_lane) for total in sums.values()]

    def _reader(self, sources: Sequence[Sequence[Pointer]], left: Index) -> _Reader:
        """Gives what a tap of a cell reads, loading each input once."""
        window, vectors = self.window, self.columns.vectors
        together = 2 if self.dots and vectors % 2 == 0 else 1  # interleaving two vectors costs little more than one
        loaded: dict[tuple[int, ...], list[Value]] = {}

        def read(number: int, tap: _Tap) -> Value:
            first, shift = number - number % together, tap.column * window.dilation[1]
            key = tap.line, first % vectors, self.cells[first][0, 2] * window.stride[1] + shift
            if key not in loaded:
                cells = np.concatenate(self.cells[first : first + together])
                loaded[key] = self._load(sources[tap.line], left, cells[:, 2] * window.stride[1] + shift, cells[:, 3])
            return loaded[key][number % together]

        return read

    def _load(self, line: Sequence[Pointer], left: Index, columns: Array, channels: Array) -> list[Value]:
        window, image, lanes = self.window, self.image, self.kernel.vectors.lanes
        spare = -len(columns) % lanes
        rows = [load_lanes(row, (columns * image.strides[2] + channels).tolist() + [None] * spare) for row in line]
        if self.dots:
            values = _interleave(rows, self.depth, lanes)
            fill = np.full(self.depth, self.fill, image.dtype).view(np.int32)[0]
        else:
            values, fill = [rows[0].convert(lane_type(image.dtype), unsigned=image.dtype.kind == "u")], self.fill
        last_left = (self.task.output.shape[2] - self.width) * window.stride[1] - window.before[1]
        if columns.min() >= window.before[1] and last_left + columns.max() < image.shape[2]:
            return values

        def inside(places: Array) -> Value:
            if isinstance(left, int):
                return self.kernel.code.constant(BIT.vector(lanes), np.isin(left + places, range(image.shape[2])))
            return (left.convert(I32).splat(lanes) + places.tolist()).is_below(image.shape[2])

        places = np.pad(columns, (0, spare), "edge").reshape(-1, lanes)
        return [inside(each).select(value, fill) for each, value in zip(places, values, strict=True)]

    def _choose_tile(self) -> tuple[Columns, int, int]:
        """The columns, rows and (merged) pixels in a row that take the fewest cycles."""
        _, height, width, channels = self.task.output.shape
        window, vectors, weighed = self.window, self.kernel.vectors, self.task.filter is not None
        contiguous = window.stride[1] * self.image.strides[2] == channels

        def cycles(choice: tuple[Columns, int, int]) -> float:
            columns, rows, across = choice
            (lines, taps), step, outputs = self.layout(rows), window.stride[1] * columns.merged, rows * across
            read = len({p * step + x * window.dilation[1] for p in range(across) for x in range(window.kernel[1])})
            loads = read * sum(map(len, lines)) * (1 if columns.merged == 1 else 1.3 if contiguous else 3)
            narrow = 1 if self.dots and columns.vectors % 2 == 0 else 2  # loads and stores of two vectors are one
            multiplies = max(across, 4 / rows) * len(taps) + 2 * outputs * self.dots
            each = columns.vectors * (multiplies + narrow * (0.35 * loads + 0.6 * outputs) + 2 * outputs) + 14
            from_l2 = across * window.stride[1] * sum(map(len, lines)) * self.image.dtype.itemsize / 4
            held = 2 * read * len(lines) if narrow == 1 else 0  # interleaved for the second vector, during the first
            each += 2 * max(0, held + outputs + 4 - vectors.registers)
            each += columns.vectors * (0.5 * len(taps) * weighed / (1 if self.dots else rows) + 2 * from_l2)
            return each * columns.blocks * ceil_div(height, rows) * ceil_div(width, across * columns.merged)

        choices = [
            (columns, rows, across)
            for columns in Columns.choices(channels, vectors.lanes, 3, width)
            if columns.vectors <= 1 + self.dots or columns.merged > 1
            for rows in range(1, min(height, 4) + 1)
            for free in [vectors.registers - 4 - weighed * min(rows, window.kernel[0]) * window.kernel[1]]
            for room in [min(free, _MOST_TAPS * rows // max(len(self.layout(rows)[1]), 1), 16)]
            for across in range(1, min(max(room // rows // columns.vectors, rows == 1), width // columns.merged) + 1)
        ]
        return min(choices, key=cycles)


def _interleave(rows: Sequence[Value], depth: int, lanes: int) -> list[Value]:
    """From rows of one or two vectors' channels, vectors whose 32-bit lanes each hold one element of every row.

    Moves across 128-bit blocks are dear, so each form has one, and leaves the rest to moves within a block.
    """
    count = rows[0].type.lanes
    rows = [*rows, *[rows[0].like(0)] * (depth - len(rows))]
    if count == lanes:
        joined = functools.reduce(Value.join, (first.join(second) for first, second in _pairs(rows)))
        words = joined.reinterpret(I32).shuffle(np.arange(lanes).reshape(depth, lanes // 4, -1).swapaxes(0, 1).ravel())
        within = np.arange(lanes * depth).reshape(-1, depth, 4).swapaxes(1, 2).ravel()
        return [words.reinterpret(rows[0].type.vector(0)).shuffle(within).reinterpret(I32)]

    # Each block gets four channels of the first vector and then four of the second.
    order = np.arange(count).reshape(2, -1, 4).swapaxes(0, 1).ravel()
    if depth == 4:
        zipped = np.stack([order, order + 2 * count], axis=1).ravel()
        # Without defined upper halves LLVM would load each row by a broadcast, which takes a vector pipe.
        padded = [row.join(row.like(0)).opaque() for row in rows]
        low, high = (first.shuffle(zipped, second).reinterpret(I16) for first, second in _pairs(padded))
    else:
        low, high = (row.shuffle(order) for row in rows)
    halves = np.arange(count).reshape(-1, 2, 4).swapaxes(0, 1).reshape(2, -1)
    return [low.shuffle(np.stack([half, half + count], axis=1).ravel(), high).reinterpret(I32) for half in halves]


def _pairs(rows: Sequence[Value]) -> Iterator[tuple[Value, Value]]:
    return zip(rows[::2], rows[1::2], strict=True)
