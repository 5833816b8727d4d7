"""What an actor is given to run: a loaded step, and one attempt at it."""

import logging
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import define, field

from ...device import Executable, RunControl, Spans
from ...protocol.graph import Array
from ...protocol.results import Priority, StepRecord
from ...protocol.status import ErrorStatus, NNLoopError

if TYPE_CHECKING:
    from .actor import Actor

log = logging.getLogger("nnloop")

QUICK_NS = 100_000
"""A step shorter than this costs less to run on the spot than to hand to a thread."""
_OVERRUNS = 3
_PROBATION_RUNS = 64

_DEVICE_FAILURES = (
    ErrorStatus.DEVICE_UNAVAILABLE,
    ErrorStatus.GENERAL_FAILURE,
    ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT,
    ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT,
)


@define(eq=False)
class LoadedStep:
    index: int
    actor: "Actor"
    executable: Executable
    modelled_us: float
    may_be_quick: bool
    spare: "Callable[[], LoadedStep] | None" = None
    """Gives the same step on the CPU."""
    quick: bool = False
    overruns: int = 0
    latest_ns: int = 0
    _probation: int = 0

    def ran_on_lane(self, on_device_ns: int) -> None:
        self.latest_ns = on_device_ns
        self._probation -= 1
        if on_device_ns < QUICK_NS and self.may_be_quick and self._probation < 0:
            self.quick, self.overruns = True, 0

    def ran_on_the_spot(self, on_device_ns: int) -> None:
        """One slow run on the spot may be the host's doing. Several in a row send the step back to the workers."""
        self.latest_ns = on_device_ns
        self.overruns = self.overruns + 1 if on_device_ns > QUICK_NS else 0
        if self.overruns >= _OVERRUNS:
            self.quick, self._probation = False, _PROBATION_RUNS


@define(eq=False)
class Job:
    """One attempt at one step of a request."""

    step: LoadedStep
    inputs: Sequence[Array | None]
    priority: Priority
    owner: Hashable
    loop_timeout: float
    queued_ns: int
    on_done: "Callable[[Job], object]"
    """Called on the worker's thread."""
    request: Any = None
    spans: Spans | None = None
    """Set, to have the layers timed."""
    fallback_from: str | None = None
    spare: Callable[[], LoadedStep] | None = None
    """Set while `step` is still the one that failed: the worker loads its replacement."""
    lane: RunControl | None = None
    outputs: list[Array] = field(factory=list)
    error: NNLoopError | None = None
    start_ns: int = 0
    end_ns: int = 0
    on_device_ns: int = 0
    paced_ns: int = 0
    process_id: int = 0
    thread_id: int = 0

    @property
    def record(self) -> StepRecord:
        step, start = self.step, self.start_ns
        in_driver, queued = self.end_ns - start, start - self.queued_ns
        device, modelled_us = step.actor.name, step.modelled_us
        return step.index, device, self.on_device_ns, in_driver, queued, modelled_us, self.paced_ns, self.fallback_from

    def on_the_cpu(self) -> "Job | None":
        """A second attempt, if the device is to blame for this one's error and falling back is allowed."""
        step = self.step
        if step.spare is None or self.spare or self.error is None or self.error.status not in _DEVICE_FAILURES:
            return None
        log.debug("%s: step %d falls back to the CPU: %s", step.actor.name, step.index, self.error)
        step.actor.fallbacks += 1
        # The time lost on the failed device counts as queueing.
        job = Job(step, self.inputs, self.priority, self.owner, self.loop_timeout, self.queued_ns, self.on_done)
        job.request, job.fallback_from, job.spare = self.request, step.actor.name, step.spare
        job.spans = None if self.spans is None else Spans()
        return job
