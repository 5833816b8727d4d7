"""Sums, extrema and the places of extrema, along one axis."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from ..ir import BIT, I32, Index, Pointer, Value
from ..kernel import Kernel
from ..lanes import GROUP, lane_type, load_lanes
from ..task import Task
from ..tiles import Cell, Grid, box, ceil_div, cell_offsets, cells_of, locate, store_tile

Reduction = Literal["add", "max", "min", "argmax", "argmin"]

_State = list[Value]
"""The result so far; for a place, the extreme value and then its position."""

_SHORT = 8
"""An axis up to this long is not worth spreading over the lanes."""


@frozen(eq=False, kw_only=True)
class Reduce(Task):
    """From [outer, inner, count], with any strides, to [outer, inner]."""

    reduction: Reduction

    def accepts_inputs(self) -> bool:
        return True

    def emit(self, kernel: Kernel) -> None:
        source, lanes = self.inputs[0], kernel.vectors.lanes
        outer, inner, count = source.shape
        along = source.strides[2] == 1 and count > _SHORT
        most = lanes if along else GROUP * lanes
        tile = (min(outer, lanes), 1) if inner == 1 else (1, ceil_div(inner, ceil_div(inner, most)))
        if tile[1] > lanes:
            tile = (1, min(inner, lanes * ceil_div(tile[1], lanes)))
        cells = cells_of(box(*tile), lanes)
        kernel.instructions = 3 * source.size / lanes + 20 * self.output.size * along
        with Grid((outer, inner), tile).shared_loop(kernel) as origin:
            first = locate(kernel, source, origin)
            results = [self._along(kernel, first, cells[0])] if along else self._across(kernel, first, cells)
            store_tile(kernel, self, origin, cells, results.__getitem__)

    def _across(self, kernel: Kernel, first: Pointer, cells: Sequence[Cell]) -> list[Value]:
        """Each lane has an output of its own."""
        source, lanes = self.inputs[0], kernel.vectors.lanes
        offsets = [cell_offsets(cell, source.strides[:2], lanes) for cell in cells]
        initial = self._initial(kernel)
        with kernel.code.loop(0, source.shape[2], initial * len(cells)) as step:
            row = first + step.index * source.strides[2]
            position = kernel.code.index(step.index).convert(I32).splat(lanes)
            states = [step.values[n * len(initial) :][: len(initial)] for n in range(len(cells))]
            pairs = zip(states, offsets, strict=True)
            step.values = [
                v for state, each in pairs for v in self._merge(state, [self._load(row, each), position], True)
            ]
        return step.values[len(initial) - 1 :: len(initial)]

    def _along(self, kernel: Kernel, first: Pointer, cell: Cell) -> Value:
        """The lanes share the axis, and are folded together for each output in turn."""
        code, source, lanes = kernel.code, self.inputs[0], kernel.vectors.lanes
        whole, rest = divmod(source.shape[2], lanes)
        initial = self._initial(kernel)
        results = kernel.scratch("int64", lanes).cast(initial[-1].type.vector(0))

        def term(row: Pointer, vector: Index) -> _State:
            positions = code.index(vector * lanes).convert(I32).splat(lanes) + list(range(lanes))
            return [self._load(row + vector * lanes, range(lanes)), positions]

        with code.loop(0, len(cell)) as output:
            row, state = first + output.index * source.strides[source.shape[1] > 1], initial
            if whole:
                with code.loop(0, whole, state) as step:
                    step.values = self._merge(step.values, term(row, step.index), in_order=True)
                state = step.values
            if rest:
                value, positions = term(row, whole)
                in_row = code.constant(BIT.vector(lanes), np.arange(lanes) < rest)
                state = self._merge(state, [in_row.select(value, initial[0]), positions], in_order=True)
            while (half := state[0].type.lanes // 2) > 0:
                low, high = ([value.shuffle(range(start, start + half)) for value in state] for start in (0, half))
                state = self._merge(low, high, in_order=False)
            (results + output.index).store(state[-1].lane(0))
        return results.load(lanes)

    def _load(self, pointer: Pointer, offsets: Any) -> Value:
        dtype = self.inputs[0].dtype
        return load_lanes(pointer, offsets).convert(lane_type(dtype), unsigned=dtype.kind == "u")

    def _initial(self, kernel: Kernel) -> _State:
        type = lane_type(self.inputs[0].dtype).vector(kernel.vectors.lanes)
        least, greatest = (-np.inf, np.inf) if type.is_float else (-(2 ** (type.bits - 1)), 2 ** (type.bits - 1) - 1)
        value = kernel.code.constant(type, {"add": 0, "max": least, "min": greatest}[self.reduction[-3:]])
        return [value, kernel.uniform(0, np.int32)] if self.reduction.startswith("arg") else [value]

    def _merge(self, state: _State, other: _State, in_order: bool) -> _State:
        """`in_order` promises that the other's positions come later."""
        if self.reduction == "add":
            return [state[0] + other[0]]
        better = other[0] > state[0] if self.reduction.endswith("max") else other[0] < state[0]
        if len(state) > 1 and not in_order:
            better |= other[0].equals(state[0]) & (other[1] < state[1])
        return [better.select(new, old) for old, new in zip(state, other, strict=False)]
