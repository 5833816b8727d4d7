"""Any number of calls in flight on one stream.

One task writes and one reads, so a caller that is cancelled can never leave half a message on the wire.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import trio

from ..limits import within
from ..status import ErrorStatus, NNLoopError
from ..wire import MAX_PIECE_BYTES, NOTIFICATION, RESPONSE, Decoder, Encoder, decode_error, decode_event

_MAX_RESPONSE_BYTES = 2**36
_MAX_RESPONSE_OBJECTS = 2**26


class Call:
    __slots__ = ("_calls", "_error", "_on_answer", "_result", "answered", "id", "on_event")

    def __init__(self, calls: "Calls", id: int) -> None:
        self._calls = calls
        self._error: NNLoopError | None = None
        self._result: Any = None
        self._on_answer: Callable[[Any], object] | None = None
        self.id = id
        self.answered = trio.Event()
        self.on_event: Callable[[Any], None] | None = None

    def cancel(self) -> None:
        """Ask the server to stop. It still answers once."""
        if not self.answered.is_set():
            self._calls.notify("cancel", self.id)

    def when_answered(self, callback: Callable[[Any], object]) -> None:
        """Pass the result or the NNLoopError to `callback`: now, if it has come."""
        if self.answered.is_set():
            callback(self._error or self._result)
        else:
            self._on_answer = callback

    def finish(self, error: NNLoopError | None, result: Any) -> None:
        self._error, self._result = error, result
        self.answered.set()
        if self._on_answer:
            self._on_answer(error or result)

    def result(self) -> Any:
        if self._error is not None:  # a new one, because many calls may share a connection's failure
            raise NNLoopError(self._error.status, self._error.message)
        return self._result


class Calls:
    def __init__(self, stream: trio.abc.Stream, peer: str) -> None:
        self._stream = stream
        self._peer = peer
        self._encoder = Encoder()
        self._ids = itertools.count()
        self._pending: dict[int, Call] = {}
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)
        self.failure: NNLoopError | None = None
        self.max_message_bytes = _MAX_RESPONSE_BYTES
        self.stray_responses = 0

    async def call(self, method: str, params: dict[str, Any], undo: Callable[[Any], object] | None = None) -> Any:
        """`undo` is given a result that comes after the caller was cancelled."""
        await trio.lowlevel.checkpoint_if_cancelled()
        call = self.start(method, params)
        try:
            await call.answered.wait()
        except BaseException:
            call.cancel()
            if undo:
                call.when_answered(lambda answer: None if isinstance(answer, NNLoopError) else undo(answer))
            raise
        return call.result()

    def start(self, method: str, params: dict[str, Any]) -> Call:
        call = Call(self, next(self._ids) % 2**32)
        if self.failure is not None:
            call.finish(self.failure, None)
            return call
        message = self._encoder.request(call.id, method, params)
        within(len(message), self.max_message_bytes, "the size of a message in bytes")
        self._pending[call.id] = call
        self._outbox.send_nowait(message)
        return call

    def notify(self, method: str, *arguments: Any) -> None:
        self._outbox.send_nowait(self._encoder.notification(method, *arguments))

    def fail(self, error: NNLoopError) -> None:
        """Fail every call, now and later, with the first such error."""
        self.failure = self.failure or error
        pending, self._pending = self._pending, {}
        for call in pending.values():
            call.finish(self.failure, None)

    async def write(self) -> None:
        try:
            async for message in self._unsent:
                batch, size = [message], len(message)
                for _ in range(self._unsent.statistics().current_buffer_used):
                    if size >= MAX_PIECE_BYTES:
                        break
                    batch.append(self._unsent.receive_nowait())
                    size += len(batch[-1])
                await self._stream.send_all(b"".join(batch))
        except trio.BrokenResourceError:
            pass  # the reader fails too, once it has had the server's last answers

    async def read(self) -> None:
        decoder = Decoder(self, _MAX_RESPONSE_BYTES, _MAX_RESPONSE_OBJECTS)
        reason = "it closed the connection"
        try:
            while piece := await self._stream.receive_some(decoder.wanted):
                decoder.feed(memoryview(piece))
        except trio.BrokenResourceError as error:
            reason = str(error.__cause__ or error)
        except (NNLoopError, KeyError, TypeError) as error:
            reason = f"it does not speak nnloop's protocol ({error})"
        self.fail(NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, f"lost the server at {self._peer}: {reason}"))

    # The decoder's receiver.

    def on_message(self, message: Any, size: int) -> None:
        if type(message) is list and len(message) == 4 and message[0] == RESPONSE:
            _, id, error, result = message
            error = None if error is None else decode_error(error)
            if call := self._pending.pop(id, None):
                call.finish(error, result)
            else:
                self.stray_responses += 1
            return
        match message:
            case [kind, "step" | "output" as method, [id, fields]] if kind == NOTIFICATION:
                if (call := self._pending.get(id)) and call.on_event:
                    call.on_event(decode_event(method, fields))
            case [kind, "error", [fields]] if kind == NOTIFICATION:
                self.fail(decode_error(fields))
            case [kind, str(), list()] if kind == NOTIFICATION:
                pass  # from a newer server
            case _:
                raise TypeError("neither a response nor a notification")

    def on_refusal(self, head: object, error: NNLoopError) -> None:
        raise error

    def reserve(self, announced: int, stored: int) -> None:
        """A client takes whatever it asked for."""
