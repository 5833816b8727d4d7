"""From an operation to the passes that an Ethos-U makes for it, and so to its cost."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ....protocol.graph import ABSENT, Node, Tensor
from ....protocol.operations.binary import Binary
from ....protocol.operations.convolution import Conv2D, DepthwiseConv2D, TransposeConv
from ....protocol.operations.lstm import Lstm
from ....protocol.operations.matrix import BatchMatmul, FullyConnected
from ....protocol.operations.movement import Joining, Pad, Splitting, Transpose
from ....protocol.operations.pooling import MaxPool2D, Pool
from ....protocol.operations.reduction import ArgExtremum, Mean, Reduction
from ....protocol.operations.resize import Resize, ResizeNearestNeighbor
from ...contract import Cost
from ..work import Sort, steps, work
from .hardware import BRICK, Map, Pass, Unit, Volume
from .layout import Layout, is_flattened, volume
from .timing import time_pass

_WEIGHT_SAMPLE = 4096
_SOFTMAX_ROW_PASSES = 22
"""The reciprocal of each row's sum, by Newton's method in fixed point."""


def ethos_cost(layout: Layout, node: Node[Any]) -> Cost:
    cycles = waiting = useful = issued = 0.0
    for job in _Lowering(layout, node).passes():
        timing = time_pass(layout.npu, job._replace(repeats=1))
        cycles += timing.cycles * job.repeats
        waiting += timing.cycles * job.repeats * (timing.memory > timing.compute)
        useful += timing.useful_macs * job.repeats
        issued += timing.issued_macs * job.repeats
    bound = "memory" if 2 * waiting > cycles else "compute"
    return Cost(cycles / layout.npu.clock_mhz, bound, 1 - useful / issued if issued else 0.0)


def _squared(rows: int) -> tuple[int, int]:
    """Rows laid out as an image, which fills the MAC array in both directions."""
    width = min(max(math.isqrt(rows), min(rows, 4)), 16) or 1
    return -(-rows // width), width


class _Lowering:
    def __init__(self, layout: Layout, node: Node[Any]) -> None:
        self.layout, self.node, self.kind = layout, node, node.kind
        self.rates = layout.npu.output_cycles
        operation = node.operation
        self.inputs = [layout.map(*pair) for pair in zip(node.inputs, operation.inputs, strict=True)]
        self.outputs = [layout.map(*pair) for pair in zip(node.outputs, operation.outputs, strict=True)]
        self.output = self.outputs[0]
        self.input = self.inputs[0] if self.inputs else self.output
        self.least_rate = self.rates.table if layout.applies_table(node) else 0.0

    def passes(self) -> Iterable[Pass]:
        by_name = {"SOFTMAX": self.softmax, "PRELU": self.prelu, "SQUARED_DIFFERENCE": self.squared_difference}
        by_class: dict[Any, Callable[[], Iterable[Pass]]] = {
            (Conv2D, DepthwiseConv2D): self.convolution,
            TransposeConv: self.transposed_convolution,
            FullyConnected: self.fully_connected,
            BatchMatmul: self.matrix_product,
            Pool: self.pool,
            Binary: self.binary,
            Mean: self.mean,
            (Reduction, ArgExtremum): self.reduction,
            Resize: self.resize,
            Transpose: self.transpose,
            (Joining, Pad): self.join,
            Splitting: self.split,
            Lstm: self.lstm,
        }
        by_kind = (lower for kinds, lower in by_class.items() if isinstance(self.kind, kinds))
        return (by_name.get(self.kind.name) or next(by_kind, self.other))()

    # Building blocks

    def compressed(self, weights: Tensor) -> int:
        """Weights are entropy-coded, so sparse or narrow ones are fetched sooner."""
        if not weights.is_constant or weights.dtype.itemsize != 1 or not weights.size:
            return weights.nbytes
        sample = weights.value.reshape(-1)[:: weights.size // _WEIGHT_SAMPLE | 1]
        shares = np.bincount(sample.view(np.uint8)) / sample.size
        bits = -float(shares[shares > 0] @ np.log2(shares[shares > 0]))
        return math.ceil(weights.size * max(bits, 0.25) / 8 * self.layout.npu.weight_coding_overhead)

    def sliding(self, unit: Unit, source: Map, output: Map, **details: Any) -> Pass:
        rate = self.rates.multiply if source.itemsize == 2 and unit is not Unit.POOL else self.rates.plain
        return Pass(unit, (source,), output, max(rate, self.least_rate), **details)

    def copy(self, source: Map, output: Map, size: Volume | None = None) -> Pass:
        size = size or output.volume
        return Pass(Unit.POOL, (source._replace(volume=size),), output._replace(volume=size), self.rates.plain)

    def elementwise(self, rate: float, output: Map, *inputs: Map, repeats: int = 1) -> Pass:
        rate = self.rates.int32 if inputs[0].itemsize == 4 else rate
        return Pass(Unit.ELEMENTWISE, inputs, output, max(rate, self.least_rate), repeats=repeats)

    def wide(self, size: Volume, linear: bool = False) -> Map:
        return self.layout.scratch(size, 4, linear)

    def product(self, source: Map, weights: Tensor, output: Map, rows: int = 1, repeats: int = 1) -> Pass:
        units, depth = weights.shape[0], weights.shape[-1]
        plane = _squared(rows)
        source = source._replace(volume=(*plane, depth), linear=source.linear or rows > 1)
        output = output._replace(volume=(*plane, units), linear=output.linear or rows > 1)
        return self.sliding(Unit.CONVOLUTION, source, output, weight_bytes=self.compressed(weights), repeats=repeats)

    # Operations

    def convolution(self) -> Iterator[Pass]:
        node, window = self.node, self.kind.window(self.node)
        # The hardware dilates by 2 at most. Beyond that, the kernel is filled with zeros.
        dilation = tuple(2 - gap % 2 for gap in window.dilation)
        kernel = tuple((span - 1) // gap + 1 for span, gap in zip(window.span, dilation, strict=True))
        # A depthwise convolution of one channel is an ordinary one.
        is_depthwise = isinstance(self.kind, DepthwiseConv2D) and node.input.shape[3] > 1
        groups = self.kind.groups(node) if isinstance(self.kind, Conv2D) else 1
        source, output = (
            side._replace(volume=(*side.volume[:2], side.volume[2] // groups)) for side in (self.input, self.output)
        )
        if window.taps == 1 and node.input.shape[1:3] == (1, 1) and groups == 1 and not is_depthwise:
            source, output = (
                side._replace(volume=(*_squared(node.input.shape[0]), side.volume[2])) for side in (source, output)
            )
        yield self.sliding(
            Unit.DEPTHWISE if is_depthwise else Unit.CONVOLUTION,
            source,
            output,
            kernel=kernel,
            stride=tuple(min(step, 3) for step in window.stride),
            dilation=dilation,
            weight_bytes=-(-self.compressed(node.inputs[1]) // groups),
            repeats=groups,
        )

    def transposed_convolution(self) -> Iterator[Pass]:
        window = self.kind.window(self.node)
        details = {"kernel": window.kernel, "weight_bytes": self.compressed(self.node.inputs[1])}
        yield self.sliding(Unit.CONVOLUTION, self.input, self.output, upscale=max(window.stride), **details)

    def fully_connected(self) -> Iterable[Pass]:
        weights, rows = self.node.inputs[1], self.kind.rows(self.node)
        if weights.is_constant:
            return [self.product(self.input, weights, self.output, rows)]
        return self.column_by_column((1, rows, weights.shape[1]), weights.shape[0])

    def matrix_product(self) -> Iterator[Pass]:
        for operand, turned in zip(self.inputs, (self.kind.transpose_left, not self.kind.transpose_right), strict=True):
            if turned:
                yield Pass(Unit.TRANSPOSE, (operand,), self.layout.scratch(operand.volume, 1, linear=True), 0)
        batch, rows, columns = self.output.volume
        yield from self.column_by_column((batch, rows, self.kind.depth(self.node)), columns)

    def column_by_column(self, left: Volume, columns: int) -> Iterator[Pass]:
        """The array takes only packed weights, so each column is a multiplication and a sum over channels."""
        source = self.input._replace(volume=left, linear=True)
        products = Map(left, 4, external=self.layout.npu.activations == "external", linear=True)
        column = self.inputs[1]._replace(volume=(1, 1, 1))
        yield self.elementwise(self.rates.multiply, products, source, column, repeats=columns)._replace(
            interleaved=True
        )
        sums = self.output._replace(volume=(*left[:2], 1), linear=True)
        yield self.sliding(Unit.CHANNEL_SUM, products._replace(itemsize=1), sums, repeats=columns, interleaved=True)

    def pool(self) -> Iterator[Pass]:
        window = self.kind.window(self.node)
        stride = tuple(min(step, 3) if size > 1 else 1 for step, size in zip(window.stride, window.output, strict=True))
        job = self.sliding(Unit.POOL, self.input, self.output, kernel=window.kernel, stride=stride)
        yield job._replace(rate=max(self.rates.max_pool, self.least_rate)) if isinstance(self.kind, MaxPool2D) else job

    def binary(self) -> Iterator[Pass]:
        rate = {"ADD": self.rates.add, "SUB": self.rates.add, "MUL": self.rates.multiply}.get(self.kind.name)
        maps = [self.output, *self.inputs]
        if is_flattened(self.node):
            size = (*_squared(-(-self.node.output.size // BRICK)), BRICK)
            maps = [one._replace(volume=size) if math.prod(one.volume) > 1 else one for one in maps]
        yield self.elementwise(rate or self.rates.plain, *maps)

    def prelu(self) -> Iterator[Pass]:
        node, rates, (source, slopes) = self.node, self.rates, self.inputs
        alpha, inner = node.inputs[1], self.layout.scratch(self.output.volume, source.itemsize)
        if alpha.is_constant and alpha.size and alpha.value.min() == alpha.value.max():
            yield self.copy(source, self.output)
            return
        yield self.elementwise(rates.multiply, inner, source, slopes)
        if alpha.is_constant and alpha.size and (float(alpha.value.max()) - alpha.zero_point) * alpha.scale <= 1:
            if node.input.quantization != node.output.quantization:
                yield self.elementwise(rates.multiply, inner, source)
            yield self.elementwise(rates.plain, self.output, inner, source)
        else:
            yield self.elementwise(rates.plain, inner, source)
            yield self.copy(source, inner)
            yield self.elementwise(rates.add, self.output, inner, inner)

    def squared_difference(self) -> Iterator[Pass]:
        for source in self.inputs:
            widened = self.wide(source.volume, source.linear)
            yield self.copy(source, widened)
            yield self.elementwise(0, self.wide(source.volume), widened)
        inner = self.wide(self.output.volume)
        yield self.elementwise(0, inner, inner, inner)
        yield self.elementwise(0, inner, inner)
        yield self.elementwise(0, self.output, inner)

    def softmax(self) -> Iterator[Pass]:
        source = self.input._replace(linear=True)
        height, width, depth = size = source.volume
        rows = height * width
        inner, sums = self.wide(size, linear=depth < BRICK // 2), self.wide((height, width, 1), linear=True)
        yield from self.along_rows(source, rows, depth, 1)
        yield self.elementwise(self.rates.table, inner, source, self.layout.scratch((height, width, 1), 1, True))
        yield self.elementwise(0, self.wide(size, linear=True), inner)
        yield self.sliding(Unit.CHANNEL_SUM, self.wide(size, linear=True), sums)
        per_row = self.wide((*_squared(-(-rows // BRICK)), BRICK))
        yield self.elementwise(
            0, per_row, per_row, per_row._replace(volume=(1, 1, 1), external=True), repeats=_SOFTMAX_ROW_PASSES
        )
        yield self.elementwise(0, inner, inner, sums)
        yield self.elementwise(0, inner, Map((1, 1, depth), 4, external=True, linear=True), sums)
        yield self.elementwise(0, self.output, inner, sums)

    def along_rows(self, source: Map, rows: int, length: int, depth: int, unit: Unit = Unit.POOL) -> Iterator[Pass]:
        """Reduce the middle axis of [rows, length, depth], with a window as long as the axis."""
        source = source._replace(volume=(rows, length, depth), linear=source.linear or depth != source.volume[2])
        yield self.sliding(
            unit, source, self.layout.scratch((rows, 1, depth), source.itemsize, True), kernel=(1, length)
        )

    def mean(self) -> Iterator[Pass]:
        shape, axes = self.node.input.shape, self.kind.reduced_axes(self.node)
        if len(shape) == 4 and axes == (1, 2):
            yield self.sliding(Unit.DEPTHWISE, self.input, self.wide(self.output.volume), kernel=shape[1:3])
        else:
            depth = math.prod(shape[max(axes, default=0) + 1 :])
            count = self.kind.count(self.node)
            yield from self.along_rows(
                self.input, math.prod(shape) // max(count * depth, 1), count, depth, Unit.DEPTHWISE
            )
        yield self.elementwise(0, self.output, self.wide(self.output.volume))

    def reduction(self) -> Iterator[Pass]:
        shape = list(self.node.input.shape)
        is_search = isinstance(self.kind, ArgExtremum)
        if is_search:  # each value is first joined with its index, in 16 bits
            yield self.sliding(Unit.DEPTHWISE, self.input, self.layout.scratch(self.input.volume, 2, True))
        for axis in [len(shape) - 1] if is_search else self.kind.reduced_axes(self.node):
            rows, length, depth = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
            if self.kind.name != "SUM":
                yield from self.along_rows(
                    self.input._replace(itemsize=self.input.itemsize + is_search), rows, length, depth
                )
            elif depth > 1:
                yield from self.along_rows(self.input, rows, length, depth, Unit.DEPTHWISE)
            else:
                source = self.input._replace(volume=volume(tuple(shape[: axis + 1])))
                yield self.sliding(Unit.CHANNEL_SUM, source, self.output._replace(volume=(*source.volume[:2], 1)))
            shape[axis] = 1
        if is_search:  # a table takes the index out again, and it is widened
            indexes = self.layout.scratch((*self.input.volume[:2], 1), 2, linear=True)
            yield self.copy(indexes, indexes)
            yield self.copy(indexes, self.output._replace(itemsize=2), indexes.volume)

    def resize(self) -> Iterator[Pass]:
        source, output = self.input, self.output
        height, width, depth = source.volume
        factor = round(max(output.volume[0] / max(height, 1), output.volume[1] / width))
        if (height, width) == (1, 1) or factor <= 1:
            yield self.elementwise(self.rates.add, output, source, output._replace(external=True, linear=True))
        elif self.kind.half_pixel_centers and not isinstance(self.kind, ResizeNearestNeighbor):
            # Each of the four phases of the output is a 2x2 depthwise convolution of the input with its edge repeated.
            framed = self.layout.scratch((height + 2, width + 2, depth), source.itemsize, linear=True)
            yield self.copy(source, framed)
            phase = output._replace(linear=True)
            yield self.sliding(Unit.DEPTHWISE, framed, phase, kernel=(2, 2), weight_bytes=depth, repeats=4)
        else:
            for _ in range(factor.bit_length() - 2):
                doubled = source._replace(volume=(2 * source.volume[0], 2 * source.volume[1], depth), external=False)
                yield self.sliding(Unit.POOL, source, doubled, upscale=2)
                source = doubled
            side = 1 if isinstance(self.kind, ResizeNearestNeighbor) else factor
            yield self.sliding(Unit.POOL, source, output, kernel=(side, side), upscale=2)

    def transpose(self) -> Iterator[Pass]:
        """One pass swaps two of three axes, so a rotation takes two."""
        shape = self.node.input.shape
        order = [axis for axis in self.kind.order(len(shape)) if shape[axis] > 1]
        moved = sum(axis != place for axis, place in zip(order, sorted(order), strict=True))
        source, output = self.input._replace(linear=True), self.output._replace(linear=True)
        if moved > 2:
            between = self.layout.scratch(source.volume, source.itemsize, linear=True)
            yield Pass(Unit.TRANSPOSE, (source,), between, 0)
            source = between._replace(volume=output.volume)
        if moved:
            yield Pass(Unit.TRANSPOSE, (source,), output._replace(volume=source.volume), 0)

    def join(self) -> Iterator[Pass]:
        for at, source in enumerate(self.inputs):
            if not self.layout.is_absorbed(self.node, at):
                yield self.copy(source, self.output, source.volume)
        if isinstance(self.kind, Pad) and not self.layout.is_absorbed(self.node, -1):
            shape, zeros = self.node.output.shape, self.output._replace(external=True, linear=True)
            for axis, margins in enumerate(self.kind.paddings):
                for cells in filter(None, margins):
                    yield self.copy(zeros, self.output, volume((*shape[:axis], cells, *shape[axis + 1 :])))

    def split(self) -> Iterator[Pass]:
        for at, output in enumerate(self.outputs):
            if not self.layout.is_absorbed(self.node, at):
                yield self.copy(self.input, output)

    def lstm(self) -> Iterator[Pass]:
        """It is unrolled over time and batch, with the state in the arena."""
        operands = self.kind.operands([None if tensor is ABSENT else tensor for tensor in self.node.inputs])
        count, size = steps(self.node), (1, 1, operands.cell.shape[-1])
        state, gate = Map(size, 1, self.layout.npu.activations == "external", linear=True), Map(size, 2)
        for weights in operands.gates.values():
            yield self.product(self.input._replace(linear=True), weights.weights, gate, repeats=count)
            yield self.product(state, weights.recurrent, gate, repeats=count)
        cell = state._replace(itemsize=2)
        yield self.elementwise(self.rates.table, gate, gate, gate, repeats=8 * count)
        yield self.copy(gate, gate)._replace(repeats=3 * count)
        yield self.copy(cell, cell)._replace(repeats=4 * count)

    def other(self) -> Iterator[Pass]:
        if self.layout.is_absorbed(self.node):
            return
        sort, amount = work(self.node)
        if self.kind.name in ("ABS", "NEG"):
            yield self.elementwise(self.rates.plain, self.output, self.input)
            return
        # What the hardware has no pass for is estimated as a copy for each time that an output element is touched.
        touches = max(amount // max(self.node.output.size, 1), 1) if sort is not Sort.RELABEL else 1
        yield self.copy(self.input, self.output)._replace(repeats=touches)
