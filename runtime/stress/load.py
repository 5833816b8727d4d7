"""Running a scenario against a target.

One task sends, one holds each connection, and answers arrive by callback, so a request costs no task of its own. Only
unanswered requests are remembered, and samples are thinned as they grow: memory does not depend on the run's length.
"""

import functools
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import psutil
import trio

from ...protocol.results import Result
from ...protocol.status import NNLoopError
from .cases import Subject
from .faults import Saboteur
from .histogram import Histogram
from .ledger import Ledger
from .report import Report, Sample, measure_memory
from .scenario import PRIORITIES, Draw, Scenario
from .targets import Link, Target

MAX_IN_FLIGHT = 4096
"""At a fixed rate. Past it, sending waits; latency still counts from the scheduled time."""

_BURST = 32
"""Requests sent before other tasks get a turn."""
_TIMER_SECONDS = 0.001
"""The resolution of trio's timers."""
_SAMPLE_SECONDS = 0.25
_MAX_SAMPLES = 512


class _Connection:
    def __init__(self, number: int, link: Link) -> None:
        self.number = number
        self.link = link
        self.dropped = trio.Event()


class StressRun:
    """`await StressRun(target, subjects, scenario).run()` gives the report."""

    def __init__(
        self,
        target: Target,
        subjects: Sequence[Subject],
        scenario: Scenario,
        on_sample: Callable[[Sample], None] = lambda sample: None,
    ) -> None:
        self._target = target
        self._subjects = subjects
        self._scenario = scenario
        self._on_sample = on_sample
        self._ledger = Ledger(subjects, scenario)
        self._connections: list[_Connection] = []
        self._opened = self._disconnects = 0
        self._changed = trio.Event()
        self._samples: list[Sample] = []
        self._started = self._ended = self._sampled_at = 0.0
        self._stopping = False
        self._aborted: str | None = None

    def stop(self) -> None:
        """Send no more. The run ends when what was sent has been answered."""
        self._stopping = True
        self._changed.set()

    async def run(self) -> Report:
        draws = self._scenario.draws([len(subject.cases) for subject in self._subjects])
        process = await self._target.process()
        saboteur = Saboteur(self._target, self._scenario, process)
        await saboteur.check()
        # This link is never dropped, so the models stay compiled while the others come and go.
        async with self._target.open_link(self._subjects) as link, trio.open_nursery() as tasks:
            await self._collect_idle_answers(link)
            for _ in range(self._scenario.connections):
                tasks.start_soon(self._or_abort, self._hold_connection)
            await self._until(lambda: len(self._connections) == self._scenario.connections or self._stopping)
            self._started = self._sampled_at = trio.current_time()
            tasks.start_soon(self._watch, process)
            async with trio.open_nursery() as troubles:
                troubles.start_soon(self._or_abort, saboteur.run)
                troubles.start_soon(self._disconnect_regularly)
                with trio.move_on_after(self._scenario.seconds or math.inf):
                    await self._send(draws, tasks)
                troubles.cancel_scope.cancel()
            await self._until(lambda: not self._ledger.pending)
            self._ended = trio.current_time()
            if not self._samples or self._ended - self._sampled_at > _SAMPLE_SECONDS / 2:
                self._sample(process)
            await trio.sleep(_SAMPLE_SECONDS / 5)  # a duplicate of the last answer may be on its way
            tasks.cancel_scope.cancel()
        return self._report(saboteur)

    async def _collect_idle_answers(self, link: Link) -> None:
        send, answers = trio.open_memory_channel[Result | NNLoopError](math.inf)
        for subject, submit in zip(self._subjects, link.submits, strict=True):
            for case in subject.cases if subject.oracle == "idle" else ():
                submit(case.inputs, lambda _, answer: send.send_nowait(answer), None)
                if isinstance(answer := await answers.receive(), NNLoopError):
                    raise answer
                case.expected[:] = answer.outputs

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed = trio.Event()
            await self._changed.wait()

    async def _or_abort(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except NNLoopError as error:
            self._aborted = self._aborted or error.message
            self.stop()

    async def _send(self, draws: Iterator[Draw], tasks: trio.Nursery) -> None:
        ledger, rate = self._ledger, self._scenario.rate
        limit = MAX_IN_FLIGHT if rate else self._scenario.concurrency

        def may_send() -> object:
            return (len(ledger.pending) < limit and self._connections) or self._stopping

        for count, draw in enumerate(draws):
            if count % _BURST == 0:
                await trio.lowlevel.checkpoint()
            scheduled = self._started + count / rate if rate else None
            if scheduled is not None:
                await self._sleep_exactly_until(scheduled)
            if not may_send():
                await self._until(may_send)
            if self._stopping:
                return
            connection = self._connections[count % len(self._connections)]
            inputs = self._subjects[draw.model].cases[draw.case].inputs
            now = trio.current_time()
            tag = (ledger.open(draw, connection.number, now if scheduled is None else scheduled, now), connection)
            request = connection.link.submits[draw.model](
                [*inputs, None] if draw.bad else inputs,
                self._on_done,
                tag,
                timeout=self._scenario.timeout,
                priority=draw.priority,
            )
            if request is not None and draw.cancel_after is not None:
                tasks.start_soon(self._cancel, request, draw.cancel_after * ledger.usual_latency)

    async def _sleep_exactly_until(self, moment: float) -> None:
        """trio would wake up to a millisecond late, and that would count as latency."""
        while (left := moment - trio.current_time()) > 0 and not self._stopping:
            if left > 2 * _TIMER_SECONDS:
                await trio.sleep(min(left - 2 * _TIMER_SECONDS, _SAMPLE_SECONDS))
            else:
                await trio.to_thread.run_sync(functools.partial(time.sleep, left))

    async def _cancel(self, request: Any, after: float) -> None:
        if after > _TIMER_SECONDS:
            await trio.sleep(after - _TIMER_SECONDS)
        request.cancel()

    def _on_done(self, tag: tuple[int, _Connection], answer: Result | NNLoopError) -> None:
        number, connection = tag
        if connection.dropped.is_set():
            return
        if failure := connection.link.failure():  # the client made this answer up
            self._drop(connection, failure.message)
        else:
            self._ledger.answer(number, answer, trio.current_time())
        self._changed.set()

    def _drop(self, connection: _Connection, failure: str | None) -> None:
        connection.dropped.set()
        self._connections.remove(connection)
        self._ledger.close(connection.number, failure)
        self._changed.set()

    async def _hold_connection(self) -> None:
        while True:
            async with self._target.open_link(self._subjects) as link:
                self._opened += 1
                self._connections.append(connection := _Connection(self._opened, link))
                self._changed.set()
                try:
                    await connection.dropped.wait()
                finally:
                    self._ledger.count_strays(link.stray_answers())

    async def _disconnect_regularly(self) -> None:
        generator = random.Random(self._scenario.seed)
        while self._scenario.disconnect_every:
            await trio.sleep(self._scenario.disconnect_every)
            if self._connections:
                self._drop(generator.choice(self._connections), None)
                self._disconnects += 1

    async def _watch(self, process: psutil.Process | None) -> None:
        while True:
            await trio.sleep(_SAMPLE_SECONDS)
            if self._ended:
                return
            self._ledger.expire(trio.current_time() - self._scenario.patience)
            self._changed.set()
            self._sample(process)

    def _sample(self, process: psutil.Process | None) -> None:
        ledger, now = self._ledger, trio.current_time()
        recent, seconds = ledger.recent, now - self._started
        sample = Sample(
            seconds,
            ledger.sent,
            len(ledger.pending),
            sum(ledger.failures.values()),
            recent.count / (now - self._sampled_at),
            recent.percentile(50),
            recent.percentile(99),
            *measure_memory(process),
        )
        self._on_sample(sample)
        if now - self._sampled_at >= seconds / _MAX_SAMPLES:
            self._samples.append(sample)
            ledger.recent, self._sampled_at = Histogram(), now
        if len(self._samples) > 2 * _MAX_SAMPLES:
            del self._samples[1:_MAX_SAMPLES:2]

    def _report(self, saboteur: Saboteur) -> Report:
        ledger, seconds = self._ledger, self._ended - self._started
        models = [
            {
                "name": subject.name,
                "oracle": subject.oracle,
                "inputs": len(subject.cases),
                "distinct_answers": subject.distinct_answers,
                "latency_us": latency.summary(),
            }
            for subject, latency in zip(self._subjects, ledger.by_model, strict=True)
        ]
        devices = {
            name: {
                "steps": use.steps,
                "fallbacks": use.fallbacks,
                "busy": use.busy_us / 1e6 / seconds,
                "queued_us": use.queued_us.summary(),
            }
            for name, use in sorted(ledger.devices.items())
        }
        return Report(
            seed=self._scenario.seed,
            seconds=seconds,
            sent=ledger.sent,
            throughput=ledger.latency.count / seconds,
            **ledger.failures,
            problems=ledger.problems,
            aborted=self._aborted,
            statuses=dict(ledger.statuses.most_common()),
            latency_us=ledger.latency.summary(),
            models=models,
            priorities={name: ledger.by_priority[name].summary() for name in PRIORITIES if name in ledger.by_priority},
            devices=devices,
            disconnects=self._disconnects,
            faults=dict(saboteur.injected),
            slowest_recovery_s=saboteur.slowest_recovery,
            still_down_s=None if saboteur.killed_at is None else self._ended - saboteur.killed_at,
            samples=self._samples,
        )
