"""One trio task for any number of sockets.

A task for each connection costs two trips through the scheduler and an `epoll_ctl` for every request. Here the sockets
stay registered in a selector of our own, and trio waits for that selector alone.
"""

import selectors
import socket
from collections.abc import Callable
from typing import NoReturn

import trio

from ...protocol.wire import MAX_PIECE_BYTES

_READS_IN_A_ROW = 64
"""Answers that leave in a burst wake their client once, which is most of what a send costs."""


class Poller:
    def __init__(self, finish_reads: Callable[[], None]) -> None:
        """Ready sockets are read several in a row. Then `finish_reads` is called, and then each of `after_reads`."""
        self._finish_reads = finish_reads
        self.after_reads: list[Callable[[], None]] = []
        self.scratch = memoryview(bytearray(MAX_PIECE_BYTES))
        """Every socket is read into this."""
        self._selector = selectors.DefaultSelector()
        self._deferred: list[Callable[[], None]] = []
        self._wake = trio.Event()

    def watch(self, sock: socket.socket, before: int, events: int, on_ready: Callable[[int], None]) -> None:
        """Change the events that `on_ready` is called for; 0 is none."""
        if not before:
            self._selector.register(sock, events, on_ready)
        elif events:
            self._selector.modify(sock, events, on_ready)
        else:
            self._selector.unregister(sock)

    def defer(self, flush: Callable[[], None]) -> None:
        """Call `flush` once the current task has given way, and so has produced all the answers that it will."""
        self._deferred.append(flush)
        self._wake.set()

    async def run(self) -> NoReturn:
        with self._selector:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._run_deferred)
                descriptor, select = self._selector.fileno(), self._selector.select  # pyright: ignore
                while True:
                    await trio.lowlevel.wait_readable(descriptor)
                    ready = select(0)
                    for start in range(0, len(ready), _READS_IN_A_ROW):
                        for key, events in ready[start : start + _READS_IN_A_ROW]:
                            key.data(events)
                        self._finish_reads()
                        for flush in self.after_reads:
                            flush()
                        self.after_reads.clear()
        raise AssertionError

    async def _run_deferred(self) -> NoReturn:
        while True:
            await self._wake.wait()
            deferred, self._deferred, self._wake = self._deferred, [], trio.Event()
            for flush in deferred:
                flush()
