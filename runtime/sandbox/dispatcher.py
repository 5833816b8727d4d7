"""A request's way through the loop. Everything here is synchronous: a request costs no task and no cancel scope.

    receipt -> its turn in the session -> admission -> its form -> the gate -> steps -> answer

`answer` is the only way out, from wherever the request is, and it works once. That gives exactly one answer, and makes
a session's state change if and only if the answer is a result.

One answer often lets another request go on, which may be answered on the spot in turn. Such follow-ups go through
`_soon`, a trampoline, so the stack stays flat and no callback sees a half-made change.
"""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import trio

from ...device import RunControl, Spans
from ...device.process import abandon_at_fork, as_failure
from ...protocol.results import Output, Result, StepDone, step_map
from ...protocol.status import ErrorStatus, NNLoopError
from ..actors import Actor, Job
from ..scheduling import Admission, Deadlines, FairQueue
from ..timeline import Inference, Recorder, StepRun
from ..timeline import Network as Structure
from .forms import Form, Stage
from .inbox import Inbox
from .library import Library
from .request import Request
from .settings import Limits
from .specialising import Specialising

log = logging.getLogger("nnloop")

_ON_THE_SPOT_NS = 1_000_000
"""After this long without a return to the loop, even quick steps go to the workers."""


def missed_deadline(timeout: float | None) -> NNLoopError:
    return NNLoopError(ErrorStatus.MISSED_DEADLINE_TRANSIENT, f"no result within the timeout of {timeout:g} s")


class Dispatcher:
    def __init__(self, library: Library, limits: Limits, lanes: int) -> None:
        self.limits = limits
        self.spare_actor = library.spare_actor
        self.recorder: Recorder | None = None
        self.is_closing = False
        self.admission = Admission(limits.requests, limits.request_bytes)
        self.waiting: FairQueue[Request] = FairQueue()
        self.active: dict[Request, None] = {}
        self.off_loop: list[None] = []
        """One element for each request that a blocking caller is running by itself."""
        self.succeeded = 0
        self.failed: Counter[str] = Counter()
        self.session_count = 0
        self._gate_width = 2 * lanes
        self._specialising = Specialising(library, self._specialised)
        self._deadlines: Deadlines[Request] = Deadlines()
        self._alarm = trio.CancelScope()
        self._ended = Inbox(self._job_ended).post
        self._control = RunControl()
        self._follow_ups: deque[tuple[Callable[[Request], None], Request]] = deque()
        self._busy_since: int | None = None
        abandon_at_fork(self)

    def abandon(self) -> None:
        self.is_closing = True

    def count_failure(self, error: Exception) -> NNLoopError:
        """For a request that ends without having been received."""
        failure = as_failure(error)
        self.failed[failure.status.name] += 1
        return failure

    def receive(self, request: Request) -> None:
        self.active[request] = request.owner.requests[request] = None
        for array in request.inputs:
            if array is not None:
                request.nbytes += array.nbytes
        if request.timeout is not None:
            left = request.timeout - (time.monotonic_ns() - request.received_ns) / 1e9
            request.deadline = trio.current_time() + left
            request.ticket = self._deadlines.add(request, request.deadline)
            if request.deadline < self._alarm.deadline:
                self._alarm.deadline = request.deadline
        if not request.owner.is_embedded and not self._admit(request):
            self.answer(request, self._overloaded())
            return
        if request.session is not None:
            request.session.requests[request] = None
            if len(request.session.requests) > 1:
                return
        self._soon(self._seek_admission, request)

    def answer(self, request: Request, outcome: Result | NNLoopError) -> None:
        network, form = request.network, request.form
        if network is None:
            return
        if request.ticket is not None:
            self._deadlines.discard(request.ticket)
            if isinstance(outcome, Result) and trio.current_time() > request.deadline:
                outcome = missed_deadline(request.timeout)
        if isinstance(outcome, NNLoopError):
            self.failed[outcome.status.name] += 1
        else:
            self.succeeded += 1
            if request.session is not None and form is not None:
                request.session.commit(form.next_state(request.values), outcome)
        if request.recorder is not None:
            _record(request, request.recorder, form.structure if form else Structure(network.name, ()), outcome)
        self._vacate(request)
        notify(request.on_done, request.tag, outcome)
        self._run_follow_ups()

    async def watch_deadlines(self, scope: trio.CancelScope) -> None:
        with scope:
            while True:
                with trio.CancelScope(deadline=self._deadlines.earliest) as self._alarm:
                    await trio.sleep_forever()
                for request in self._deadlines.expired(trio.current_time()):
                    self.answer(request, missed_deadline(request.timeout))

    def _vacate(self, request: Request) -> None:
        """Take an answered request out of everything, and let those behind it go on."""
        request.network = request.form = None
        request.inputs, request.values = [], {}
        del self.active[request], request.owner.requests[request]
        for job, actor in request.jobs.items():
            actor.withdraw(job)
        request.jobs.clear()
        if request.leave_queue is not None:
            request.leave_queue(request)
            request.leave_queue = None
        if (gate := request.gate) is not None:
            gate.inside -= 1
            if gate.waiting.size:
                following = gate.waiting.pop()
                following.leave_queue, following.gate = None, gate
                gate.inside += 1
                self._follow_ups.append((self._start, following))
        if request.session is not None and request in (queue := request.session.requests):
            was_first = next(iter(queue)) is request
            del queue[request]
            if was_first and queue:
                self._follow_ups.append((self._seek_admission, next(iter(queue))))
        if request.is_admitted:
            self.admission.give_back(request.owner.account, request.nbytes)
        self._admit_waiting()

    def _soon(self, action: Callable[[Request], None], request: Request) -> None:
        self._follow_ups.append((action, request))
        self._run_follow_ups()

    def _run_follow_ups(self) -> None:
        if self._busy_since is not None or not self._follow_ups:
            return
        self._busy_since = time.monotonic_ns()
        try:
            while self._follow_ups:
                action, request = self._follow_ups.popleft()
                try:
                    if request.network is not None:
                        action(request)
                except Exception as error:  # such as no memory for a copy, or no thread for a worker
                    self.answer(request, as_failure(error))
        finally:
            self._busy_since = None

    def _overloaded(self) -> NNLoopError:
        admission, limits = self.admission, self.limits
        return NNLoopError(
            ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT,
            f"the sandbox is full, with {admission.requests:,} requests and {admission.nbytes:,} bytes of inputs; "
            f"the limits are {limits.requests:,} requests and {limits.request_bytes:,} bytes",
        )

    def _admit(self, request: Request) -> bool:
        request.is_admitted = self.admission.take(request.owner.account, request.nbytes)
        return request.is_admitted

    def _seek_admission(self, request: Request) -> None:
        if request.is_admitted or (not self.waiting.size and self._admit(request)):
            self._seek_form(request)
        else:
            _wait_in(self.waiting, request)
            self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self.waiting.size and self._admit(self.waiting.peek()):
            request = self.waiting.pop()
            request.leave_queue = None
            self._follow_ups.append((self._seek_form, request))

    def _seek_form(self, request: Request) -> None:
        if request.owner.is_embedded:
            # A deadline is answered while a step still runs, and the caller may then write to its arrays.
            request.inputs = [None if array is None else array.copy() for array in request.inputs]
        if request.form is None:
            network = request.network
            assert network is not None
            specs = network.specs(request.inputs)
            request.form = network.form_for(specs)
            if request.form is None:
                self._specialising.wait_for(network, specs, request)
                return
        self._seek_gate(request)

    def _specialised(self, request: Request, outcome: Form | NNLoopError) -> None:
        if isinstance(outcome, NNLoopError):
            self.answer(request, outcome)
        elif not request.is_answered:
            request.form = outcome
            self._soon(self._seek_gate, request)

    def _seek_gate(self, request: Request) -> None:
        if gates := _form(request).gates:
            gate = gates[request.priority]
            if gate.inside >= self._gate_width:
                _wait_in(gate.waiting, request)
                return
            gate.inside += 1
            request.gate = gate
        self._start(request)

    def _start(self, request: Request) -> None:
        form = _form(request)
        if request.ticket is not None and trio.current_time() >= request.deadline:
            self.answer(request, missed_deadline(request.timeout))
            return
        request.values = form.bind(request.inputs, request.session and request.session.values)
        request.waits = form.waits.copy()
        if request.on_event is not None:
            _announce_outputs(request, tuple(request.values))
        if not form.stages:
            self._succeed(request)
        # Waiting for admission, the session or the gate is queueing too. Compiling is not.
        ready_ns = request.received_ns + request.compiling_ns
        self._launch(request, [stage for stage in form.stages if not form.waits[stage.step.index]], ready_ns)

    def _launch(self, request: Request, stages: list[Stage], ready_ns: int) -> None:
        quick = []
        for stage in stages:
            if request.network is None:
                return
            step, inputs = stage.step, [request.values[tensor] for tensor in stage.inputs]
            job = Job(
                step, inputs, request.priority, request.owner, request.loop_timeout, ready_ns, self._ended, request
            )
            if request.recorder is not None:
                job.spans = Spans()
            if step.quick and time.monotonic_ns() - (self._busy_since or 0) < _ON_THE_SPOT_NS:
                quick.append(job)
            else:
                self._post(request, job, step.actor)
        for job in quick:
            job.step.actor.run(job, self._control)
            job.step.ran_on_the_spot(job.on_device_ns)
            self._job_ended(job)

    def _post(self, request: Request, job: Job, actor: Actor) -> None:
        request.jobs[job] = actor
        actor.post(job)

    def _job_ended(self, job: Job) -> None:
        self._soon(lambda request: self._advance(request, job), job.request)

    def _advance(self, request: Request, job: Job) -> None:
        form = _form(request)
        request.jobs.pop(job, None)
        if job.spans is not None:
            request.runs.append(_step_run(job))
        if job.error is not None:
            if self.spare_actor is not None and (again := job.on_the_cpu()):
                self._post(request, again, self.spare_actor)
            else:
                self.answer(request, job.error)
            return
        log.debug("loop->proc done")
        stage = form.stages[job.step.index]
        request.values.update(zip(stage.outputs, job.outputs, strict=True))
        request.records.append(job.record)
        if request.on_event is not None:
            notify(request.on_event, request.tag, StepDone(**step_map(job.record)))
            _announce_outputs(request, stage.outputs)
        if len(request.records) == len(form.stages):
            self._succeed(request)
            return
        ready = []
        for follower in stage.followers:
            request.waits[follower] -= 1
            if not request.waits[follower]:
                ready.append(form.stages[follower])
        self._launch(request, ready, job.end_ns + job.paced_ns)

    def _succeed(self, request: Request) -> None:
        if request.form is not None:  # an event's listener may have cancelled it
            outputs = request.form.collect(request.values)
            self.answer(request, Result(outputs, sorted(request.records), time.monotonic_ns() - request.received_ns))


def notify(callback: Callable[[Any, Any], object], tag: Any, value: Any) -> None:
    try:
        callback(tag, value)
    except Exception:  # one caller's mistake must not fail the requests of others
        log.exception("a request's callback failed")


def _form(request: Request) -> Form:
    assert request.form is not None
    return request.form


def _wait_in(queue: FairQueue[Request], request: Request) -> None:
    queue.push(request, request.priority, request.owner)
    request.leave_queue = lambda leaving: queue.remove(leaving, leaving.priority, leaving.owner)


def _announce_outputs(request: Request, tensors: tuple[int, ...]) -> None:
    network, form, values, on_event = request.network, request.form, request.values, request.on_event
    if network is None or form is None or on_event is None:
        return
    for index, tensor in enumerate(form.outputs):
        if tensor in tensors and not request.is_answered:
            # A copy, since later steps may read the tensor and the result has it too.
            notify(
                on_event, request.tag, Output(index, network.outputs[index].name, np.array(values[tensor], order="C"))
            )


def _step_run(job: Job) -> StepRun:
    worker, end_ns = (job.process_id, job.thread_id), job.end_ns + job.paced_ns
    return StepRun(
        job.step.index,
        job.step.actor.name,
        *worker,
        job.queued_ns,
        job.start_ns,
        end_ns,
        () if job.spans is None else job.spans,
    )


def _record(request: Request, recorder: Recorder, structure: Structure, outcome: Result | NNLoopError) -> None:
    status = outcome.status.name if isinstance(outcome, NNLoopError) else "OK"
    priority = request.priority.name.lower()
    recorder.add(Inference(structure, request.received_ns, time.monotonic_ns(), request.runs, priority, status))
