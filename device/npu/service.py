"""An emulated NPU's driver service: a process of its own that runs one step at a time.

It loads steps on a thread apart, so that preparing one model never holds up another's runs.
"""

import marshal
import os
import pickle
import signal
import socket
import threading
import time

from ...protocol.graph import Array
from ...protocol.status import ErrorStatus, NNLoopError
from ..contract import Executable, RunControl
from ..process import answer_parent, as_failure, inherited_descriptors
from ..spans import Spans
from .link import RAN, RUN, Fault, Load, Unload, Window


class _Service:
    def __init__(self, runs: socket.socket, window: Window) -> None:
        self._runs = runs
        self._window = window
        self._steps: dict[int, tuple[Executable, list[Array], list[Array]]] = {}
        self._control = RunControl()
        self._control.cancelled = window.cancelled

    def answer(self, question: Load | Unload | None) -> None:
        """None only asks whether the process is alive."""
        if isinstance(question, Load):
            self._steps[question.step] = (question.device.load(question.compiled, {}), *self._window.views(question))
        elif isinstance(question, Unload):
            self._steps.pop(question.step, None)

    def run_steps(self) -> None:
        descriptor, control = self._runs.fileno(), self._control
        while message := os.read(descriptor, RUN.size):
            step, control.threads, control.loop_timeout, timed, fault, seconds = RUN.unpack(message)
            control.spans = Spans() if timed else None
            try:
                if fault:
                    _suffer(Fault(fault), seconds)
                on_device, failed = self._run(step), False
                extra = b"" if control.spans is None else marshal.dumps(control.spans.parts)
            except Exception as error:
                on_device, failed, extra = 0, True, pickle.dumps(as_failure(error))
            self._runs.sendall(RAN.pack(on_device, len(extra), failed) + extra)

    def _run(self, step: int) -> int:
        executable, inputs, outputs = self._steps[step]
        results, on_device = executable.run(inputs, self._control)
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        return on_device


def _suffer(fault: Fault, seconds: float) -> None:
    match fault:
        case Fault.CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        case Fault.HANG:
            threading.Event().wait()
        case Fault.SLOW:
            time.sleep(seconds)
        case Fault.ERROR:
            raise NNLoopError(ErrorStatus.GENERAL_FAILURE, "an injected fault failed the step")


def main() -> None:
    from ..native import host_isa

    host_isa()  # loads LLVM now, so that the first step to be loaded does not wait for it
    runs, window = inherited_descriptors()
    service = _Service(socket.socket(fileno=runs), Window(window))
    threading.Thread(target=answer_parent, args=(service.answer,), daemon=True).start()
    try:
        service.run_steps()
    except OSError:  # the parent went during a step
        os._exit(0)


if __name__ == "__main__":
    main()
