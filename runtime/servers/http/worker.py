"""Hypercorn's worker for one connection, with two of its parts replaced by cheaper ones.

Its idle timer starts a task for every request, and its locks give way to the scheduler even when they are free.
"""

import math
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState


class _IdleTimer:
    """While the connection is idle, and only then, its lifetime has a deadline."""

    def __init__(self, lifetime: trio.CancelScope, seconds: float, context: WorkerContext) -> None:
        self._lifetime, self._seconds, self._context = lifetime, seconds, context

    async def restart(self, *_: object) -> None:
        self._lifetime.deadline = trio.current_time() + (0 if self._context.terminated.is_set() else self._seconds)

    async def stop(self) -> None:
        self._lifetime.deadline = math.inf


class _EagerLock:
    def __init__(self) -> None:
        self._lock = trio.Lock()

    async def __aenter__(self) -> None:
        try:
            self._lock.acquire_nowait()
        except trio.WouldBlock:
            await self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


async def serve_connection(
    application: Any, config: Config, context: WorkerContext, stream: Any, lifetime: trio.CancelScope
) -> None:
    server: Any = TCPServer(ASGIWrapper(application), config, context, ConnectionState({}), stream)
    server.idle_task, server.send_lock = _IdleTimer(lifetime, config.keep_alive_timeout, context), _EagerLock()
    with lifetime:
        await server
