"""An NPU's actor: one lane, whose steps run in the driver service's process."""

import itertools
import marshal
import os
import pickle
import time
import weakref
from collections import deque
from collections.abc import Mapping, Sequence

from ...device import Device, Executable, RunControl
from ...device.contract import CustomFunction
from ...device.npu.link import RAN, RUN, Fault, Load, Window
from ...protocol.graph import Array
from ...protocol.status import ErrorStatus, NNLoopError, require
from ..preparation import CompiledStep
from .actor import Actor, Cores
from .supervisor import Service, Supervisor

_SLOWDOWN = 1000
"""How many times slower than the board this host may be before a step counts as hung."""
_NO_FAULT = (0, 0.0)


class NpuActor(Actor):
    def __init__(self, device: Device, cores: Cores, paced: bool, hang_timeout: float) -> None:
        self._window = Window.create()
        lane = RunControl()
        lane.cancelled = self._window.cancelled
        super().__init__(device, [lane], cores, paced)
        self._hang_timeout = hang_timeout
        self._supervisor = Supervisor(device.name, self._window, hang_timeout)
        self._faults: deque[tuple[int, float]] = deque()
        self._step_numbers = itertools.count()

    @property
    def pid(self) -> int | None:
        service = self._supervisor.service
        return service.child.pid if service and service.is_alive else None

    @property
    def healthy(self) -> bool:
        return self.pid is not None

    @property
    def restarts(self) -> int:
        return self._supervisor.restarts

    def inject(self, fault: Fault, count: int, seconds: float) -> None:
        self._faults.extend([(fault, seconds)] * count)

    def load(self, step: CompiledStep, custom: Mapping[str, CustomFunction]) -> Executable:
        require(step.is_static, f"{self.name} cannot run a step whose shapes depend on the data")
        inputs, outputs = (tuple((t.dtype, t.shape) for t in tensors) for tensors in (step.inputs, step.outputs))
        load = Load(next(self._step_numbers), self.device, step.compiled, inputs, outputs)
        patience = self._hang_timeout + _SLOWDOWN * step.modelled_us / 1e6
        executable = _RemoteExecutable(
            self._supervisor, load.step, self._faults, patience, *self._supervisor.load(load)
        )
        weakref.finalize(executable, self._supervisor.unload, load.step).atexit = False
        return executable

    def start(self) -> None:
        self._supervisor.start()

    def stop(self) -> None:
        self._supervisor.stop()
        super().stop()

    def _worker_identity(self) -> tuple[int, int]:
        service = self._supervisor.service
        return (service.child.pid, service.child.pid) if service else super()._worker_identity()


class _RemoteExecutable(Executable):
    """A step in the service. Only the holder of the actor's one lane runs it."""

    def __init__(
        self,
        supervisor: Supervisor,
        step: int,
        faults: deque[tuple[int, float]],
        patience: float,
        inputs: list[Array],
        outputs: list[Array],
    ) -> None:
        self._supervisor = supervisor
        self._step = step
        self._faults = faults
        self._patience = patience
        self._inputs = inputs
        self._outputs = outputs

    def run(self, inputs: Sequence[Array | None], control: RunControl) -> tuple[list[Array], int]:
        service = self._supervisor.service
        if service is None or self._step not in service.steps:
            raise self._unavailable(self._supervisor.trouble)
        for view, value in zip(self._inputs, inputs, strict=True):
            view[...] = value
        fault = self._faults.popleft() if self._faults else _NO_FAULT
        message = RUN.pack(self._step, control.threads, control.loop_timeout, control.spans is not None, *fault)
        on_device, failed, extra = self._exchange(service, message)
        if failed:
            raise pickle.loads(extra)
        if control.spans is not None:
            control.spans.parts += marshal.loads(extra)
        return [view.copy() for view in self._outputs], on_device

    def _exchange(self, service: Service, message: bytes) -> tuple[int, bool, bytearray]:
        descriptor = service.runs.fileno()
        service.due = time.monotonic() + self._patience
        try:
            os.write(descriptor, message)
            reply = bytearray()
            while len(reply) < RAN.size or len(reply) < RAN.size + RAN.unpack_from(reply)[1]:
                if not (piece := os.read(descriptor, 1 << 16)):
                    raise EOFError
                reply += piece
            service.has_served = True
            on_device, _, failed = RAN.unpack_from(reply)
            return on_device, failed, reply[RAN.size :]
        except (OSError, EOFError):
            raise self._unavailable(self._supervisor.lose(service)) from None
        except BaseException:  # interrupted: the reply would be taken for the next step's
            self._supervisor.lose(service, "was interrupted during a step")
            raise
        finally:
            service.due = None

    def _unavailable(self, trouble: str) -> NNLoopError:
        return NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, f"the process of {self._supervisor.name} {trouble}")
