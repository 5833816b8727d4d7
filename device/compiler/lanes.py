"""Moving elements between memory and vector lanes, for any pattern of addresses known at compile time."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .ir import F32, I8, I32, I64, Pointer, Type, Value
from .kernel import Kernel

Offsets = Sequence[int | None]
"""For each lane, its element's distance from a pointer; None for a lane that has no element."""

GROUP = 4
"""Vectors of 32-bit lanes that pack into one of bytes."""


def lane_type(dtype: np.dtype[Any]) -> Type:
    """What elements are computed in."""
    return F32 if dtype.kind == "f" else I64 if dtype.itemsize == 8 else I32


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def load_lanes(pointer: Pointer, offsets: Offsets) -> Value:
    """Load the fewest windows that cover the offsets, and shuffle them into place. May read past the last one."""
    width = len(offsets)
    wanted = {lane: offset for lane, offset in enumerate(offsets) if offset is not None}
    if not wanted:
        return pointer.base.code.undefined(pointer.element.vector(width))
    distinct = sorted(set(wanted.values()))
    if len(distinct) == 1:
        return (pointer + distinct[0]).load().splat(width)

    result: Value | None = None
    while distinct:
        start = distinct[0]
        covered = [offset for offset in distinct if offset < start + width]
        distinct = distinct[len(covered) :]
        lanes = {lane: offset - start for lane, offset in wanted.items() if start <= offset <= covered[-1]}
        if len(lanes) == 1 and result is not None:
            result = result.with_lane(next(iter(lanes)), (pointer + start).load())
            continue
        window = (pointer + start).load(_power_of_two(covered[-1] - start + 1))
        placed = window.shuffle(lanes.get(lane, -1) for lane in range(width))
        result = placed if result is None else result.shuffle((i + width * (i in lanes) for i in range(width)), placed)
    assert result is not None
    return result


def store_lanes(pointer: Pointer, offsets: Offsets, value: Value) -> None:
    """Write exactly the lanes that have an element, in as few stores of whole powers of two as it takes."""
    lane = 0
    while lane < len(offsets):
        start, count = offsets[lane], 1
        if start is not None:
            while lane + count < len(offsets) and offsets[lane + count] == start + count:
                count += 1
            count = 1 << (count.bit_length() - 1)
            (pointer + start).store(value.shuffle(range(lane, lane + count)) if count > 1 else value.lane(lane))
        lane += count


class Lanes:
    """Up to four vectors' worth of elements, as `parts` of 32-bit lanes or, if they are bytes, `packed` in one vector.

    Each form is made only when it is asked for, so that a clamp can be left to the saturation of a pack.
    """

    def __init__(
        self, kernel: Kernel, count: int, parts: Callable[[], Sequence[Value]], packed: Callable[[], Value]
    ) -> None:
        self.kernel, self.count, self._parts, self._packed = kernel, count, parts, packed

    @cached_property
    def parts(self) -> Sequence[Value]:
        return self._parts()

    @cached_property
    def packed(self) -> Value:
        return self._packed()

    @staticmethod
    def of(kernel: Kernel, parts: Sequence[Value], limits: tuple[Any, Any] = (-np.inf, np.inf)) -> "Lanes":
        """Computed values, to be clamped to `limits`."""
        low, high = limits

        def pack() -> Value:
            packed = kernel.vectors.pack_bytes([*parts, *[parts[-1]] * (GROUP - len(parts))])
            packed = packed.maximum(low, unsigned=True) if low > 0 else packed
            return packed.minimum(high, unsigned=True) if high < 255 else packed

        return Lanes(kernel, len(parts), lambda: [part.clamp(low, high) for part in parts], pack)

    @staticmethod
    def of_bytes(kernel: Kernel, packed: Value, count: int) -> "Lanes":
        width = kernel.vectors.lanes
        quarters = (packed.shuffle(range(part * width, (part + 1) * width)) for part in range(count))
        return Lanes(
            kernel, count, lambda: [quarter.convert(I32, unsigned=True) for quarter in quarters], lambda: packed
        )

    @staticmethod
    def load(kernel: Kernel, pointer: Pointer, dtype: np.dtype[Any], cells: Sequence[Offsets]) -> "Lanes":
        def parts() -> list[Value]:
            return [load_lanes(pointer, cell).convert(lane_type(dtype), unsigned=dtype.kind == "u") for cell in cells]

        if pointer.element != I8:
            return Lanes.of(kernel, parts())
        return Lanes(kernel, len(cells), parts, lambda: load_lanes(pointer, _joined(cells)))

    def store(self, pointer: Pointer, cells: Sequence[Offsets]) -> None:
        if pointer.element == I8:
            store_lanes(pointer, _joined(cells), self.packed)
        else:
            for cell, part in zip(cells, self.parts, strict=True):
                store_lanes(pointer, cell, part.convert(pointer.element))


def _joined(cells: Sequence[Offsets]) -> Offsets:
    return [offset for cell in cells for offset in cell] + [None] * (len(cells[0]) * (GROUP - len(cells)))
