"""The MessagePack-RPC door: accepting connections, and watching over them."""

import socket
import ssl

import trio

from ...protocol.wire import Encoder
from .connection import Connection
from .poller import Poller
from .service import Service, shutting_down

_SWEEP_SECONDS = 0.25


class SocketDoor:
    def __init__(self, service: Service, tls: ssl.SSLContext | None, tasks: trio.Nursery) -> None:
        self._service = service
        self._tls = tls
        self._tasks = tasks
        self._poller = Poller(service.quick.run)
        self._encoder = Encoder()
        self._connections: set[Connection] = set()
        tasks.start_soon(self._poller.run)
        tasks.start_soon(self._sweep)

    @property
    def busy(self) -> bool:
        return any(connection.busy for connection in self._connections)

    @property
    def empty(self) -> bool:
        return not self._connections

    def welcome(self, sock: socket.socket) -> None:
        if self._tls and sock.family != socket.AF_UNIX:
            sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)  # the first read does
        connection = Connection(sock, self._service, self._poller, self._encoder, self._tasks, self._forget)
        self._connections.add(connection)
        self._service.connections += 1
        if refusal := self._service.connection_refusal():
            connection.end(refusal)

    def end(self) -> None:
        for connection in [*self._connections]:
            connection.end(shutting_down())

    def close(self) -> None:
        for connection in [*self._connections]:
            connection.close()

    def _forget(self, connection: Connection) -> None:
        self._connections.remove(connection)
        self._service.connections -= 1

    async def _sweep(self) -> None:
        budget = self._service.budget
        while True:
            await trio.sleep(_SWEEP_SECONDS)
            now = trio.current_time()
            for connection in [*self._connections]:
                connection.check_progress(now)
            budget.starved = False
