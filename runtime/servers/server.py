"""A server's life: listen, serve, drain."""

import socket
import ssl
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Protocol

import trio
from attrs import frozen

from ...protocol.addresses import parse_address, parse_authority
from ...protocol.background import open_background
from ...protocol.status import invalid
from ..sandbox import PreparedModel, SandBox
from .limits import ServerLimits
from .listeners import accept, listening
from .service import Service
from .sockets import SocketDoor

_FAREWELL_SECONDS = 0.5


class _Door(Protocol):
    @property
    def busy(self) -> bool:
        """Whether any accepted request has yet to be answered in full."""
        ...

    @property
    def empty(self) -> bool: ...

    def welcome(self, sock: socket.socket) -> None: ...

    def end(self) -> None:
        """Fail what is left, and hang up."""

    def close(self) -> None: ...


@frozen
class Server:
    addresses: tuple[str, ...]
    """One for each listener, with the port that it was given; the HTTP one is last."""

    @property
    def address(self) -> str:
        return self.addresses[0]


@asynccontextmanager
async def open_server(
    sandbox: SandBox,
    listen: str | Sequence[str] | None = None,
    *,
    models: Mapping[str, PreparedModel] | None = None,
    http: str | None = None,
    token: str | None = None,
    owner_token: str | None = None,
    tls: ssl.SSLContext | None = None,
    limits: ServerLimits | None = None,
) -> AsyncIterator[Server]:
    """Serve `sandbox` while the block runs. Leaving it drains accepted work; cancelling it does not wait."""
    service = Service(sandbox, models or {}, limits or ServerLimits(), token, owner_token)
    wanted = [parse_address(address) for address in ([listen] if listen is None or isinstance(listen, str) else listen)]
    with ExitStack() as listeners:
        bound = [listeners.enter_context(listening(address, service.needs_token)) for address in wanted]
        addresses = [str(address) for _, address in bound]
        async with open_background() as tasks:
            doors: list[_Door] = [SocketDoor(service, tls, tasks)]
            routes = [(listener, doors[0]) for listener, _ in bound]
            if http is not None:
                doors.append(_http_door()(service, tls, tasks))
                listener, address = listeners.enter_context(listening(parse_authority(http), service.needs_token))
                routes.append((listener, doors[-1]))
                addresses.append(str(address).replace("tcp", "https" if tls else "http", 1))
            try:
                async with open_background() as accepting:
                    for listener, door in routes:
                        accepting.start_soon(accept, listener, door.welcome)
                    yield Server(tuple(addresses))
                listeners.close()
                await _drain(service, doors)
            finally:
                for door in doors:
                    door.close()


def _http_door() -> Callable[[Service, ssl.SSLContext | None, trio.Nursery], _Door]:
    try:
        from .http.door import HttpDoor
    except ModuleNotFoundError as error:
        raise invalid(f"serving HTTP needs {error.name}: install nnloop with its `http` extra") from None
    return HttpDoor


async def _drain(service: Service, doors: Sequence[_Door]) -> None:
    service.draining = True
    await _wait_until(lambda: not any(door.busy for door in doors), service.limits.drain_seconds)
    for door in doors:
        door.end()
    await _wait_until(lambda: all(door.empty for door in doors), _FAREWELL_SECONDS)


async def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Polling, so that no request pays for a signal that is needed once."""
    with trio.move_on_after(seconds):
        await trio.lowlevel.checkpoint()
        while not condition():
            await trio.sleep(0.01)
