"""How other threads reach the loop."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import trio

log = logging.getLogger("nnloop")


class Inbox:
    """Whatever arrives before the loop wakes shares that one waking."""

    def __init__(self, handle: Callable[[Any], object]) -> None:
        self._handle = handle
        self._token = trio.lowlevel.current_trio_token()
        self._messages: deque[Any] = deque()
        self._is_due = False

    def post(self, message: Any) -> None:
        self._messages.append(message)
        if not self._is_due:
            self._is_due = True
            try:
                self._token.run_sync_soon(self._deliver)
            except trio.RunFinishedError:  # a step outlasted its sandbox
                self._messages.clear()

    def _deliver(self) -> None:
        self._is_due = False
        for _ in range(len(self._messages)):
            try:
                self._handle(self._messages.popleft())
            except Exception:  # trio would end the host's whole run
                log.exception("the sandbox could not handle the end of a step")
