"""The stream that hypercorn is given for a connection."""

import socket

import trio

from ....protocol.wire import PIECE_BYTES

_READ_BYTES = 2**18


class ImpatientStream(trio.abc.Stream):
    """Gives up on a client that stops reading. Hypercorn shields its sends, so nothing outside them could.

    Unlike trio's own stream, it yields only when it must wait, and it reads more than it is asked to. Each piece
    goes through two of hypercorn's tasks, so an image is much cheaper in one piece than in three.
    """

    def __init__(self, sock: socket.socket, patience: float) -> None:
        self.socket = sock
        self._patience = patience
        self.lifetime = trio.CancelScope()
        """Cancelled when either side closes, or the connection has been idle for too long."""

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest, deadline, left_then = memoryview(data), 0.0, None
        while rest:
            try:
                rest = rest[self._open().send(rest) :]
            except BlockingIOError:
                if left_then is None or left_then - len(rest) >= PIECE_BYTES:
                    deadline, left_then = trio.current_time() + self._patience, len(rest)
                with trio.move_on_at(deadline):
                    await self.wait_send_all_might_not_block()
                    continue
                self.close()
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._open())

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._open())
            try:
                if data := self._open().recv(_READ_BYTES):
                    return data
            except BlockingIOError:
                continue
            except OSError:
                pass
            self.close()

    def close(self) -> None:
        self.lifetime.cancel()
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)
            self.socket.close()

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def _open(self) -> socket.socket:
        if self.socket.fileno() < 0:
            raise trio.ClosedResourceError
        return self.socket
