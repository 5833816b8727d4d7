"""The device contract. Subclass `Device` and list an instance in `devices=` to add one.

A device answers questions about operations (`refusal`, `cost`), turns a step into a picklable value (`compile`) and
makes that value runnable (`load`). It holds no session state, so a step can be rerun on another device.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from attrs import frozen

from ..protocol.graph import Array, Model, Node
from .spans import Spans

CustomFunction = Callable[..., Any]
"""A user's operator: called with its input arrays and `options=` (bytes), it returns its output or outputs."""

Outcome = tuple[list[Array], int]
"""A run's results, and its nanoseconds on the device."""

DEFAULT_LOOP_TIMEOUT = 2.0
MAX_LOOP_TIMEOUT = 15.0


@frozen
class Refusal:
    """Why a device will not take an operation."""

    rule: str
    actual: str = ""
    allowed: str = ""

    def __str__(self) -> str:
        return f"{self.rule}: {self.actual}, allowed {self.allowed}" if self.actual else self.rule


@frozen
class Cost:
    """An operation's modelled time on the emulated board."""

    microseconds: float
    bound: Literal["compute", "memory"] = "compute"
    padding_waste: float = 0.0
    """The share of the multipliers' work that goes to padding."""


@frozen
class CompileOptions:
    compile: Literal["auto", "always", "never"] = "auto"
    """Whether to generate kernels. "auto" leaves a model on the reference if it is too small to repay them."""
    isa: str | None = None
    """The instruction set to generate for; None is the host's best."""


class RunControl:
    """What the caller of one run may steer. It can be reused for the next run on the same thread."""

    __slots__ = ("cancelled", "loop_timeout", "spans", "threads")

    def __init__(self, threads: int = 1, loop_timeout: float = DEFAULT_LOOP_TIMEOUT) -> None:
        self.cancelled = ctypes.c_int32()
        """Set `.value` from any thread: the run then raises CANCELLED at its next kernel."""
        self.threads = threads
        """How many cores the run may use, the caller's included."""
        self.loop_timeout = loop_timeout
        self.spans: Spans | None = None
        """If set, each layer's `LayerSpan` is appended."""


class Executable(ABC):
    """A loaded step. Any number of threads may run it at once."""

    @abstractmethod
    def run(self, inputs: Sequence[Array | None], control: RunControl) -> Outcome:
        """Compute fresh arrays for the step's results from its sources."""

    def run_each(self, batch: Sequence[Sequence[Array | None]], control: RunControl) -> Sequence[Outcome | Exception]:
        """Several independent runs, which a device may do side by side."""
        outcomes: list[Outcome | Exception] = []
        for inputs in batch:
            try:
                outcomes.append(self.run(inputs, control))
            except Exception as error:
                outcomes.append(error)
        return outcomes


class Device(ABC):
    name: str
    step_overhead_us: float = 0.0
    """Modelled cost of starting a step."""

    @abstractmethod
    def refusal(self, node: Node[Any]) -> Refusal | None:
        """Why the device cannot run this operation, or None if it can."""

    @abstractmethod
    def cost(self, node: Node[Any]) -> Cost:
        """The operation's modelled time."""

    def transfer_us(self, nbytes: int) -> float:
        """Modelled cost of moving a tensor into or out of a step."""
        return 0.0

    @abstractmethod
    def compile(self, step: Model, options: CompileOptions) -> Any:
        """Turn a specialised step into a picklable value for `load`."""

    @abstractmethod
    def load(self, compiled: Any, custom: Mapping[str, CustomFunction]) -> Executable:
        """Make a compiled step runnable."""
