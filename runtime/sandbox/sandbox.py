"""Opening and closing a SandBox, and what it offers besides requests."""

import gc
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import trio

from ...device import CompileOptions, Device, RunControl
from ...device.contract import CustomFunction
from ...device.npu import DEFAULT_DEVICES, NpuDevice, resolve_devices
from ...device.npu.link import Fault
from ...device.process import as_failure
from ...protocol.limits import within
from ...protocol.status import ErrorStatus, NNLoopError, invalid, require
from ..actors import Actor, Cores, NpuActor
from ..actors.actor import closed
from ..planning import CPU, Strategy
from ..preparation import ModelSource, Recipe, Source
from ..preparation.cache import DiskCache, default_folder
from ..preparation.preparer import Preparer
from ..timeline import Recorder
from .dispatcher import Dispatcher
from .handles import PreparedModel
from .library import Library
from .quick import QuickBatch
from .request import Owner
from .settings import MAX_THREADS, Limits, available_cores, require_count
from .validation import duration

Compile = Literal["auto", "always", "never"]
FaultName = Literal["crash", "hang", "slow", "error"]

_DEFAULT_LIMITS = Limits()
_DRAIN_POLL_SECONDS = 0.005
_MAX_FAULTS = 1_000_000


class SandBox:
    """Made by `open_sandbox`. Use it only from the trio run that opened it."""

    def __init__(
        self, actors: Sequence[Actor], library: Library, limits: Limits, threads: int, isa: str, drain_timeout: float
    ) -> None:
        self.devices = [actor.device for actor in actors]
        self.limits = limits
        self.threads = threads
        self.isa = isa
        self._actors = actors
        self._library = library
        self._drain_timeout = drain_timeout
        self._dispatcher = Dispatcher(library, limits, sum(actor.lane_count for actor in actors))
        self._embedded = Owner("embedded", is_embedded=True)
        self._preparing: set[trio.CancelScope] = set()
        self._running = trio.CancelScope()
        # Not in a nursery, which would wrap the application's own exceptions in a group.
        trio.lowlevel.spawn_system_task(self._dispatcher.watch_deadlines, self._running)

    @property
    def recorder(self) -> Recorder | None:
        """While this is set, every request is added to it."""
        return self._dispatcher.recorder

    @recorder.setter
    def recorder(self, recorder: Recorder | None) -> None:
        self._dispatcher.recorder = recorder

    async def prepare(
        self,
        model: ModelSource,
        *,
        partition: Strategy = "cost",
        signature: str | None = None,
        max_partitions: int | None = None,
        strict: bool = False,
        compile: Compile = "auto",
        name: str | None = None,
        owner: Owner | None = None,
    ) -> PreparedModel:
        """Read, partition and compile a path, .tflite bytes, a `Model` or an NNAPI model's mapping."""
        _require_choice(partition, get_args(Strategy), "partition")
        _require_choice(compile, get_args(Compile), "compile")
        require(signature is None or isinstance(signature, str), f"signature: expected a name, got {signature!r:.60}")
        owner = owner or self._embedded
        name = name or (Path(model).stem if isinstance(model, str | os.PathLike) else "model")
        library, options = self._library, CompileOptions(compile, self.isa)
        if owner.is_embedded and max(len(library), len(owner.models)) >= self.limits.models:
            gc.collect()  # a model that the application dropped without releasing it does not count
        if not self._dispatcher.is_closing:
            with trio.CancelScope() as scope:
                self._preparing.add(scope)
                try:
                    source = await library.preparer.on_thread(Source.of, model)
                    custom = tuple(sorted(library.custom))
                    recipe = Recipe(source, signature, partition, max_partitions, bool(strict), options, custom)
                    network = await library.network(name, recipe)
                finally:
                    self._preparing.remove(scope)
                within(len(owner.models) + 1, self.limits.models, "the number of prepared models")
                if not owner.is_closed:
                    return PreparedModel(name, network, self._dispatcher, owner, self._embedded)
        raise closed()

    def open_quick_batch(self) -> QuickBatch:
        return QuickBatch(self._dispatcher)

    def open_owner(self, name: str = "") -> Owner:
        """An identity for one connection. Owners take turns, and closing one frees all that it holds."""
        return Owner(name)

    def stats(self) -> dict[str, Any]:
        dispatcher = self._dispatcher
        return {
            "devices": [actor.stats() for actor in self._actors],
            "requests": {
                "active": len(dispatcher.active) + len(dispatcher.off_loop),
                "waiting": dispatcher.waiting.size,
                "bytes": dispatcher.admission.nbytes,
                "answered": {"OK": dispatcher.succeeded, **dispatcher.failed},
            },
            "models": len(self._library),
            "sessions": dispatcher.session_count,
            "threads": self.threads,
        }

    def health(self) -> dict[str, Any]:
        """`ready`: a request for any model can be served now. `degraded`: a device is down."""
        devices = {actor.name: actor.healthy for actor in self._actors}
        degraded = not all(devices.values())
        covered = not degraded or self._library.spare_actor is not None
        return {"ready": covered and not self._dispatcher.is_closing, "degraded": degraded, "devices": devices}

    def inject_fault(self, kind: FaultName, device: str | None = None, count: int = 1, seconds: float = 0.1) -> None:
        """Make an NPU's next `count` steps crash its process, hang, take `seconds` longer, or fail."""
        _require_choice(kind, get_args(FaultName), "fault")
        require_count(count, "count", _MAX_FAULTS)
        npus = {actor.name: actor for actor in self._actors if isinstance(actor, NpuActor)}
        require(npus, "faults are injected into an emulated NPU, and this sandbox has none")
        device = next(iter(npus)) if device is None else device
        _require_choice(device, tuple(npus), "device")
        npus[device].inject(Fault[kind.upper()], count, duration(seconds, "seconds"))

    async def drain(self, timeout: float | None = None) -> None:
        """Refuse new work, and wait for accepted work. What is left at the limit fails with DEVICE_UNAVAILABLE."""
        dispatcher = self._dispatcher
        limit = self._drain_timeout if timeout is None else duration(timeout, "timeout")
        dispatcher.is_closing = True
        try:
            with trio.move_on_after(limit):
                while dispatcher.active or dispatcher.off_loop or self._preparing:
                    await trio.sleep(_DRAIN_POLL_SECONDS)
        finally:
            self._abandon_work()

    def _abandon_work(self) -> None:
        self._dispatcher.is_closing = True
        for scope in self._preparing:
            scope.cancel()
        for request in reversed(list(self._dispatcher.active)):
            message = "the sandbox closed before the request could finish"
            self._dispatcher.answer(request, NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, message))

    def _shut(self) -> None:
        self._abandon_work()
        self._embedded.close()
        self._running.cancel()


def _require_choice(value: Any, choices: Sequence[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise invalid(f"{name}: expected {' or '.join(map(repr, choices))}, got {value!r:.60}")


@asynccontextmanager
async def open_sandbox(
    devices: Iterable[str | os.PathLike[str] | Device] = DEFAULT_DEVICES,
    threads: int | None = None,
    *,
    fallback: bool = True,
    paced: bool = False,
    isa: str | None = None,
    custom_operators: Mapping[str, CustomFunction] | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    cache: bool = True,
    hang_timeout: float = 5.0,
    drain_timeout: float = 10.0,
) -> AsyncIterator[SandBox]:
    """Start the devices. Leaving the block waits for accepted work, then leaves no process or worker behind."""
    threads = available_cores() if threads is None else threads
    require_count(threads, "threads", MAX_THREADS)
    hang_timeout, drain_timeout = duration(hang_timeout, "hang_timeout"), duration(drain_timeout, "drain_timeout")
    require(hang_timeout > 0, "hang_timeout: expected more than 0 seconds")
    require(isinstance(limits, Limits), f"limits: expected a Limits, got {type(limits).__name__}")
    custom = dict(custom_operators or {})
    for code, function in custom.items():
        require(
            isinstance(code, str) and callable(function), f"custom operator {code!r}: expected a name and a function"
        )

    actors: list[Actor] = []
    cores = Cores(threads)

    def start() -> tuple[Preparer, str]:
        from ...device.native import resolve_isa  # loads LLVM, which takes a while

        for device in resolve_devices([devices] if isinstance(devices, str) else devices):
            if type(device) is NpuDevice:
                actors.append(NpuActor(device, cores, paced, hang_timeout))
            else:
                lanes = [RunControl() for _ in range(threads if device.name == CPU else 1)]
                actors.append(Actor(device, lanes, cores, paced))
        chosen = resolve_isa(isa)
        preparer = Preparer([actor.device for actor in actors], DiskCache(default_folder()) if cache else None)
        for actor in actors:
            actor.start()
        return preparer, chosen

    stopping = []
    try:
        try:
            preparer, chosen_isa = await trio.to_thread.run_sync(start, limiter=trio.CapacityLimiter(1))
        except OSError as error:
            raise as_failure(error) from error
        stopping.append(preparer.close)
        library = Library({actor.name: actor for actor in actors}, preparer, custom, limits, fallback, paced)
        sandbox = SandBox(actors, library, limits, threads, chosen_isa, drain_timeout)
        try:
            yield sandbox
            await sandbox.drain()
        finally:
            sandbox._shut()
    finally:
        with trio.CancelScope(shield=True):
            for stop in (*stopping, *(actor.stop for actor in actors)):
                await trio.to_thread.run_sync(stop, limiter=trio.CapacityLimiter(1))
