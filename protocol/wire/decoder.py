"""From a stream of bytes to messages, within limits.

A message that arrives whole in one small piece cannot be large or hold many objects, so msgpack parses it directly.
Any other goes through the scanner, which tells the receiver how large it will be before it is stored.
"""

from typing import Any, Protocol

import msgpack

from ..limits import within
from ..status import NNLoopError, invalid
from .scanner import MAX_OBJECTS, Scanner

PIECE_BYTES = 2**16
"""Messages up to this size are stored without asking."""
MAX_PIECE_BYTES = 2**20
_HEAD_BYTES = 32  # enough for any encoding of a message's type and id
_UNSCANNED_LENGTH = 256  # msgpack allocates a container as soon as it is announced


class Receiver(Protocol):
    def on_message(self, message: Any, size: int) -> None: ...

    def on_refusal(self, head: tuple[Any, Any] | None, error: NNLoopError) -> None:
        """A message is being skipped. `head` is its type and id, if it has them."""

    def reserve(self, announced: int, stored: int) -> None:
        """Raise unless `stored` bytes of a message of at least `announced` may be kept. (0, 0) ends the claim."""


class Decoder:
    def __init__(self, receiver: Receiver, max_message_bytes: int, max_objects: int = MAX_OBJECTS) -> None:
        self._receiver = receiver
        self._max_bytes = max_message_bytes
        self._max_objects = max_objects
        self._unscanned_bytes = min(PIECE_BYTES, max_message_bytes)
        self._unpacker: msgpack.Unpacker | None = None
        self._scanner: Scanner | None = None
        self._stored: bytearray | None = None  # None while a refused message is skipped
        self._head = b""
        self._scanned = 0
        self.wanted = PIECE_BYTES
        """A good size for the next piece."""
        self.partial = False
        """Whether the stream has stopped inside a message."""

    def feed(self, piece: memoryview) -> None:
        """Pass on the messages that `piece` completes. If this raises NNLoopError, the stream is beyond repair."""
        while self.partial and piece:
            piece = piece[self._scan(piece) :]
        if len(piece) > self._unscanned_bytes:
            for start in range(0, len(piece), self._unscanned_bytes):
                self.feed(piece[start : start + self._unscanned_bytes])
        elif piece:
            parsed = self._parse(piece)
            while parsed < len(piece):
                parsed += self._scan(piece[parsed:])

    @property
    def head(self) -> tuple[Any, Any] | None:
        """The type and id of the message being scanned."""
        unpacker = msgpack.Unpacker(max_buffer_size=_HEAD_BYTES)
        unpacker.feed(self._head)
        try:
            return (unpacker.unpack(), unpacker.unpack()) if unpacker.read_array_header() >= 2 else None
        except (ValueError, TypeError, msgpack.UnpackException):
            return None

    @property
    def progress(self) -> object:
        """None between messages. Inside one, a value that changes with each `PIECE_BYTES` received."""
        return self._scanner and (self._scanned, self._scanner.consumed // PIECE_BYTES)

    def _parse(self, piece: memoryview) -> int:
        """Pass on the whole, ordinary messages at the start of `piece`, and give their length."""
        unpacker = self._unpacker
        if unpacker is None:
            unpacker = self._unpacker = msgpack.Unpacker(
                read_size=1024, max_array_len=_UNSCANNED_LENGTH, max_map_len=_UNSCANNED_LENGTH, max_ext_len=0
            )
        position = start = unpacker.tell()
        end = start + len(piece)
        unpacker.feed(piece)
        on_message = self._receiver.on_message
        while position < end:
            try:
                message = unpacker.unpack()
            except (ValueError, TypeError, msgpack.UnpackException):
                self._unpacker = None  # the scanner finds out whether the message is cut, long or wrong
                break
            previous, position = position, unpacker.tell()
            on_message(message, position - previous)
        return position - start

    def _scan(self, piece: memoryview) -> int:
        if self._scanner is None:
            self._scanner, self._stored, self._head = Scanner(self._max_objects), bytearray(), b""
            self._scanned += 1
        scanner = self._scanner
        self._head += piece[: _HEAD_BYTES - len(self._head)]
        used = scanner.scan(piece)
        if scanner.finished:
            self._head = self._head[: scanner.consumed]
        if self._stored is not None and (scanner.finished or scanner.consumed >= _HEAD_BYTES or self.head):
            self._admit(scanner)  # not sooner, because a refusal needs the id
        if self._stored is not None:
            self._stored += piece[:used]
        self.partial = not scanner.finished
        self.wanted = PIECE_BYTES + min(scanner.body_left, MAX_PIECE_BYTES - PIECE_BYTES)
        if scanner.finished:
            self._finish()
        return used

    def _admit(self, scanner: Scanner) -> None:
        try:
            within(scanner.announced, self._max_bytes, "the size of a message in bytes")
            if scanner.announced > PIECE_BYTES:
                self._receiver.reserve(scanner.announced, scanner.consumed)
        except NNLoopError as error:
            self._stored = None
            self._receiver.reserve(0, 0)
            self._receiver.on_refusal(self.head, error)

    def _finish(self) -> None:
        stored, self._stored, self._scanner = self._stored, None, None
        if stored is not None:
            self._receiver.reserve(0, 0)
            try:
                message = msgpack.unpackb(stored, max_ext_len=0)
            except (ValueError, TypeError) as error:
                problem = f"a message must have UTF-8 strings, string keys and no extension types: {error}"
                self._receiver.on_refusal(self.head, invalid(problem))
            else:
                self._receiver.on_message(message, len(stored))
        self._head = b""
