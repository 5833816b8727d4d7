"""Timelines to and from files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from ...protocol.status import require
from .armnn import write_armnn
from .recorder import DEFAULT_CAPACITY, Recorder
from .records import Timeline
from .trace_events import write_trace_events

_WRITERS = {"json": write_trace_events, "armnn": write_armnn}


class Traceable(Protocol):
    """A SandBox, through any of its doors."""

    @property
    def recorder(self) -> Recorder | None: ...

    @recorder.setter
    def recorder(self, recorder: Recorder | None) -> None: ...


def format_of(path: str | os.PathLike[str]) -> str:
    return "armnn" if Path(path).suffix.lower() in (".bin", ".armnn") else "json"


def encode(timeline: Timeline, format: str = "json") -> bytes:
    require(format in _WRITERS, f"a timeline's format is {' or '.join(map(repr, _WRITERS))}, not {format!r}")
    return _WRITERS[format](timeline)


def save(timeline: Timeline, path: str | os.PathLike[str]) -> None:
    """Write Arm NN's stream if the name ends in .bin or .armnn, and otherwise Trace Event JSON."""
    Path(path).write_bytes(encode(timeline, format_of(path)))


@contextmanager
def recording(
    sandbox: Traceable, path: str | os.PathLike[str] | None, capacity: int = DEFAULT_CAPACITY
) -> Iterator[Recorder | None]:
    """Record while the block runs, and save however it ends. With no path, do nothing."""
    if path is None:
        yield None
        return
    previous = sandbox.recorder
    sandbox.recorder = recorder = Recorder(capacity)
    try:
        yield recorder
    finally:
        sandbox.recorder = previous
        save(recorder.timeline(), path)
