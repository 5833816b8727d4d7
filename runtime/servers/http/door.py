"""The HTTP door: hypercorn's trio worker, given one accepted connection at a time.

Accepting is ours so that HTTP connections count against the same limit as the socket's, have an owner in the SandBox,
and can be dropped when they stall.
"""

import logging
import math
import socket
import ssl
from typing import Any

import trio
from hypercorn.config import Config
from hypercorn.trio.worker_context import WorkerContext

from ....protocol.status import NNLoopError
from ...sandbox import Owner
from ..limits import Share
from ..service import Service
from .exchange import ClientGone, Exchange
from .routes import Routes
from .stream import ImpatientStream
from .worker import serve_connection

_log = logging.getLogger("nnloop.server")


class HttpDoor:
    def __init__(self, service: Service, tls: ssl.SSLContext | None, tasks: trio.Nursery) -> None:
        self._service = service
        self._tls = tls
        self._tasks = tasks
        self._routes = Routes(service)
        self._context = WorkerContext(None)
        self._config = config = Config()
        config.errorlog = _log
        config.include_server_header = config.include_date_header = False
        config.keep_alive_max_requests = 2**62
        config.keep_alive_timeout = config.ssl_handshake_timeout = service.limits.stall_seconds
        self._connections: dict[ImpatientStream, Owner] = {}
        self._exchanges = 0

    @property
    def busy(self) -> bool:
        return self._exchanges > 0

    @property
    def empty(self) -> bool:
        return not self._connections

    def welcome(self, sock: socket.socket) -> None:
        stream = ImpatientStream(sock, self._service.limits.stall_seconds)
        self._connections[stream] = self._service.sandbox.open_owner(f"HTTP connection {sock.fileno()}")
        self._service.connections += 1
        self._tasks.start_soon(self._serve, stream, self._service.connection_refusal())

    def end(self) -> None:
        for stream, owner in self._connections.items():
            owner.close()
            if stream.lifetime.deadline < math.inf:  # it is idle
                stream.close()
        self._tasks.start_soon(self._context.terminated.set)

    def close(self) -> None:
        for stream in self._connections:
            stream.close()

    async def _serve(self, stream: ImpatientStream, refusal: NNLoopError | None) -> None:
        service, owner = self._service, self._connections[stream]

        async def application(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] != "http":
                return await send({"type": "websocket.close"})
            exchange = Exchange(scope, receive, send, service.limits, Share(service.budget))
            self._exchanges += 1
            try:
                await (self._routes.answer(exchange, owner) if refusal is None else exchange.refuse(refusal))
            except ClientGone:
                stream.close()
                await trio.lowlevel.checkpoint()
            finally:
                self._exchanges -= 1

        outer: Any = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True) if self._tls else stream
        try:
            await serve_connection(application, self._config, self._context, outer, stream.lifetime)
        except Exception:
            _log.exception("an HTTP connection failed")
        finally:
            stream.close()
            self._connections.pop(stream).close()
            service.connections -= 1
