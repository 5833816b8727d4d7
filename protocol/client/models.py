"""Handles to a server's models and sessions."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import trio

from ..results import Event, Inputs, Priority, Result, TensorInfo
from ..status import ErrorStatus, NNLoopError, require
from ..wire import decode_result, encode_inputs
from .calls import Call, Calls

_GRACE_SECONDS = 1.0
"""The server keeps deadlines. The client gives up this much later, in case the server itself has hung."""


class RemotePlan:
    """A server's plan, with the keys of `nnloop plan --json` as attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.modelled_us: float = fields["modelled_us"]
        self.steps = tuple(SimpleNamespace(**step) for step in fields["steps"])
        self.operations = tuple(SimpleNamespace(**operation) for operation in fields["operations"])

    def to_json(self) -> dict[str, Any]:
        return self._fields


class _Executor:
    def __init__(self, calls: Calls, target: dict[str, Any]) -> None:
        self._calls = calls
        self._target = target

    async def execute(
        self,
        inputs: Inputs,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
    ) -> Result:
        params = self._params(inputs, timeout, priority, loop_timeout)
        if timeout is None:
            return decode_result(await self._calls.call("execute", params))
        with trio.move_on_at(_give_up_at(timeout)):
            return decode_result(await self._calls.call("execute", params))
        raise _no_answer()

    @asynccontextmanager
    async def stream(
        self,
        inputs: Inputs,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
    ) -> AsyncIterator[AsyncIterator[Event]]:
        """Each step as it ends, each output as soon as it exists, then the result. Leaving early cancels."""
        await trio.lowlevel.checkpoint()
        call = self._calls.start("execute", {**self._params(inputs, timeout, priority, loop_timeout), "stream": True})
        try:
            yield _Events(call, _give_up_at(timeout))
        finally:
            call.on_event = None
            call.cancel()

    def submit(
        self,
        inputs: Inputs,
        on_done: Callable[[Any, Result | NNLoopError], object],
        tag: object,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
    ) -> Call | None:
        """`execute` with no task: `on_done(tag, outcome)` is called exactly once, even after the call's `cancel`."""
        try:
            call = self._calls.start("execute", self._params(inputs, timeout, priority, None))
        except NNLoopError as error:
            on_done(tag, error)
            return None
        call.when_answered(lambda got: on_done(tag, got if isinstance(got, NNLoopError) else decode_result(got)))
        return call

    def _params(self, inputs: Inputs, timeout: object, priority: object, loop_timeout: object) -> dict[str, Any]:
        params = {**self._target, "inputs": encode_inputs(inputs)}
        if timeout is not None:
            params["timeout"] = timeout
        if type(priority) is not str or priority != "medium":
            params["priority"] = Priority.parse(priority).name.lower()
        if loop_timeout is not None:
            params["loop_timeout"] = loop_timeout
        return params


def _give_up_at(timeout: object) -> float:
    usable = isinstance(timeout, int | float) and timeout >= 0  # the server refuses any other
    return trio.current_time() + timeout + _GRACE_SECONDS if usable else math.inf  # pyright: ignore


def _no_answer() -> NNLoopError:
    return NNLoopError(ErrorStatus.MISSED_DEADLINE_TRANSIENT, "the server did not answer within the timeout")


class _Events:
    def __init__(self, call: Call, deadline: float) -> None:
        self._call = call
        self._deadline = deadline
        self._ended = False
        send, self._events = trio.open_memory_channel[Any](math.inf)
        call.on_event = send.send_nowait
        call.when_answered(lambda _: send.send_nowait(None))

    def __aiter__(self) -> "_Events":
        return self

    async def __anext__(self) -> Event:
        if self._ended:
            raise StopAsyncIteration
        # A reader that is merely slow still gets what has arrived.
        with trio.move_on_at(math.inf if self._call.answered.is_set() else self._deadline):
            if (event := await self._events.receive()) is not None:
                return event
            self._ended = True
            return decode_result(self._call.result())
        raise _no_answer()


class RemoteSession(_Executor):
    """Executions that run in order and carry a model's state from one to the next."""

    def using(self, model: "RemoteModel") -> "RemoteSession":
        """The same session, running another signature of the same file."""
        is_ours = isinstance(model, RemoteModel) and model._calls is self._calls
        require(is_ours, f"expected a model of this connection, got {type(model).__name__}")
        return RemoteSession(self._calls, self._target | model._target)


class RemoteModel(_Executor):
    def __init__(self, calls: Calls, description: dict[str, Any]) -> None:
        super().__init__(calls, {"model": description["model"]})
        self.name: str = description["name"]
        self.inputs = tuple(map(TensorInfo.from_map, description["inputs"]))
        self.outputs = tuple(map(TensorInfo.from_map, description["outputs"]))
        self.plan = RemotePlan(description["plan"])
        self._released = False

    @asynccontextmanager
    async def session(self) -> AsyncIterator[RemoteSession]:
        def close(opened: dict[str, Any]) -> None:
            self._calls.start("close_session", opened)

        self._require_held()
        opened = await self._calls.call("open_session", self._target, undo=close)
        try:
            yield RemoteSession(self._calls, opened)
        finally:
            close(opened)

    async def release(self) -> None:
        """Give up this handle. A model that the server loaded itself stays there for others."""
        held, self._released = not self._released, True
        if held and not isinstance(self._target["model"], str):
            await self._calls.start("release", self._target).answered.wait()
        else:
            await trio.lowlevel.checkpoint()

    def _params(self, inputs: Inputs, timeout: object, priority: object, loop_timeout: object) -> dict[str, Any]:
        self._require_held()
        return super()._params(inputs, timeout, priority, loop_timeout)

    def _require_held(self) -> None:
        require(not self._released, "the model has been released")
