"""Giving each buffer its place: constants in the weights, and the rest in one arena, by liveness."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from .views import Buffer

_ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class WeightStore:
    """Equal constants are kept once, in the order of their first use."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def offset(self, buffer: Buffer) -> int:
        content = np.ascontiguousarray(buffer.data).tobytes()
        if content not in self._offsets:
            self._offsets[content] = self._size
            self._size += aligned(len(content))
        return self._offsets[content]

    def content(self, margin: int) -> bytearray:
        whole = bytearray(margin + self._size + margin)
        for content, offset in self._offsets.items():
            whole[margin + offset : margin + offset + len(content)] = content
        return whole


def plan_arena(moments: Sequence[Iterable[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Offsets for the buffers in use at each moment, and the arena's size. The lowest gap that fits is the warmest."""
    last_use = {buffer: moment for moment, buffers in enumerate(moments) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    gaps = [(0, 2**62)]
    size = 0
    for moment, buffers in enumerate(moments):
        for buffer in buffers:
            if buffer not in offsets:
                needed = aligned(max(buffer.nbytes, 1))
                at = next(n for n, (start, end) in enumerate(gaps) if end - start >= needed)
                start, end = gaps[at]
                gaps[at : at + 1] = [(start + needed, end)] if start + needed < end else []
                offsets[buffer], size = start, max(size, start + needed)
                ending[last_use[buffer]].append((start, start + needed))
        for start, end in ending.pop(moment, ()):
            first = last = bisect.bisect(gaps, (start, end))
            if gaps[last][0] == end:
                end, last = gaps[last][1], last + 1
            if first and gaps[first - 1][1] == start:
                start, first = gaps[first - 1][0], first - 1
            gaps[first:last] = [(start, end)]
    return offsets, size
