"""When each layer of a run began and ended."""

import marshal
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


class LayerSpan(NamedTuple):
    """When one operation, or a fused group, ran: source indexes, and nanoseconds of `time.monotonic_ns`."""

    operations: tuple[int, ...]
    start_ns: int
    end_ns: int


def span_layout(layers: Sequence[tuple[tuple[int, ...], int, int]]) -> bytes:
    """For `Spans.add_stamps`: each layer's operations, and the positions of its first and last stamp."""
    return marshal.dumps(list(layers))


class Spans(Sequence[LayerSpan]):
    """A native run's stamps stay as bytes until they are read, so that recording costs a run next to nothing."""

    def __init__(self) -> None:
        self.parts: list[tuple[Any, ...]] = []
        """Plain tuples, which are quick to send to another process: a span's fields, or (count, stamps, layout)."""

    def append(self, span: LayerSpan) -> None:
        self.parts.append(tuple(span))

    def add_stamps(self, layout: bytes, count: int, stamps: bytes) -> None:
        self.parts.append((count, stamps, layout))

    def __len__(self) -> int:
        return sum(part[0] if isinstance(part[0], int) else 1 for part in self.parts)

    def __iter__(self) -> Iterator[LayerSpan]:
        for part in self.parts:
            if isinstance(part[0], int):
                times = np.frombuffer(part[1], np.int64).tolist()
                for operations, first, last in marshal.loads(part[2]):
                    yield LayerSpan(operations, times[first], times[last])
            else:
                yield LayerSpan(*part)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]
