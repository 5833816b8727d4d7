"""The bounded buffer that a SandBox appends to while tracing is on."""

import threading
from collections import deque

from ...protocol.status import require
from .records import Inference, Timeline

DEFAULT_CAPACITY = 250_000


def _events(inference: Inference) -> int:
    return 1 + sum(1 + len(step.spans) for step in inference.steps)


class Recorder:
    """Keeps the newest inferences, up to `capacity` events: a request, a step and a layer are one each."""

    def __init__(self, capacity: int = DEFAULT_CAPACITY) -> None:
        require(capacity > 0, f"a timeline's capacity must be positive, not {capacity}")
        self._room = capacity
        self._dropped = 0
        self._inferences: deque[Inference] = deque()
        self._sizes: deque[int] = deque()
        self._lock = threading.Lock()

    def add(self, inference: Inference) -> None:
        with self._lock:
            self._inferences.append(inference)
            self._sizes.append(size := _events(inference))
            self._room -= size
            while self._room < 0:
                self._inferences.popleft()
                self._room += self._sizes.popleft()
                self._dropped += 1

    def timeline(self) -> Timeline:
        with self._lock:
            return Timeline(tuple(self._inferences), self._dropped)
