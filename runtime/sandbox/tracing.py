"""What the SandBox tells a recorder. Records are plain values; times are nanoseconds of `time.monotonic_ns`.

A recorder is called on the SandBox's loop. It hears of a network before any request that runs on it, and of a request
only if it was recording at the request's receipt.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...device import LayerSpan


class Layer(NamedTuple):
    """A node of a network: one of the model's inputs or outputs, or an operation that was not folded."""

    type: str
    """One of "INPUT", "OUTPUT", or the operation's type."""
    name: str
    operation: int | None
    """The operation's index in the source, as `LayerSpan` and `Step.operations` give it."""
    after: tuple[int, ...]
    """The layers that it reads, as positions in `NetworkLoaded.layers`."""


class NetworkStep(NamedTuple):
    device: str
    operations: tuple[int, ...]
    modelled_us: float


class NetworkLoaded(NamedTuple):
    """A model became runnable. One with unknown dimensions gives a network for each set of shapes."""

    time_ns: int
    network: int
    name: str
    layers: tuple[Layer, ...]
    steps: tuple[NetworkStep, ...]


class RequestReceived(NamedTuple):
    time_ns: int
    request: int
    model: str
    priority: str
    owner: str


class StepQueued(NamedTuple):
    time_ns: int
    request: int
    network: int
    step: int
    device: str
    depth: int
    """Steps already waiting for that device."""


class StepRan(NamedTuple):
    """A step's time in the driver. One that was cancelled while it waited has no such record."""

    start_ns: int
    end_ns: int
    request: int
    network: int
    step: int
    device: str
    worker: int
    """Which of the device's lanes ran it; -1 for the loop itself."""
    pid: int
    depth: int
    """Steps left waiting for that device when this one started."""
    on_device_ns: int
    spans: tuple[LayerSpan, ...]
    status: str
    """Either "OK" or the name of an `ErrorStatus`."""


class RequestEnded(NamedTuple):
    time_ns: int
    request: int
    status: str


Record = NetworkLoaded | RequestReceived | StepQueued | StepRan | RequestEnded
Recorder = Callable[[Record], None]
