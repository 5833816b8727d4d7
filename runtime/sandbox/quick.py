"""Quick requests that arrive together, run together: one native call, shared among the idle cores.

A quick step costs less than handing it to a thread, so one at a time they all run on the loop's core. A server that
has just read many can hand over the lot for the price of one.
"""

from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from ...device import RunControl
from ...protocol.results import Result
from ...protocol.status import NNLoopError
from ..actors import LoadedStep
from ..planning import CPU
from .dispatcher import Dispatcher

_MOST_REQUESTS = 64
_MOST_NS = 1_000_000
"""A batch holds the loop, and its first answer, for no longer than this."""

OnAnswer = Callable[[Any, Result | NNLoopError], None]


class QuickBatch:
    """Whoever adds a request must call `run` before giving way to another task."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._control = RunControl()
        self._step: LoadedStep | None = None
        self._inputs: list[Any] = []
        self._callers: list[tuple[OnAnswer, Any, int]] = []
        self._room = 1

    def add(self, step: LoadedStep, inputs: Any, on_answer: OnAnswer, tag: Any) -> None:
        """For a stateless step and inputs that `PreparedModel.quick_form` has accepted."""
        if step is not self._step:
            self.run()
            self._step, self._room = step, min(_MOST_NS // max(step.latest_ns, 1), _MOST_REQUESTS)
        self._inputs.append(inputs)
        self._callers.append((on_answer, tag, monotonic_ns()))
        if len(self._inputs) >= self._room:
            self.run()

    def run(self) -> None:
        step, inputs, callers = self._step, self._inputs, self._callers
        if step is None:
            return
        self._step, self._inputs, self._callers = None, [], []
        actor, dispatcher = step.actor, self._dispatcher
        self._control.threads = actor.idle_cores
        start = monotonic_ns()
        outcomes = step.executable.run_each(inputs, self._control)
        end = monotonic_ns()
        actor.busy_ns += end - start
        for (on_answer, tag, received_ns), outcome in zip(callers, outcomes, strict=True):
            if isinstance(outcome, Exception):
                on_answer(tag, dispatcher.count_failure(outcome))
                continue
            outputs, on_device = outcome
            actor.executed += 1
            dispatcher.succeeded += 1
            record = (0, CPU, on_device, end - start, start - received_ns, step.modelled_us, 0, None)
            on_answer(tag, Result(outputs, (record,), end - received_ns))
        if not isinstance(outcomes[-1], Exception):
            step.ran_on_the_spot(outcomes[-1][1])
