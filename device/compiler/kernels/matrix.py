"""Direct convolution without padding, which is also every matrix product.

A tile is some pixels by some vectors of output channels, held in registers. The taps of a kernel row are one run of
contiguous input. Each step takes the next 32 bits of every pixel's run (one float, or four bytes), broadcasts them,
and multiplies them with a vector of weights for each vector of channels.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

import numpy as np
from attrs import evolve, frozen

from ....protocol.graph import Array, Shape
from ..ir import BIT, F32, I32, Index, Pointer, Value
from ..kernel import Kernel
from ..tiles import Grid, advance, box, ceil_div, locate, store_tile
from ..views import coalesced_shape
from .channels import ChannelConstants
from .matrix_tiles import L1_SHARE, Runs, choose_tile
from .weighted import WeightedTask, in_parts

_L2_SHARE = 128 << 10
_UNROLLED_STEPS = 4


@frozen(eq=False, kw_only=True)
class Matrix(WeightedTask):
    """`inputs[0]` is an image. Weights that arrive at run time are `inputs[1]`, [batch, step, channel, depth]."""

    filter: Array | None = None
    """[output channel, height, width, input channel]. Floats may have one for each batch, along a further axis."""
    stride: Shape = (1, 1)
    dilation: Shape = (1, 1)

    def accepts_inputs(self) -> bool:
        return self.inputs[0].has_dense_rows and all(view.is_dense for view in self.inputs[1:])

    def band(self, first: int, last: int) -> Self | None:
        if self.filter is None or self.filter.ndim > 4:
            return None
        end = (last - 1) * self.stride[0] + (self.filter.shape[1] - 1) * self.dilation[0] + 1
        rows = self.inputs[0].slice(1, first * self.stride[0], end)
        return evolve(self.map_output(lambda view: view.slice(1, first, last)), inputs=(rows,))

    def emit(self, kernel: Kernel) -> None:
        _Generator(self, kernel).emit()


class _Generator:
    def __init__(self, task: Matrix, kernel: Kernel) -> None:
        self.kernel, image = kernel, task.inputs[0]
        self.is_float = image.dtype.kind == "f"
        self.word = F32 if self.is_float else I32
        channels = task.output.shape[3]

        # Pixel axes that follow on in every view become one, so that tiles need not stop at the end of a row.
        batch, row, column = image.strides[:3]
        corners = evolve(
            image, shape=task.output.shape[:3], strides=(batch, row * task.stride[0], column * task.stride[1])
        )
        pixels = corners.shape
        if task.filter is not None and task.filter.ndim == 4:
            pixels = (1, 1, *coalesced_shape(pixels, [corners, task.output, *task.loads]))[-3:]
        self.task = task.map_output(lambda view: view.reshaped(*pixels, channels))
        self.corners = corners.reshaped(*pixels)

        runs = _runs(task, 1 if self.is_float else kernel.vectors.dot_depth)
        # Weights of zero would spread a float's infinities to the next pixel.
        may_widen = not self.is_float and task.filter is not None and self.corners.strides[2] > 0
        self.tile = tile = choose_tile(kernel.vectors, self.corners, channels, runs, may_widen, task.filter is not None)
        self.columns, self.runs = tile.columns, tile.runs
        # Threads share the pixels of each batch that has a filter of its own, as they do in the kernels around it.
        self.filters = len(task.filter) if task.filter is not None and task.filter.ndim > 4 else 1
        self.grid = Grid((pixels[0] // self.filters, *pixels[1:]), (1, tile.rows, tile.across * self.columns.merged))
        self.pixels = box(1, tile.rows, tile.across) * (1, 1, self.columns.merged)
        self.constants = ChannelConstants(kernel, self.columns)

        self.bias = task.bias
        self.parts: list[Array] = []
        if task.filter is not None:
            if self.is_float:
                filters = task.filter.reshape(-1, *task.filter.shape[-4:])
                self.parts = [np.concatenate([self._packed(filter, runs.length) for filter in filters])]
            else:
                self.bias = task.initial_sums(kernel, task.filter.sum(axis=(1, 2, 3), dtype=np.int64))
                self.parts = [
                    self._packed(part, runs.length) for part in in_parts(task.filter, kernel.vectors.dot_weights)
                ]

    def _packed(self, weights: Array, run_length: int) -> Array:
        """As [block, step, vector, lane] of 32-bit words."""
        columns, runs = self.columns, self.runs
        spread = np.zeros(
            (columns.merged, len(weights), math.prod(runs.counts), runs.steps_each * runs.depth), weights.dtype
        )
        for pixel in range(columns.merged):
            start = 0 if self.tile.blended else pixel * self.corners.strides[2]
            spread[pixel, :, :, start : start + run_length] = weights.reshape(len(weights), -1, run_length)
        words = spread.view(np.int32).reshape(-1, runs.steps)
        return np.ascontiguousarray(words[columns.numbers].transpose(0, 3, 1, 2))

    def emit(self) -> None:
        kernel, columns = self.kernel, self.columns
        count, tiles = len(self.pixels), self.filters * self.grid.size
        kernel.instructions = tiles * columns.blocks * count * columns.vectors * (2 * self.runs.steps + 10)
        with kernel.code.loop(0, self.filters) as filter, self._tiles_and_blocks() as (tile, block):
            origin = self.grid.origin(tile)
            origin[0] += filter.index
            per_lane = self.constants.of_block(block)
            source = locate(kernel, self.corners, origin)
            sums = [lanes(self.bias, self.bias.dtype) for lanes in per_lane] * count
            sums = self._sum_runs(sums, source, *self._weights(origin, block), self._prefetch_distance(tile))
            if len(self.parts) > 1:
                sums = self._sum_outliers(sums, source, block)
            for vector, lanes in enumerate(per_lane):  # a vector at a time, so that few constants are live
                sums[vector :: columns.vectors] = [
                    self.task.finished(kernel, s, lanes) for s in sums[vector :: columns.vectors]
                ]
            store_tile(kernel, self.task, [*origin, columns.start(block)], columns.cells(self.pixels), sums.__getitem__)

    @contextmanager
    def _tiles_and_blocks(self) -> Iterator[tuple[Index, Index]]:
        """Unless all the weights stay in L1, each block's are used on as many tiles as stay in L2."""
        kernel, code, tiles, blocks = self.kernel, self.kernel.code, self.grid.size, self.columns.blocks
        weight_bytes = 4 * self.runs.steps * self.columns.numbers.size
        image, output = self.task.inputs[0], self.task.output
        image_bytes = image.size * image.dtype.itemsize // self.filters
        share_blocks = (
            blocks > tiles
            if tiles < 4
            else blocks > 3 and weight_bytes > 2 * (image_bytes + output.size // self.filters)
        )
        kernel.work = blocks if share_blocks else tiles
        first_block, last_block = (kernel.begin, kernel.end) if share_blocks else (0, blocks)
        first, last = (0, tiles) if share_blocks else (kernel.begin, kernel.end)
        chunk = max(1, _L2_SHARE * tiles // image_bytes)

        if weight_bytes <= L1_SHARE or blocks == 1:
            with code.loop(first, last) as tile, code.loop(first_block, last_block) as block:
                yield tile.index, block.index
        elif chunk >= tiles:
            with code.loop(first_block, last_block) as block, code.loop(first, last) as tile:
                yield tile.index, block.index
        else:
            with code.loop(0, (last - first + chunk - 1) // chunk) as part, code.loop(first_block, last_block) as block:
                start = code.index(first + part.index * chunk)
                with code.loop(start, (start + chunk).minimum(last)) as tile:
                    yield tile.index, block.index

    def _prefetch_distance(self, tile: Index) -> Index | None:
        """Words from a step's weights to a line of the next block's. Successive tiles take its lines in turn."""
        if not self.parts or self.parts[0].nbytes <= L1_SHARE or self.grid.size < 2:
            return None
        step_words = self.parts[0][0, 0].size
        return self.parts[0][0].size + tile % ceil_div(step_words, 16) * 16

    def _weights(self, origin: Sequence[Index], block: Index) -> tuple[Pointer, int]:
        """Where the block's weights start, and the words from one step's to the next."""
        if self.parts:
            packed = self.parts[0]
            if self.filters > 1:
                block += origin[0] * self.columns.blocks
            return self.kernel.table(packed).cast(self.word) + block * packed[0].size, packed[0, 0].size
        weights = self.task.inputs[1]
        start = locate(self.kernel, weights, [origin[0] if weights.shape[0] > 1 else 0, 0, self.columns.start(block)])
        return start.cast(self.word), weights.shape[2]

    def _step(self, sums: Sequence[Value], source: Pointer, weights: Pointer) -> list[Value]:
        vectors = self.kernel.vectors
        factors = [(weights + vector * vectors.lanes).load(vectors.lanes) for vector in range(self.columns.vectors)]
        totals, result = iter(sums), []
        for offset in self.pixels @ self.corners.strides:
            words = [
                (source + offset + pixel * self.corners.strides[2]).cast(self.word).load().splat(vectors.lanes)
                for pixel in range(self.columns.merged if self.tile.blended else 1)
            ]
            for factor, lane_pixels, total in zip(factors, self.tile.lane_pixels, totals, strict=False):
                word = words[lane_pixels[0]]
                for pixel in range(lane_pixels[0] + 1, lane_pixels[-1] + 1):
                    word = word.code.constant(BIT.vector(vectors.lanes), lane_pixels == pixel).select(
                        words[pixel], word
                    )
                result.append(word.multiply_add(factor, total) if self.is_float else vectors.dot(total, word, factor))
        return result

    def _sum_runs(
        self, sums: list[Value], source: Pointer, weights: Pointer, step_words: int, ahead: Index | None
    ) -> list[Value]:
        runs = self.runs
        axes = [*zip(runs.counts, runs.strides, strict=True), (runs.steps_each, runs.depth)]
        # Short inner axes are unrolled, and the rest become loops.
        looped = next(n for n in range(len(axes) + 1) if math.prod(size for size, _ in axes[n:]) <= _UNROLLED_STEPS)
        unrolled = math.prod(size for size, _ in axes[looped:])
        loops = []
        with ExitStack() as stack:
            for level, (size, stride) in enumerate(axes[:looped]):
                loops.append(stack.enter_context(self.kernel.code.loop(0, size, sums)))
                sums, index = loops[-1].values, loops[-1].index
                source = advance(source, [index], [stride])
                weights += index * (step_words * math.prod(size for size, _ in axes[level + 1 :]))
            for step, offset in enumerate(runs.offsets[:unrolled]):
                if ahead is not None:
                    (weights + ahead + step * step_words).prefetch()
                sums = self._step(sums, source + offset, weights + step * step_words)
            for loop in loops:
                loop.values = sums
        return sums

    def _sum_outliers(self, sums: list[Value], source: Pointer, block: Index) -> list[Value]:
        """Repeat the few steps whose weights did not fit one part."""
        kernel, rest = self.kernel, np.concatenate(self.parts[1:], axis=1)
        blocks, steps = np.nonzero(rest.any(axis=(2, 3)))
        starts = kernel.table(np.searchsorted(blocks, np.arange(len(rest) + 1)), np.int64) + block
        offsets = kernel.table(self.runs.offsets[steps % self.runs.steps], np.int64)
        weights = kernel.table(rest[blocks, steps])
        with kernel.code.loop(starts.load(), (starts + 1).load(), sums, may_be_empty=True) as extra:
            found = source + (offsets + extra.index).load()
            extra.values = self._step(extra.values, found, weights + extra.index * rest[0, 0].size)
        return extra.values


def _runs(task: Matrix, depth: int) -> Runs:
    image = task.inputs[0]
    channels = image.shape[3]
    height, width = (1, 1) if task.filter is None else task.filter.shape[-3:-1]
    down, across = image.strides[1] * task.dilation[0], image.strides[2] * task.dilation[1]
    if across != channels and width > 1:
        return Runs((height, width), (down, across), channels, depth)
    if down != width * channels and height > 1:
        return Runs((height,), (down,), width * channels, depth)
    return Runs((), (), height * width * channels, depth)
