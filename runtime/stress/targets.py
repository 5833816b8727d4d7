"""What is stressed: a SandBox in this process, or a server. Requests go by callback, so each answer is seen."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import psutil
from attrs import frozen

from ...protocol.addresses import TcpAddress, parse_address
from ...protocol.client import Client, connect
from ...protocol.status import NNLoopError
from ..planning.search import Strategy
from ..sandbox import SandBox
from ..sandbox.sandbox import FaultName
from .cases import Subject


@frozen
class Link:
    """One connection, with every model prepared on it."""

    submits: Sequence[Callable[..., Any]]
    """For each model, `submit(inputs, on_done, tag, timeout=, priority=)`, which may give something to `cancel()`."""
    failure: Callable[[], NNLoopError | None] = lambda: None
    """Why the connection is gone, if it is."""
    stray_answers: Callable[[], int] = lambda: 0
    """How many answers never reached `on_done`, because nothing awaited them."""


class Target(ABC):
    @abstractmethod
    def open_link(self, subjects: Sequence[Subject]) -> AbstractAsyncContextManager[Link]:
        """Leaving the block drops the connection, whatever is unanswered."""

    @abstractmethod
    async def stats(self) -> dict[str, Any]: ...

    @abstractmethod
    async def inject_fault(self, kind: FaultName) -> None: ...

    @abstractmethod
    async def process(self) -> psutil.Process | None:
        """The SandBox's process, if it is on this machine."""


@frozen
class Embedded(Target):
    """A connection is an owner of the SandBox, as it is inside a server."""

    sandbox: SandBox
    partition: Strategy = "cost"

    @asynccontextmanager
    async def open_link(self, subjects: Sequence[Subject]) -> AsyncIterator[Link]:
        owner = self.sandbox.open_owner("stress")
        try:
            models = [
                await self.sandbox.prepare(subject.source, partition=self.partition, name=subject.name, owner=owner)
                for subject in subjects
            ]
            yield Link([functools.partial(model.submit, owner=owner) for model in models])
        finally:
            owner.close()

    async def stats(self) -> dict[str, Any]:
        return self.sandbox.stats()

    async def inject_fault(self, kind: FaultName) -> None:
        self.sandbox.inject_fault(kind)

    async def process(self) -> psutil.Process:
        return psutil.Process(os.getpid())


@frozen
class Remote(Target):
    client: Client
    """For statistics and faults. The load has connections of its own."""
    address: str
    token: str | None = None
    partition: Strategy = "cost"

    @asynccontextmanager
    async def open_link(self, subjects: Sequence[Subject]) -> AsyncIterator[Link]:
        async with connect(self.address, token=self.token) as client:
            models = [
                await client.prepare(subject.source, partition=self.partition, name=subject.name)
                for subject in subjects
            ]
            yield Link([model.submit for model in models], lambda: client.failure, lambda: client.stray_responses)

    async def stats(self) -> dict[str, Any]:
        return await self.client.stats()

    async def inject_fault(self, kind: FaultName) -> None:
        await self.client.inject_fault(kind)

    async def process(self) -> psutil.Process | None:
        address, pid = parse_address(self.address), (await self.stats()).get("pid")
        if pid is None or (isinstance(address, TcpAddress) and not address.is_loopback):
            return None
        # Behind a tunnel or in a container, the server's number means some other process here, or none.
        where = (address.host, address.port) if isinstance(address, TcpAddress) else str(address.path)
        try:
            process = psutil.Process(pid)
            bound = [socket.laddr for socket in process.net_connections("all") if socket.laddr]
        except psutil.Error:
            return None
        listens = any(name == where if isinstance(name, str) else name[1] == where[1] for name in bound)
        return process if listens else None
