"""A request from receipt to answer, and whom it belongs to."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from attrs import define, field

from ...protocol.graph import Array
from ...protocol.results import Output, Priority, Result, StepDone, StepRecord
from ...protocol.status import ErrorStatus, NNLoopError
from ..actors import Actor, Job
from ..scheduling import Account
from ..timeline import Recorder, StepRun
from .forms import Form, Gate, Network, State, Values

if TYPE_CHECKING:
    from .dispatcher import Dispatcher
    from .handles import PreparedModel, Session

OnDone = Callable[[Any, Result | NNLoopError], object]
OnEvent = Callable[[Any, StepDone | Output], object]


class Owner:
    """Whoever takes turns with the others and is cleaned up after: a connection, or the embedding application."""

    def __init__(self, name: str, is_embedded: bool = False) -> None:
        self.name = name
        self.is_embedded = is_embedded
        """An embedded caller waits for room instead of being refused, and may change its inputs after an answer."""
        self.is_closed = False
        self.account = Account()
        self.requests: dict[Request, None] = {}
        self.models: WeakSet[PreparedModel] = WeakSet()
        self.sessions: dict[SessionState, Session] = {}

    def close(self) -> None:
        """Cancel the owner's requests, and give up its sessions and models."""
        self.is_closed = True
        # Newest first, so that no answer makes way for another of these to start.
        for request in reversed(list(self.requests)):
            request.cancel()
        for held in (*self.sessions.values(), *self.models):
            held.close()


class SessionState:
    """A session's variables, and its requests in order. Only the first of them runs."""

    def __init__(self, digest: bytes) -> None:
        self.digest = digest
        """Of the model whose variables these are."""
        self.values: State = {}
        self.requests: OrderedDict[Request, None] = OrderedDict()
        self._previous: State = {}
        self._last_result = 0

    def commit(self, values: State, result: Result) -> None:
        self._previous, self.values, self._last_result = self.values, self.values | values, id(result)

    def retract(self, result: Result) -> None:
        if id(result) == self._last_result and not self.requests:
            self.values = self._previous


@define(eq=False)
class Request:
    dispatcher: Dispatcher
    network: Network | None
    """None once the request is answered."""
    inputs: list[Array | None]
    on_done: OnDone
    tag: Any
    owner: Owner
    priority: Priority
    timeout: float | None
    loop_timeout: float
    session: SessionState | None
    on_event: OnEvent | None
    received_ns: int
    form: Form | None
    recorder: Recorder | None

    nbytes: int = 0
    is_admitted: bool = False
    deadline: float = math.inf
    ticket: int | None = None
    leave_queue: Callable[[Request], object] | None = None
    """While it waits for room, a form or a gate: how to take it out again."""
    gate: Gate | None = None
    compiling_ns: int = 0
    values: Values = field(factory=dict)
    waits: list[int] = field(factory=list)
    """For each step, how many of those before it have not ended."""
    jobs: dict[Job, Actor] = field(factory=dict)
    records: list[StepRecord] = field(factory=list)
    runs: list[StepRun] = field(factory=list)

    @property
    def is_answered(self) -> bool:
        return self.network is None

    def cancel(self) -> None:
        """Answer CANCELLED now, unless there has been an answer. Steps that have not started never will."""
        self.dispatcher.answer(self, NNLoopError(ErrorStatus.CANCELLED, "the request was cancelled"))
