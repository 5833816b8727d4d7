"""What a trio application holds: a prepared model and its sessions. They are thin layers over `submit`."""

import copy
import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from time import monotonic_ns
from typing import Any, Unpack

import trio

from ...device import RunControl
from ...protocol.limits import within
from ...protocol.results import Event, Inputs, Priority, Result
from ...protocol.status import NNLoopError, invalid, require
from ..actors.actor import closed
from ..actors.jobs import QUICK_NS
from ..planning import CPU
from .dispatcher import Dispatcher, missed_deadline, notify
from .forms import Form, Network
from .request import OnDone, OnEvent, Owner, Request, SessionState
from .validation import duration, loop_seconds
from .waiting import Options, execute, stream

_is_logging = logging.getLogger("nnloop").isEnabledFor

_ALONE = RunControl()
"""For quick steps: one thread, never cancelled and never changed, so all can share it."""
_PRIORITY_NAMES = ("medium", "high", "low")


class PreparedModel:
    def __init__(self, name: str, network: Network, dispatcher: Dispatcher, owner: Owner, embedded: Owner) -> None:
        self.name = name
        self.inputs = network.inputs
        self.outputs = network.outputs
        self.plan = network.plan
        self.dispatcher = dispatcher
        self._network: Network | None = network
        self._owner = owner
        self.embedded = embedded
        owner.models.add(self)

    def __repr__(self) -> str:
        return f"<PreparedModel {self.name!r}>"

    async def execute(
        self,
        inputs: Inputs,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
    ) -> Result:
        """Run the model from its initial state. Cancelling the caller cancels the request."""
        return await execute(self, None, inputs, timeout, priority, loop_timeout)

    def stream(self, inputs: Inputs, **options: Unpack[Options]) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Each step as it ends, each output as soon as it exists, then the result. Leaving early cancels."""
        return stream(self, None, inputs, options)

    @asynccontextmanager
    async def session(self) -> AsyncIterator["Session"]:
        await trio.lowlevel.checkpoint()
        session = self.open_session()
        try:
            yield session
        finally:
            session.close()

    async def release(self) -> None:
        """Refuse new requests. Accepted ones finish, and the model's memory goes with the last of them."""
        self.close()
        await trio.lowlevel.checkpoint()

    def close(self) -> None:
        """`release`, for a callback."""
        self._network = None
        self._owner.models.discard(self)

    def open_session(self, owner: Owner | None = None) -> "Session":
        owner = owner or self.embedded
        self.network(owner)
        within(self.dispatcher.session_count + 1, self.dispatcher.limits.sessions, "the number of open sessions")
        return Session(self, owner)

    def network(self, owner: Owner | None = None) -> Network:
        """What the model runs on, if it still takes requests."""
        if self.dispatcher.is_closing or (owner is not None and owner.is_closed):
            raise closed()
        if self._network is None:
            raise invalid(f"the model {self.name!r} has been released")
        return self._network

    def submit(
        self,
        inputs: Inputs,
        on_done: OnDone,
        tag: Any = None,
        owner: Owner | None = None,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
        session: "Session | None" = None,
        on_event: OnEvent | None = None,
        received_ns: int | None = None,
    ) -> Request | None:
        """Start a request from the loop's thread. Never raises.

        `on_done(tag, result or error)` is called exactly once. If that happens before this returns, it returns None.
        `on_event(tag, event)` is called for each step and output before that. With an `owner` from `open_owner`, the
        inputs are not copied and overload is an error; without one, they are copied and the request waits for room.
        """
        if session is None and on_event is None and loop_timeout is None and not (owner and owner.is_closed):
            outcome = self.run_if_quick(inputs, timeout, priority, received_ns)
            if outcome is not None:
                notify(on_done, tag, outcome)
                return None
        dispatcher = self.dispatcher
        try:
            received_ns = received_ns or monotonic_ns()
            owner = owner or self.embedded
            network = self.network(owner)
            form = network.usual
            if form is not None and form.fits(inputs):
                arrays = list(inputs)
            else:
                form, arrays = None, network.rules.check(inputs)
            request = Request(
                dispatcher,
                network,
                arrays,  # pyright: ignore[reportArgumentType] (what fits is a list of arrays)
                on_done,
                tag,
                owner,
                Priority.parse(priority),
                None if timeout is None else duration(timeout, "timeout"),
                loop_seconds(loop_timeout),
                session and session.state_for(self),
                on_event,
                received_ns,
                form,
                dispatcher.recorder,
            )
        except Exception as error:
            notify(on_done, tag, dispatcher.count_failure(error))
            return None
        dispatcher.receive(request)
        return None if request.network is None else request

    def quick_form(self, inputs: Any) -> Form | None:
        """The form for plainly valid inputs, if it is one step that is cheaper to run than to queue."""
        network, dispatcher = self._network, self.dispatcher
        if network is None or (form := network.usual) is None or form.whole is None or not form.whole.quick:
            return None
        is_watched = dispatcher.recorder is not None or _is_logging(logging.DEBUG)
        return None if is_watched or dispatcher.is_closing or not form.fits(inputs) else form

    def run_if_quick(
        self, inputs: Any, timeout: Any, priority: Any, received_ns: int | None = None
    ) -> Result | NNLoopError | None:
        """From any thread: run a request now, if it has a `quick_form`.

        This is all that a tiny model's caller pays, so it is written out flat: each call would cost a few per cent.
        """
        if not (type(priority) is Priority or (type(priority) is str and priority in _PRIORITY_NAMES)):
            return None
        if (form := self.quick_form(inputs)) is None or (step := form.whole) is None:
            return None
        dispatcher = self.dispatcher
        start = monotonic_ns()
        received_ns = received_ns or start
        if timeout is not None and not (type(timeout) in (float, int) and start - received_ns < timeout * 10**9):
            return None
        try:
            if form.initial_state:
                outputs, on_device = step.executable.run(inputs + form.initial_state, _ALONE)
                del outputs[len(form.outputs) :]
            else:
                outputs, on_device = step.executable.run(inputs, _ALONE)
        except Exception as error:
            return dispatcher.count_failure(error)
        end = monotonic_ns()
        actor = step.actor
        actor.executed += 1
        actor.busy_ns += end - start
        if on_device > QUICK_NS or step.overruns:
            step.ran_on_the_spot(on_device)
        if timeout is not None and end - received_ns > timeout * 10**9:
            return dispatcher.count_failure(missed_deadline(timeout))
        dispatcher.succeeded += 1
        record = (0, CPU, on_device, end - start, start - received_ns, step.modelled_us, 0, None)
        return Result(outputs, (record,), end - received_ns)


class Session:
    """A stateful model's variables. Its requests run in order; one that fails or is cancelled changes nothing."""

    def __init__(self, model: PreparedModel, owner: Owner) -> None:
        self.model = model
        self._owner = owner
        self._state = SessionState(model.network().digest)
        owner.sessions[self._state] = self
        model.dispatcher.session_count += 1

    async def execute(
        self,
        inputs: Inputs,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
    ) -> Result:
        return await execute(self.model, self, inputs, timeout, priority, loop_timeout)

    def stream(self, inputs: Inputs, **options: Unpack[Options]) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        return stream(self.model, self, inputs, options)

    def using(self, model: PreparedModel) -> "Session":
        """The same session, running another signature of the same file."""
        require(isinstance(model, PreparedModel), f"expected a model of this sandbox, got {type(model).__name__}")
        self.state_for(model)
        other = copy.copy(self)
        other.model = model
        return other

    def close(self) -> None:
        """Refuse new requests. Accepted ones finish."""
        if self._owner.sessions.pop(self._state, None):
            self.model.dispatcher.session_count -= 1

    def retract(self, result: Result) -> None:
        """Undo the last step, whose caller was cancelled just as it succeeded, unless another has built on it."""
        self._state.retract(result)

    def state_for(self, model: PreparedModel) -> SessionState:
        if self._state not in self._owner.sessions:
            raise invalid("the session is closed")
        if model.dispatcher is not self.model.dispatcher or model.network().digest != self._state.digest:
            raise invalid(f"the session belongs to another model: {self.model.name!r}, not this {model.name!r}")
        return self._state
