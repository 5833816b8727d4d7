"""How a trio task waits for a submitted request: for its answer, or for each of its events."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypedDict

import trio

from ...protocol.results import Event, Inputs, Priority, Result
from ...protocol.status import NNLoopError

if TYPE_CHECKING:
    from .handles import PreparedModel, Session


class Options(TypedDict, total=False):
    timeout: float | None
    priority: str | Priority
    loop_timeout: float | None


class _Caller:
    """A task that waits for its answer. Parking it directly spares each request an event and a cancel scope."""

    __slots__ = ("outcome", "request", "task")

    def __init__(self) -> None:
        self.outcome: Any = None
        self.request: Any = None
        self.task: trio.lowlevel.Task | None = None

    def wake(self, outcome: Result | NNLoopError) -> None:
        self.outcome = outcome
        if self.task is not None:
            trio.lowlevel.reschedule(self.task)

    def abort(self, _: Callable[[], object]) -> trio.lowlevel.Abort:
        self.task = None
        self.request.cancel()
        return trio.lowlevel.Abort.SUCCEEDED


@trio.lowlevel.enable_ki_protection
async def execute(
    model: PreparedModel,
    session: Session | None,
    inputs: Inputs,
    timeout: float | None,
    priority: str | Priority,
    loop_timeout: float | None,
) -> Result:
    await trio.lowlevel.checkpoint_if_cancelled()
    caller = _Caller()
    caller.request = model.submit(inputs, _Caller.wake, caller, None, timeout, priority, loop_timeout, session)
    try:
        if caller.request is None:
            await trio.lowlevel.cancel_shielded_checkpoint()
        else:
            caller.task = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(caller.abort)
        if isinstance(caller.outcome, NNLoopError):
            raise caller.outcome
        return caller.outcome
    finally:
        caller.request = caller.outcome = None  # no cycle keeps tensors until the next collection


class _Events:
    def __init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[Event | NNLoopError](math.inf)

    def add(self, event: Event | NNLoopError) -> None:
        self._send.send_nowait(event)

    def end(self, outcome: Result | NNLoopError) -> None:
        self.add(outcome)
        self._send.close()

    def __aiter__(self) -> _Events:
        return self

    async def __anext__(self) -> Event:
        event = await anext(self._receive)
        if isinstance(event, NNLoopError):
            raise event
        return event


@asynccontextmanager
async def stream(
    model: PreparedModel, session: Session | None, inputs: Inputs, options: Options
) -> AsyncIterator[AsyncIterator[Event]]:
    await trio.lowlevel.checkpoint()
    events = _Events()
    request = model.submit(inputs, _Events.end, events, session=session, on_event=_Events.add, **options)
    try:
        yield events
    finally:
        if request is not None:
            request.cancel()
