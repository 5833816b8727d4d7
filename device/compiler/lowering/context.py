"""The state of one graph's lowering, and the ways of making tasks that its rules share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from ....protocol.graph import Array, Shape, Tensor
from ..expressions import UNLIMITED, Apply, Expression, Load, lanewise
from ..ir import I32, Value
from ..kernel import Kernel
from ..kernels.elementwise import Elementwise
from ..kernels.reduce import Reduce, Reduction
from ..lanes import GROUP, Lanes, lane_type
from ..task import Task
from ..vector import Vectors
from ..views import Buffer, View, to_stored
from .arrangements import Arrangement, Padded, Pairs

BYTE_VALUES = np.arange(256, dtype=np.uint8)

_PARTS = 16
_WORTH_PARTS = 1 << 14
"""Elements for which a reduction in two rounds is quicker."""


class Lowering:
    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.tasks: list[Task] = []
        self.values: dict[Tensor, View | Arrangement | Padded] = {}
        self._tables: dict[Buffer, tuple[Buffer, Array]] = {}
        """Buffers whose every byte is a table's entry for the same byte of another buffer."""

    def add(self, task: Task) -> View:
        self.tasks.append(task)
        return task.output

    def view(self, tensor: Tensor) -> View:
        """The tensor's elements, with whatever strides they have."""
        value = self.values.get(tensor) or View.constant(to_stored(tensor.value))
        if isinstance(value, Arrangement):
            value = self.realize(value)
        elif isinstance(value, Padded):
            value = self.pad(value.view, value.pairs, View.constant(value.fill, value.view.dtype))
        self.values[tensor] = value
        return value

    def realize(self, arrangement: Arrangement) -> View:
        view, copies = arrangement.realize()
        self.tasks += copies
        return view

    def copy(self, view: View, dtype: Any = None) -> View:
        return self.add(Elementwise.copy(view, View.empty(dtype or view.dtype, view.shape)))

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def rows(self, view: View) -> View:
        """With a contiguous last axis, and no axis reversed."""
        return view if view.has_dense_rows and min(view.strides, default=0) >= 0 else self.copy(view)

    def reshape(self, view: View, *shape: int) -> View:
        return view.reshape(shape) or self.copy(view).reshaped(*shape)

    def pad(self, view: View, pairs: Pairs, fill: View, dtype: Any = None) -> View:
        """A copy with a border. `fill` is broadcast along the padded axes."""
        inner = padded = View.empty(dtype or view.dtype, Padded(view, pairs, None).shape)
        for axis, (before, after) in enumerate(pairs):
            end = before + view.shape[axis]
            for border in (inner.slice(axis, 0, before), inner.slice(axis, end, end + after)):
                if border.size:
                    self.add(Elementwise.copy(fill.broadcast(border.shape), border))
            inner = inner.slice(axis, before, end)
        self.add(Elementwise.copy(view, inner))
        return padded

    def evaluate(self, dtype: Any, build: Callable[..., Expression], *operands: View) -> View:
        """An element-wise task on broadcast operands. `build` gets an expression for each.

        The result lies in memory in the order of its first full operand, so that transposes around it cancel.
        """
        shape: Shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        order = memory_order(
            next((operand for operand in operands if operand.shape == shape), View.empty(dtype, shape))
        )
        loads = [Load(operand.broadcast(shape).transpose(*order)) for operand in operands]
        output = View.empty(dtype, [shape[axis] for axis in order])
        return self.add(Elementwise(output=output, expression=build(*loads))).transpose(*np.argsort(order))

    def map(self, dtype: Any, function: Callable[..., Value], *operands: View, limits: Any = UNLIMITED) -> View:
        """`function(kernel, *vectors)` of corresponding elements."""
        return self.evaluate(dtype, lambda *loads: lanewise(function, *loads, limits=limits), *operands)

    def reduce(self, view: View, axes: Sequence[int], reduction: Reduction) -> View:
        """In 32-bit or 64-bit elements. The reduced axes stay, with size 1."""
        kept = [axis for axis in range(len(view.shape)) if axis not in axes]
        shape = [1 if axis in axes else size for axis, size in enumerate(view.shape)]
        outer = int(np.prod([shape[axis] for axis in kept if axis < max(axes, default=0)]))
        inner = int(np.prod(shape)) // outer
        source = self.reshape(view.transpose(*kept, *axes), outer, inner, view.size // (outer * inner))
        if reduction.startswith("arg"):
            return self._reduce(source, reduction, np.int32).reshaped(*shape)
        dtype = np.int32 if lane_type(view.dtype) == I32 else view.dtype
        if outer < _PARTS and source.size >= _WORTH_PARTS * outer:
            source = self._reduce_parts(source, reduction, dtype)
        return self._reduce(source, reduction, dtype).reshaped(*shape)

    def _reduce(self, source: View, reduction: Reduction, dtype: Any) -> View:
        return self.add(Reduce(output=View.empty(dtype, source.shape[:2]), inputs=(source,), reduction=reduction))

    def _reduce_parts(self, source: View, reduction: Reduction, dtype: Any) -> View:
        """A first round for few outputs of many terms, with work for several threads and several whole vectors."""
        outer, inner, count = source.shape
        parts = max(n for n in range(1, _PARTS + 1) if count % n == 0)
        abreast = max(n for n in range(1, max(GROUP * self.vectors.lanes // inner, 1) + 1) if count // parts % n == 0)
        spread = source.reshaped(outer, inner, parts, count // parts // abreast, abreast).transpose(0, 2, 4, 1, 3)
        first = spread.reshape((outer * parts, abreast * inner, spread.shape[4]))
        if first is None or spread.shape[4] < _PARTS:
            return source
        return self._reduce(first, reduction, dtype).reshaped(outer, parts * abreast, inner).transpose(0, 2, 1)

    def origin(self, view: View) -> tuple[View, Array]:
        """For bytes: the earliest view that they are a function of, and that function's table."""
        buffer, table = self._tables.get(view.buffer, (view.buffer, BYTE_VALUES))
        return evolve(view, buffer=buffer), table

    def translate(self, view: View, table: Array) -> View:
        """Each byte's entry in a table of 256 bytes. Successive tables become one."""
        view, earlier = self.origin(view)
        table = table[earlier]
        if (table == BYTE_VALUES).all():
            return view
        output = self.evaluate(np.uint8, lambda source: Apply(_translator(table), (source,)), view)
        if self.tasks[-1].loads[0].is_whole:
            self._tables[output.buffer] = view.buffer, table
        return output


def memory_order(view: View) -> list[int]:
    """The axes from the greatest stride to the least. Those of size 1, and all of a broadcast view, stay in place."""
    long = [axis for axis, size in enumerate(view.shape) if size > 1]
    by_stride = iter(
        sorted(long, key=lambda axis: -abs(view.strides[axis])) if all(view.strides[a] for a in long) else long
    )
    return [next(by_stride) if axis in long else axis for axis in range(len(view.shape))]


def _translator(table: Array) -> Callable[[Lanes], Lanes]:
    low, high = int(table[0]), int(table[-1])
    entries = View.constant(table)

    def translate(source: Lanes) -> Lanes:
        kernel = source.kernel
        if (table == BYTE_VALUES ^ 128).all():
            packed = source.packed ^ -128
        elif (table == np.clip(BYTE_VALUES, low, high)).all():
            packed = source.packed.maximum(low, unsigned=True).minimum(high, unsigned=True)
        else:
            packed = kernel.vectors.look_up_bytes(kernel.pointer(entries), source.packed)
        return Lanes.of_bytes(kernel, packed, source.count)

    return translate


def look_up(kernel: Kernel, table: View, indexes: Value) -> Value:
    """Each lane's entry, in a table whose length is a power of two. Indexes wrap, so spare lanes are harmless."""
    entries = kernel.pointer(table).gather(indexes.opaque() & table.size - 1)
    return entries.convert(lane_type(table.dtype), unsigned=table.dtype.kind == "u")
