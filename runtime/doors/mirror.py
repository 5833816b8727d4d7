"""A trio object as another kind of caller sees it. One mirror serves the sandbox, the client and all their handles."""

import functools
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from ..sandbox import PreparedModel, Session
from .portal import Call, Portal, Work


class Door(ABC):
    """How one kind of caller waits."""

    def __init__(self) -> None:
        self.portal = Portal()

    @abstractmethod
    def call(self, work: Work) -> Any:
        """The work's reflected outcome, or an awaitable of it. A caller that is interrupted cancels the work."""

    @abstractmethod
    def context(self, manager: AbstractAsyncContextManager[Any]) -> Any: ...

    @abstractmethod
    def iterator(self, events: AsyncIterator[Any]) -> Any: ...

    @abstractmethod
    def model(self, model: PreparedModel) -> "Mirror":
        """An embedded model, whose `execute` has a shorter way than a task."""

    def session(self, session: Session) -> "Mirror":
        return Mirror(self, session)

    def reflect(self, value: Any) -> Any:
        if isinstance(value, PreparedModel):
            return self.model(value)
        if isinstance(value, Session):
            return self.session(value)
        if hasattr(value, "execute") or hasattr(value, "prepare"):
            return Mirror(self, value)
        if hasattr(value, "__anext__"):
            return self.iterator(value)
        return self.context(value) if hasattr(value, "__aenter__") else value

    def block(self, work: Work) -> Any:
        """Wait on this thread. If it is interrupted, the work has stopped by the time that is raised."""
        ended = threading.Lock()
        ended.acquire()
        call = self.portal.begin(work, ended.release)
        try:
            ended.acquire()
        except BaseException:
            if not call.has_ended:
                self.portal.cancel(call)
                ended.acquire()
            raise
        return self.reflect(call.take())


class Mirror:
    """Has the target's attributes. Its methods run on the loop: async ones as the door waits, others at once."""

    _door: Door
    _target: Any

    def __init__(self, door: Door, target: Any) -> None:
        vars(self).update(_door=door, _target=target)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        door, attribute = self._door, getattr(self._target, name)
        if not inspect.ismethod(attribute):
            return attribute

        @functools.wraps(attribute)
        def method(*arguments: Any, **options: Any) -> Any:
            named = {key: _unmirrored(value) for key, value in options.items()}
            bound = functools.partial(attribute, *map(_unmirrored, arguments), **named)
            if inspect.iscoroutinefunction(attribute):
                return door.call(door.portal.task(bound))
            return door.block(lambda call: call.end(bound()))

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, name, value)

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __repr__(self) -> str:
        return repr(self._target)


def _unmirrored(value: Any) -> Any:
    return value._target if isinstance(value, Mirror) else value


def submission(model: PreparedModel, inputs: Any, received_ns: int, *options: Any) -> Callable[[Call], None]:
    """The work of one request, with its timeout, priority and loop timeout."""

    def work(call: Call) -> None:
        if request := model.submit(inputs, Call.end, call, None, *options, received_ns=received_ns):
            call.stop = request.cancel

    return work
