"""One HTTP request and its reply, over ASGI, under the socket's limits."""

import zlib
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ....protocol.limits import within
from ....protocol.status import NNLoopError, invalid, require
from ....protocol.wire import PIECE_BYTES
from ..limits import ServerLimits, Share
from .codec import Reply, error_reply, header_integer

Message = dict[str, Any]


class ClientGone(Exception):
    """The client has disconnected, or has stalled."""


class Exchange:
    def __init__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
        limits: ServerLimits,
        share: Share,
    ) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.share = share
        self._receive = receive
        self._send = send
        self._limits = limits
        self._more = True
        self._received = 0
        self._deadline = trio.current_time() + limits.stall_seconds

    @property
    def token(self) -> str | None:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else None

    async def read_body(self) -> bytes:
        announced, pieces = header_integer(self.headers.get("content-length", "0"), "content-length"), []
        try:
            while True:
                size = max(announced, self._received)
                within(size, self._limits.message_bytes, "the size of a message in bytes")
                self.share.reserve(size, self._received)
                if not self._more:
                    return self._decompress(b"".join(pieces))
                pieces.append(await self._next_piece())
        finally:
            self.share.reserve(0, 0)

    async def wait_for_disconnect(self) -> None:
        await self._receive()

    async def reply(self, reply: Reply) -> None:
        headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
        headers.append((b"content-length", b"%d" % len(reply.body)))
        await self._send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await self._send({"type": "http.response.body", "body": reply.body, "more_body": self._more})
        if self._more:  # an early reply: skip the rest, so that a client that is still sending gets to read it
            while self._more:
                await self._next_piece()
            await self._send({"type": "http.response.body"})

    async def refuse(self, error: NNLoopError) -> None:
        """Reply, and close the connection."""
        await self.reply(error_reply(error).with_header("connection", "close"))

    async def _next_piece(self) -> bytes:
        message: Message = {}
        with trio.move_on_at(self._deadline):
            message = await self._receive()
        if message.get("type") != "http.request":
            raise ClientGone
        before, self._more = self._received, message["more_body"]
        self._received += len(message["body"])
        if self._received // PIECE_BYTES > before // PIECE_BYTES:
            self._deadline = trio.current_time() + self._limits.stall_seconds
        return message["body"]

    def _decompress(self, body: bytes) -> bytes:
        encoding = self.headers.get("content-encoding", "identity")
        if encoding == "identity":
            return body
        require(encoding in ("gzip", "deflate"), f"content-encoding must be gzip or deflate, not {encoding!r:.40}")
        try:
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, self._limits.large_bytes + 1)
        except zlib.error as error:
            raise invalid(f"the body is not {encoding}: {error}") from None
        within(len(body), self._limits.large_bytes, "the expanded size of a compressed body in bytes")
        return body
