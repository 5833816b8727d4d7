"""The bytes of one connection: non-blocking reads, coalesced writes, and an orderly end."""

import contextlib
import socket
import ssl
from collections import deque
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE

from ...protocol.wire import PIECE_BYTES
from .limits import Share
from .poller import Poller

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Link:
    def __init__(
        self,
        sock: socket.socket,
        poller: Poller,
        share: Share,
        high_water: int,
        on_data: Callable[[memoryview], int],
        on_close: Callable[[], None],
    ) -> None:
        """`on_data` returns how many bytes it would like next. Reading pauses while `high_water` bytes are unsent."""
        self._socket = sock
        self._poller = poller
        self._share = share
        self._high_water = high_water
        self._on_data = on_data
        self._on_close = on_close
        self._buffer = poller.scratch
        self._wanted = PIECE_BYTES
        self._fresh: list[bytes] = []  # not yet offered to the socket
        self._backlog: deque[memoryview] = deque()  # offered, and refused
        self._backlog_sent = 0
        self._flush_due = False
        self._events = 0
        self._ending = False
        self.closed = False
        self._watch()

    @property
    def progress(self) -> int | None:
        """None if the client has taken everything. Otherwise a value that changes with each piece that it takes."""
        return self._backlog_sent // PIECE_BYTES if self._backlog else None

    @property
    def reading(self) -> bool:
        return bool(self._events & EVENT_READ)

    def send(self, data: bytes, more: bool = False) -> None:
        """If `more` may follow shortly, one system call will carry it all."""
        self._fresh.append(data)
        if len(data) > PIECE_BYTES or not (more or self._flush_due):
            self._flush()
        elif not self._flush_due:
            self._flush_due = True
            self._poller.defer(self._flush)

    def end(self) -> None:
        """Send what is left, then wait for the client to close. Closing first could destroy unread answers."""
        self._flush()
        self._ending = True
        self._drain()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._backlog.clear()
            self._share.charge_unsent(0)
            self._watch()
            self._socket.close()
            self._on_close()

    def _on_ready(self, events: int) -> None:
        if events & EVENT_WRITE:
            self._drain()
        try:
            count = self._socket.recv_into(self._buffer, self._wanted) if self._events & EVENT_READ else None
        except _WOULD_BLOCK as blocked:
            if isinstance(blocked, ssl.SSLWantWriteError):  # the handshake has more to say
                self._watch(EVENT_WRITE)
            return
        except OSError:
            count = 0
        if count == 0:
            self.close()
        elif count and not self._ending:
            self._flush_due = True
            self._poller.after_reads.append(self._flush)
            self._wanted = self._on_data(self._buffer[:count])

    def _flush(self) -> None:
        self._flush_due = False
        if not self._fresh:
            return
        data = b"".join(self._fresh)
        self._fresh.clear()
        sent = 0 if self._backlog else self._write(data)
        if sent < len(data) and not self.closed:
            self._backlog.append(memoryview(data)[sent:])
            self._share.charge_unsent(self._share.unsent + len(data) - sent)
            self._watch()

    def _drain(self) -> None:
        backlog = self._backlog
        while backlog and (sent := self._write(backlog[0])):
            self._backlog_sent += sent
            self._share.charge_unsent(self._share.unsent - sent)
            if sent < len(backlog[0]):
                backlog[0] = backlog[0][sent:]
            else:
                backlog.popleft()
        if not backlog:
            self._backlog_sent += PIECE_BYTES
            if self._ending:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)
        self._watch()

    def _write(self, data: bytes | memoryview) -> int:
        try:
            return self._socket.send(data)
        except _WOULD_BLOCK:
            return 0
        except OSError:
            # Not closed here and now: the caller may be in the middle of the work that closing cancels.
            self._ending = True
            self._poller.defer(self.close)
            return len(data)

    def _watch(self, events: int = 0) -> None:
        if not self.closed:
            events |= (EVENT_READ if self._share.unsent <= self._high_water else 0) | (
                EVENT_WRITE if self._backlog else 0
            )
        if events != self._events:
            self._poller.watch(self._socket, self._events, events, self._on_ready)
            self._events = events
