"""A loaded native program: one call, without the GIL, over an arena of the caller's own."""

import functools
import itertools
from collections.abc import Sequence
from ctypes import addressof

import numpy as np

from ...protocol.graph import Array
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ..contract import Executable, LayerSpan, RunControl
from .abi import CANCELLED, FIRST_FAULT, MAX_THREADS, CallField, JobField
from .driver import load_driver
from .linking import Library
from .memory import allocate
from .program import NativeProgram, Port


class _Arena:
    """The memory of one run at a time, and the driver's tables that point into it."""

    __slots__ = ("_tables", "job", "results", "sources")

    def __init__(self, program: NativeProgram, kernels: Sequence[int], crew: int) -> None:
        memory = allocate(program.arena_bytes + MAX_THREADS * program.scratch_bytes, program.arena_bytes)
        base = memory.ctypes.data
        operands = program.operand_offsets + np.where(
            program.operand_in_weights, program.weights.array.ctypes.data, base
        )

        calls = np.zeros((len(kernels), len(CallField)), np.int64)
        calls[:, CallField.KERNEL] = kernels
        calls[:, CallField.OPERANDS] = [8 * call.first_operand for call in program.calls]
        calls[:, CallField.OPERANDS] += operands.ctypes.data
        calls[:, CallField.WORK] = [call.work for call in program.calls]
        calls[:, CallField.MAX_PIECES] = [call.max_pieces for call in program.calls]

        job = np.zeros(len(JobField), np.int64)
        job[JobField.CALLS] = calls.ctypes.data
        job[JobField.COUNT] = len(calls)
        job[JobField.SCRATCH] = base + program.arena_bytes
        job[JobField.SCRATCH_STRIDE] = program.scratch_bytes
        job[JobField.CREW] = crew

        def view(port: Port) -> Array:
            return np.ndarray(port.shape, port.dtype, memory, port.offset)

        self._tables = (memory, operands, calls, job)
        self.job: int = job.ctypes.data
        self.sources = [view(port) for port in program.sources]
        self.results = [view(port) for port in program.results]


class NativeExecutable(Executable):
    def __init__(self, program: NativeProgram) -> None:
        self._program = program
        self._driver = load_driver(program.driver)
        self._library = Library(*program.kernels)
        addresses = {name: self._library.address(name) for name in {call.kernel for call in program.calls}}
        self._kernels = [addresses[call.kernel] for call in program.calls]
        self._max_threads = max((call.max_pieces for call in program.calls), default=1)
        self._idle: list[_Arena] = []

    def run(self, inputs: Sequence[Array | None], control: RunControl) -> tuple[list[Array], int]:
        driver = self._driver
        threads = control.threads
        if threads > self._max_threads:
            threads = self._max_threads
        if threads > driver.seats:
            driver.hire(threads)
        try:
            arena = self._idle.pop()
        except IndexError:
            arena = _Arena(self._program, self._kernels, driver.crew_address)
        try:
            for source, value in zip(arena.sources, inputs):  # noqa: B905 (the keyword costs more than the loop)
                source[...] = value
            if control.spans is None:
                outcome = driver.run(arena.job, addressof(control.cancelled), threads, None)
            else:
                outcome = self._run_stamped(arena, control, threads, control.spans)
            if outcome < 0:
                raise self._failure(outcome)
            return [result.copy() for result in arena.results], outcome
        finally:
            self._idle.append(arena)

    def _run_stamped(self, arena: _Arena, control: RunControl, threads: int, spans: list[LayerSpan]) -> int:
        stamps = np.zeros(len(self._kernels) + 1, np.int64)
        outcome = self._driver.run(arena.job, addressof(control.cancelled), threads, stamps.ctypes.data)
        if outcome >= 0:
            times = stamps.tolist()
            spans.extend(LayerSpan(operations, times[first], times[last]) for operations, first, last in self._layers)
        return outcome

    @functools.cached_property
    def _layers(self) -> list[tuple[tuple[int, ...], int, int]]:
        """Consecutive calls that serve the same operations make one layer."""
        layers, first = [], 0
        for operations, calls in itertools.groupby(call.operations for call in self._program.calls):
            layers.append((operations, first, first := first + len(list(calls))))
        return layers

    def _failure(self, outcome: int) -> NNLoopError:
        if outcome == CANCELLED:
            return NNLoopError(ErrorStatus.CANCELLED, "the execution was cancelled")
        return invalid(self._program.calls[FIRST_FAULT - outcome].fault)
