"""The SandBox and the remote client without `async`. Any number of threads may use them at once."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from time import monotonic_ns
from typing import Any

from .. import protocol
from ..protocol.results import Inputs, Priority, Result
from . import sandbox
from .doors import Door, Held, Mirror
from .doors.mirror import submission
from .doors.portal import Work
from .sandbox.direct import run_directly

__all__ = ["connect", "open_sandbox"]


def open_sandbox(*arguments: Any, **options: Any) -> AbstractContextManager[Mirror]:
    """As `nnloop.runtime.open_sandbox`."""
    return _Context(sandbox.open_sandbox(*arguments, **options))


def connect(*arguments: Any, **options: Any) -> AbstractContextManager[Mirror]:
    """As `nnloop.protocol.connect`."""
    return _Context(protocol.connect(*arguments, **options))


class _BlockingDoor(Door):
    def call(self, work: Work) -> Any:
        return self.block(work)

    def context(self, manager: AbstractAsyncContextManager[Any]) -> "_Context":
        return _Context(manager, self)

    def iterator(self, events: AsyncIterator[Any]) -> Iterator[Any]:
        following = self.portal.task(lambda: anext(events, None))
        return iter(partial(self.block, following), None)

    def model(self, model: sandbox.PreparedModel) -> Mirror:
        return _Model(self, model)


class _Model(Mirror):
    def execute(
        self,
        inputs: Inputs,
        *,
        timeout: float | None = None,
        priority: str | Priority = "medium",
        loop_timeout: float | None = None,
    ) -> Result:
        model = self._target
        if loop_timeout is None and (outcome := model.run_if_quick(inputs, timeout, priority)):
            if isinstance(outcome, Result):
                return outcome
            raise outcome
        if timeout is None and (result := run_directly(model, inputs, priority, loop_timeout)):
            return result
        return self._door.block(submission(model, inputs, monotonic_ns(), timeout, priority, loop_timeout))


class _Context(AbstractContextManager[Any]):
    """Without a door, it opens one of its own and closes it on leaving."""

    def __init__(self, manager: AbstractAsyncContextManager[Any], door: Door | None = None) -> None:
        self._manager = manager
        self._shared = door

    def __enter__(self) -> Any:
        self._door = self._shared or _BlockingDoor()
        self._held = Held(self._door.portal, self._manager)
        try:
            return self._door.block(self._door.portal.task(self._held.enter))
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        portal = self._door.portal
        try:
            if not portal.is_closed:
                self._door.block(portal.task(partial(self._held.exit, kind is not None)))
        finally:
            if self._shared is None:
                portal.close()
