"""The sockets that a server listens on."""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

import trio

from ...protocol.addresses import Address, TcpAddress, UnixAddress
from ...protocol.status import invalid

_BACKLOG = 4096
_ACCEPTS_IN_A_ROW = 64


@contextlib.contextmanager
def listening(address: Address, has_token: bool) -> Iterator[tuple[socket.socket, Address]]:
    """A non-blocking listener, and its address with the port that it was given."""
    with contextlib.ExitStack() as cleanup:
        try:
            if isinstance(address, UnixAddress):
                listener = _bind_unix(address.path, cleanup)
            else:
                listener = _bind_tcp(address, has_token, cleanup)
                address = TcpAddress(address.host, listener.getsockname()[1])
            listener.listen(_BACKLOG)
        except (OSError, UnicodeError) as error:
            raise invalid(f"cannot listen on {address}: {getattr(error, 'strerror', None) or error}") from None
        listener.setblocking(False)
        yield listener, address


async def accept(listener: socket.socket, welcome: Callable[[socket.socket], None]) -> NoReturn:
    while True:
        await trio.lowlevel.wait_readable(listener)
        for _ in range(_ACCEPTS_IN_A_ROW):
            try:
                sock, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                break
            except OSError:  # out of descriptors or memory, until some connection closes
                await trio.sleep(0.1)
                break
            try:
                sock.setblocking(False)
                if sock.family != socket.AF_UNIX:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                welcome(sock)
            except OSError:  # the client has already gone
                sock.close()


def is_own_user(connection: socket.socket) -> bool:
    """Whether the peer is a process of the user who runs the server."""
    if connection.family != socket.AF_UNIX:
        return False
    if not hasattr(socket, "SO_PEERCRED"):
        return True  # the socket file's mode admits no one else
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user == os.getuid()


def _bind_tcp(address: TcpAddress, has_token: bool, cleanup: contextlib.ExitStack) -> socket.socket:
    if not (address.is_loopback or has_token):
        raise invalid(f"{address.authority} is beyond loopback, so it needs a token: give --token or NNLOOP_TOKEN")
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    family, kind, _, _, where = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    listener = cleanup.enter_context(socket.socket(family, kind))
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(where)
    return listener


def _bind_unix(path: Path, cleanup: contextlib.ExitStack) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:  # left by a server that was killed
                path.unlink()
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    cleanup.callback(_remove, path, path.stat())
    path.chmod(0o600)  # no one can connect until `listen`
    return listener


def _remove(path: Path, ours: os.stat_result) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(path.stat(), ours):
            path.unlink()
