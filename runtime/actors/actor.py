"""An actor: the mailbox of one device, and the threads that serve it.

The mailbox is the scheduling queue itself. A worker takes its next job straight from it, so a busy device never waits
for the loop, a high priority overtakes at the last moment, and a withdrawn job never runs. Admission bounds its size.

A device has a fixed number of lanes, each a `RunControl`. Whoever runs a step holds one: a worker, or a blocking
caller that found the device idle.
"""

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from queue import SimpleQueue
from typing import Any

from ...device import Device, Executable, RunControl
from ...device.contract import CustomFunction
from ...device.process import as_failure
from ...protocol.status import ErrorStatus, NNLoopError
from ..preparation import CompiledStep
from ..scheduling import FairQueue
from .jobs import Job

log = logging.getLogger("nnloop")

_PACING_SLICE_SECONDS = 0.01
_STOP_SECONDS = 1.0


def closed() -> NNLoopError:
    return NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, "the sandbox is closed")


class Cores:
    """The host's cores, which every device computes on."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.busy: list[None] = []
        """One element for each running step: appending and popping need no lock."""


class Actor:
    """Runs a device's steps in this process."""

    def __init__(self, device: Device, lanes: Sequence[RunControl], cores: Cores, paced: bool) -> None:
        self.device = device
        self.name = device.name
        self.lane_count = len(lanes)
        self.executed = self.busy_ns = self.fallbacks = 0
        self._cores = cores
        self._paced = paced
        self._lanes = tuple(lanes)
        self._free = list(lanes)
        self._queue: FairQueue[Job] = FairQueue()
        self._lock = threading.Lock()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._stopped = False

    @property
    def pid(self) -> int | None:
        return os.getpid()

    @property
    def healthy(self) -> bool:
        return not self._stopped

    @property
    def restarts(self) -> int:
        return 0

    @property
    def idle_cores(self) -> int:
        """For a run that starts now. With a queue, cores do more good across executions than inside one."""
        return 1 if self._queue.size else max(self._cores.count - len(self._cores.busy), 1)

    def stats(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "pid": self.pid,
            "restarts": self.restarts,
            "executed": self.executed,
            "healthy": self.healthy,
            "lanes": self.lane_count,
            "queued": self._queue.size,
            "running": self.lane_count - len(self._free),
            "busy_us": self.busy_ns / 1000,
            "fallbacks": self.fallbacks,
        }

    def load(self, step: CompiledStep, custom: Mapping[str, CustomFunction]) -> Executable:
        """Blocks."""
        return self.device.load(step.compiled, custom)

    def post(self, job: Job) -> None:
        with self._lock:
            accepted = not self._stopped
            if accepted:
                self._queue.push(job, job.priority, job.owner)
                self._ring()
        if not accepted:
            job.error = closed()
            job.on_done(job)

    def withdraw(self, job: Job) -> bool:
        """Take a job back, and say whether that was in time. If it is running, it stops at its next kernel."""
        with self._lock:
            if job.lane is not None:
                job.lane.cancelled.value = 1
            return self._queue.remove(job, job.priority, job.owner)

    def run_if_idle(self, job: Job) -> bool:
        """Run a job on the calling thread, unless it would have to wait or would overtake another."""
        with self._lock:
            if self._queue.size or not self._free or self._stopped:
                return False
            job.lane = lane = self._free.pop()
        try:
            self._run_on_lane(job, lane)
        finally:
            with self._lock:
                self._vacate(job, lane)
                if self._queue.size:
                    self._ring()
        return True

    def run(self, job: Job, control: RunControl) -> None:
        """Run a job here and now, leaving its outcome and times in it."""
        verbose = log.isEnabledFor(logging.DEBUG)
        try:
            if job.spare:
                job.step, job.spare = job.spare(), None
            if job.spans is not None:
                job.process_id, job.thread_id = self._worker_identity()
            control.loop_timeout, control.spans = job.loop_timeout, job.spans
            if verbose:
                log.debug("%s: step %d: start compute", self.name, job.step.index)
            job.start_ns = time.monotonic_ns()
            job.outputs, job.on_device_ns = job.step.executable.run(job.inputs, control)
        except Exception as error:
            job.error = as_failure(error)
        job.end_ns = time.monotonic_ns()
        job.start_ns = job.start_ns or job.end_ns
        self.busy_ns += job.end_ns - job.start_ns
        if job.error is None:
            self.executed += 1
            if verbose:
                log.debug("%s: step %d: finished compute", self.name, job.step.index)
                times = "%s: step %d: time on device (timeOnDevice) %.0f us, time in driver (timeInDriver) %.0f us"
                log.debug(times, self.name, job.step.index, job.on_device_ns / 1e3, (job.end_ns - job.start_ns) / 1e3)

    def start(self) -> None:
        """Blocks until the device is ready."""

    def stop(self) -> None:
        """Fail what waits, cancel what runs, and end the workers. Blocks, but not for long on a step that is stuck."""
        with self._lock:
            self._stopped = True
            unserved = [self._queue.pop() for _ in range(self._queue.size)]
            for lane in self._lanes:
                lane.cancelled.value = 1
            for _ in self._workers:
                self._bell.put(None)
        for job in unserved:
            job.error = closed()
            job.on_done(job)
        limit = time.monotonic() + _STOP_SECONDS
        for worker in self._workers:
            worker.join(max(limit - time.monotonic(), 0))

    def _worker_identity(self) -> tuple[int, int]:
        return os.getpid(), threading.get_native_id()

    def _ring(self) -> None:
        if not self._free:
            return  # whoever holds a lane looks at the queue on giving it up
        if len(self._workers) < min(self.lane_count, self.lane_count - len(self._free) + self._queue.size):
            self._workers.append(threading.Thread(target=self._work, name=f"nnloop-{self.name}", daemon=True))
            self._workers[-1].start()
        if self._bell.qsize() < self.lane_count:
            self._bell.put(None)

    def _work(self) -> None:
        while not self._stopped:
            self._bell.get()
            while self._serve_one():
                pass

    def _serve_one(self) -> bool:
        with self._lock:
            if not (self._queue.size and self._free):
                return False
            job = self._queue.pop()
            job.lane = lane = self._free.pop()
        try:
            self._run_on_lane(job, lane)
        except BaseException as error:  # a user's operator or device called sys.exit
            job.error = as_failure(error)
        with self._lock:
            self._vacate(job, lane)
        job.on_done(job)
        return True

    def _vacate(self, job: Job, lane: RunControl) -> None:
        job.lane, lane.cancelled.value = None, 0
        self._free.append(lane)

    def _run_on_lane(self, job: Job, lane: RunControl) -> None:
        busy = self._cores.busy
        lane.threads = self.idle_cores
        busy.append(None)
        try:
            self.run(job, lane)
        finally:
            busy.pop()
        if job.error is None:
            job.step.ran_on_lane(job.on_device_ns)
            if self._paced:
                self._pace(job, lane)

    def _pace(self, job: Job, lane: RunControl) -> None:
        """Keep the lane until the board would have finished."""
        finish_ns = job.start_ns + job.step.modelled_us * 1000
        while not lane.cancelled.value and (left_ns := finish_ns - time.monotonic_ns()) > 0:
            time.sleep(min(left_ns / 1e9, _PACING_SLICE_SECONDS))
            job.paced_ns = time.monotonic_ns() - job.end_ns
        self.busy_ns += job.paced_ns
