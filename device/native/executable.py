"""A loaded native program: one call, without the GIL, over an arena of the caller's own."""

import functools
import itertools
from collections.abc import Sequence
from ctypes import addressof

import numpy as np

from ...protocol.graph import Array
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ..contract import Executable, Outcome, RunControl
from ..spans import Spans, span_layout
from .abi import CANCELLED, FIRST_FAULT, MAX_THREADS, CallField, JobField
from .driver import load_driver
from .linking import Library
from .memory import allocate
from .program import NativeProgram, Port
from .sharing import Sharing

_MOST_BATCH_BYTES = 8 << 20
"""Arenas are kept for the next run, so a batch must not need many large ones."""


class _Arena:
    """The memory of one run at a time, and the driver's tables that point into it."""

    __slots__ = ("_direct", "_operands", "_tables", "job", "results", "sources", "stamps", "stamps_address")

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

        self._tables = (memory, calls, job)
        self.job: int = job.ctypes.data
        self.stamps = np.zeros(len(kernels) + 1, np.int64)
        self.stamps_address: int = self.stamps.ctypes.data
        self.sources = [view(port) for port in program.sources]
        self.results = [view(port) for port in program.results if not port.operands]
        self._operands = operands
        self._direct = [
            (position, port, np.array(port.operands), program.operand_offsets[list(port.operands)])
            for position, port in enumerate(program.results)
            if port.operands
        ]

    def aim(self) -> list[tuple[int, Array]]:
        """New arrays for the results that kernels write directly, each with its position among all the results."""
        arrays = []
        for position, port, operands, offsets in self._direct:
            arrays.append((position, array := np.empty(port.shape, port.dtype)))
            self._operands[operands] = offsets + array.ctypes.data
        return arrays


class NativeExecutable(Executable):
    def __init__(self, program: NativeProgram) -> None:
        self._program = program
        self._driver = load_driver(program.driver)
        self._library = Library(*program.kernels)
        addresses = {name: self._library.address(name) for name in {call.kernel for call in program.calls}}
        self._kernels = [addresses[call.kernel] for call in program.calls]
        self._max_threads = max((call.max_pieces for call in program.calls), default=1)
        self._has_direct = any(port.operands for port in program.results)
        self._sharing = Sharing()
        self._idle: list[_Arena] = []

    def run(self, inputs: Sequence[Array | None], control: RunControl) -> Outcome:
        driver = self._driver
        may_share = control.threads > 1 and self._max_threads > 1
        threads = min(control.threads, self._max_threads) if may_share and not self._sharing.runs_alone else 1
        if threads > driver.seats:
            driver.hire(threads)
        arena = self._take_arena()
        try:
            for source, value in zip(arena.sources, inputs):  # noqa: B905 (the keyword costs more than the loop)
                source[...] = value
            direct = arena.aim() if self._has_direct else ()
            if control.spans is None:
                outcome = driver.run(arena.job, addressof(control.cancelled), threads, None)
            else:
                outcome = self._run_stamped(arena, control, threads, control.spans)
            if outcome < 0:
                raise self._failure(outcome)
            if may_share:
                (self._sharing.ran_shared if threads > 1 else self._sharing.ran_alone)(outcome)
            results = [result.copy() for result in arena.results]
            for position, array in direct:
                results.insert(position, array)
            return results, outcome
        finally:
            self._idle.append(arena)

    def run_each(self, batch: Sequence[Sequence[Array | None]], control: RunControl) -> Sequence[Outcome | Exception]:
        """Each on one thread, in an arena of its own, and all in one native call."""
        threads = min(control.threads, len(batch), MAX_THREADS)
        if threads < 2 or self._has_direct or len(batch) * self._program.arena_bytes > _MOST_BATCH_BYTES:
            return super().run_each(batch, control)
        arenas = [self._take_arena() for _ in batch]
        try:
            for arena, inputs in zip(arenas, batch, strict=True):
                for source, value in zip(arena.sources, inputs):  # noqa: B905
                    source[...] = value
            codes = self._driver.run_each([arena.job for arena in arenas], threads)
            return [
                self._failure(code) if code < 0 else ([result.copy() for result in arena.results], code)
                for arena, code in zip(arenas, codes, strict=True)
            ]
        finally:
            self._idle += reversed(arenas)  # so that next time each comes to the same core, whose cache holds it

    def _take_arena(self) -> _Arena:
        try:
            return self._idle.pop()
        except IndexError:
            return _Arena(self._program, self._kernels, self._driver.crew_address)

    def _run_stamped(self, arena: _Arena, control: RunControl, threads: int, spans: Spans) -> int:
        outcome = self._driver.run(arena.job, addressof(control.cancelled), threads, arena.stamps_address)
        if outcome >= 0:
            spans.add_stamps(*self._layers, arena.stamps.tobytes())
        return outcome

    @functools.cached_property
    def _layers(self) -> tuple[bytes, int]:
        """Consecutive calls that serve the same operations make one layer."""
        layers, first = [], 0
        for operations, calls in itertools.groupby(call.operations for call in self._program.calls):
            layers.append((operations, first, first := first + len(list(calls))))
        return span_layout(layers), len(layers)

    def _failure(self, outcome: int) -> NNLoopError:
        if outcome == CANCELLED:
            return NNLoopError(ErrorStatus.CANCELLED, "the execution was cancelled")
        return invalid(self._program.calls[FIRST_FAULT - outcome].fault)
