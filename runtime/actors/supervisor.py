"""Keeping an NPU's driver service alive.

One thread starts the process, loads its steps, watches it, and replaces it when it dies or hangs. It keeps every
loaded step's compiled form, so a replacement compiles nothing. Other threads reach it through its mailbox, which is
safe to use even from a finaliser.
"""

import logging
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Pipe
from queue import Empty, SimpleQueue
from typing import Any

from ...device.npu import service as service_module
from ...device.npu.link import Load, Unload, Window
from ...device.process import Child, ChildLost, as_failure
from ...protocol.graph import Array
from ...protocol.status import ErrorStatus, NNLoopError
from .actor import closed

log = logging.getLogger("nnloop")

_TICK_SECONDS = 0.05
_PING_SECONDS = 0.5
_START_SECONDS = 60.0
_STABLE_SECONDS = 0.25
"""A process that ran a step, or was ready for this long, did not die of starting."""
_FIRST_BACK_OFF_SECONDS = 0.05
_MAX_BACK_OFF_SECONDS = 5.0
_MAX_LOAD_DEATHS = 2


def back_off(early_deaths: int) -> float:
    """Seconds to wait before a restart, after this many processes in a row died young."""
    return min(_FIRST_BACK_OFF_SECONDS * (2 ** min(early_deaths, 16) // 2), _MAX_BACK_OFF_SECONDS)


class Service:
    """One life of the process."""

    def __init__(self, window: Window) -> None:
        self.runs, theirs = Pipe()  # closes with its last user, which may be a lane that is still reading
        with theirs:
            self.child = Child(service_module.__name__, (theirs.fileno(), window.descriptor))
        self.steps: set[int] = set()
        self.due: float | None = None
        """When the running step counts as hung."""
        self.ready_at = math.inf
        self.has_served = False
        self.trouble: str | None = None

    @property
    def is_alive(self) -> bool:
        return self.trouble is None and self.child.exit_code is None


class Supervisor:
    def __init__(self, name: str, window: Window, hang_timeout: float) -> None:
        self.name = name
        self.service: Service | None = None
        """The process, while it is ready for steps."""
        self.trouble = "has not started"
        self.restarts = 0
        self._window = window
        self._hang_timeout = hang_timeout
        self._current: Service | None = None
        self._loads: dict[int, Load] = {}
        self._load_deaths: Counter[int] = Counter()
        self._early_deaths = 0
        self._restart_at = self._ping_at = 0.0
        self._stopping = False
        self._mailbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._accepting = threading.Lock()
        self._thread = threading.Thread(target=self._supervise, name=f"nnloop-{name}-supervisor", daemon=True)
        self._thread.start()

    def start(self) -> None:
        """Wait for the first process."""
        self._call(lambda: None)
        if self.service is None:
            raise NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, f"the process of {self.name} {self.trouble}")

    def load(self, load: Load) -> tuple[list[Array], list[Array]]:
        """Load a step into this process and every later one. Gives the places of its inputs and outputs."""
        return self._call(partial(self._add, load))

    def unload(self, step: int) -> None:
        self._mailbox.put(partial(self._remove, step))

    def lose(self, service: Service, trouble: str | None = None) -> str:
        """Give up on a process, from any thread. Says what first went wrong with it."""
        service.trouble = service.trouble or trouble
        ending = service.child.kill()
        self.trouble = service.trouble = service.trouble or ending
        self._mailbox.put(lambda: None)
        return service.trouble

    def stop(self) -> None:
        with self._accepting:
            self._stopping = True
        if current := self._current:
            self.lose(current, "was stopped")
        self._thread.join()

    def _call(self, function: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()

        def attempt() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(as_failure(error))

        with self._accepting:
            if self._stopping:
                raise closed()
            self._mailbox.put(attempt)
        return future.result()

    def _supervise(self) -> None:
        while not (self._stopping and self._mailbox.empty()):
            if self._current is not None:
                self._watch(self._current)
            if self._current is None and not self._stopping and time.monotonic() >= self._restart_at:
                self._launch()
            try:
                self._mailbox.get(timeout=_TICK_SECONDS)()
            except Empty:
                continue
        if self._current is not None:
            self._current.child.close()
        self.service = self._current = None
        self._loads.clear()
        os.close(self._window.descriptor)

    def _watch(self, service: Service) -> None:
        now, due = time.monotonic(), service.due
        if due is not None and now > due:
            self.lose(service, "hung during a step")
        elif service.is_alive and now >= self._ping_at:
            self._ping_at = now + _PING_SECONDS
            self._ask(service, None, self._hang_timeout)
        if not service.is_alive:
            self.lose(service)
            service.child.close()
            self.service = self._current = None
            self._schedule_restart(service.has_served or now - service.ready_at > _STABLE_SECONDS)

    def _schedule_restart(self, was_stable: bool) -> None:
        self._early_deaths = 0 if was_stable else self._early_deaths + 1
        delay = back_off(self._early_deaths)
        self._restart_at = time.monotonic() + delay
        if not self._stopping:
            log.warning("the process of %s %s; starting another in %g s", self.name, self.trouble, delay)

    def _launch(self) -> None:
        try:
            self._current = service = Service(self._window)
        except OSError as error:
            self.trouble = f"could not start: {error}"
            self._schedule_restart(was_stable=False)
            return
        if not self._ask(service, None, _START_SECONDS):
            return
        for load in self._loads.values():
            try:
                self._send(service, load)
            except NNLoopError as error:
                log.warning("%s could not prepare a step again: %s", self.name, error)
        if service.is_alive:
            service.ready_at = time.monotonic()
            self.restarts += self._restart_at > 0
            self.service, self.trouble = service, "could not prepare the step"

    def _ask(self, service: Service, question: Load | Unload | None, timeout: float) -> bool:
        try:
            service.child.ask(question, timeout)
        except ChildLost as lost:
            self.lose(service, str(lost))
            return False
        return True

    def _send(self, service: Service, load: Load) -> None:
        # A step that kills every process it is loaded into must not take the other models with it.
        if service.is_alive and self._load_deaths[load.step] < _MAX_LOAD_DEATHS:
            if self._ask(service, load, _START_SECONDS):
                service.steps.add(load.step)
                del self._load_deaths[load.step]
            else:
                self._load_deaths[load.step] += 1

    def _add(self, load: Load) -> tuple[list[Array], list[Array]]:
        views = self._window.views(load)
        if self.service is not None:
            self._send(self.service, load)
        self._loads[load.step] = load
        return views

    def _remove(self, step: int) -> None:
        del self._loads[step], self._load_deaths[step]
        if self.service is not None and self.service.is_alive:
            self.service.steps.discard(step)
            self._ask(self.service, Unload(step), self._hang_timeout)
