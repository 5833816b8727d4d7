"""The SandBox and the remote client for asyncio. Cancelling a task cancels its request."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from time import monotonic_ns
from typing import Any, Unpack, cast

from .. import protocol
from ..protocol.results import Inputs, Priority, Result
from . import sandbox
from .doors import Door, Held, Mirror
from .doors.mirror import submission
from .doors.portal import Work
from .sandbox.waiting import Options

__all__ = ["connect", "open_sandbox"]


def open_sandbox(*arguments: Any, **options: Any) -> AbstractAsyncContextManager[Mirror]:
    """As `nnloop.runtime.open_sandbox`."""
    return _Context(sandbox.open_sandbox(*arguments, **options))


def connect(*arguments: Any, **options: Any) -> AbstractAsyncContextManager[Mirror]:
    """As `nnloop.protocol.connect`."""
    return _Context(protocol.connect(*arguments, **options))


class _AsyncioDoor(Door):
    async def call(self, work: Work, undo: Callable[[Any], None] | None = None) -> Any:
        """If a cancel comes too late to stop the work, `undo` is given its outcome, on the loop."""
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def notify() -> None:
            with contextlib.suppress(RuntimeError):  # the application's loop has closed
                loop.call_soon_threadsafe(ended.set)

        call = self.portal.begin(work, notify)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            # The caller may reuse its inputs once this is raised, so the work must have stopped by then.
            self.portal.cancel(call)
            while not call.has_ended:
                with contextlib.suppress(asyncio.CancelledError):
                    await ended.wait()
            if undo is not None:
                self.portal.begin(lambda undoing: undoing.end(undo(call.take())), lambda: None)
            raise
        return self.reflect(call.take())

    def context(self, manager: AbstractAsyncContextManager[Any]) -> "_Context":
        return _Context(manager, self)

    def iterator(self, events: AsyncIterator[Any]) -> "_Events":
        return _Events(self, events)

    def model(self, model: sandbox.PreparedModel) -> Mirror:
        return _Model(self, model)

    def session(self, session: sandbox.Session) -> Mirror:
        return _Session(self, session)


class _Model(Mirror):
    async def execute(
        self,
        inputs: Inputs,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
    ) -> Result:
        model = self._target
        if loop_timeout is None and (outcome := model.run_if_quick(inputs, timeout, priority)):
            await asyncio.sleep(0)  # a loop of quick calls must not starve other tasks
            if isinstance(outcome, Result):
                return outcome
            raise outcome
        return await self._door.call(submission(model, inputs, monotonic_ns(), timeout, priority, loop_timeout))


class _Session(Mirror):
    async def execute(self, inputs: Inputs, **options: Unpack[Options]) -> Result:
        door, session = cast(_AsyncioDoor, self._door), self._target
        return await door.call(door.portal.task(partial(session.execute, inputs, **options)), undo=session.retract)


class _Events:
    def __init__(self, door: Door, events: AsyncIterator[Any]) -> None:
        self._door = door
        self._following = door.portal.task(events.__anext__)

    def __aiter__(self) -> "_Events":
        return self

    async def __anext__(self) -> Any:
        return await self._door.call(self._following)


class _Context(AbstractAsyncContextManager[Any]):
    """Without a door, it opens one of its own and closes it on leaving."""

    def __init__(self, manager: AbstractAsyncContextManager[Any], door: Door | None = None) -> None:
        self._manager = manager
        self._shared = door

    async def __aenter__(self) -> Any:
        self._door = self._shared or _AsyncioDoor()
        self._held = Held(self._door.portal, self._manager)
        try:
            return await self._door.call(self._door.portal.task(self._held.enter))
        except BaseException as error:
            await self.__aexit__(type(error))
            raise

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        portal = self._door.portal
        try:
            if not portal.is_closed:
                await self._door.call(portal.task(partial(self._held.exit, kind is not None)))
        finally:
            if self._shared is None:
                portal.close()
