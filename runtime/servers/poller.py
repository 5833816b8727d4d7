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


class Poller:
    def __init__(self) -> None:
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
                    for key, events in select(0):
                        key.data(events)
        raise AssertionError

    async def _run_deferred(self) -> NoReturn:
        while True:
            await self._wake.wait()
            deferred, self._deferred, self._wake = self._deferred, [], trio.Event()
            for flush in deferred:
                flush()
