"""A blocking caller with no deadline drives its own request, which spares each step two trips through the loop.

It runs a step on its own thread if the device is idle, and else queues it like any other and waits. Its inputs need
no copy and no admission: a thread has one request at a time, and no answer comes while a step still reads them.
"""

import logging
import threading
from time import monotonic_ns

from ...protocol.results import Inputs, Priority, Result
from ..actors import Actor, Job
from ..actors.actor import closed
from .forms import Form
from .handles import PreparedModel
from .validation import loop_seconds

log = logging.getLogger("nnloop")


def run_directly(
    model: PreparedModel, inputs: Inputs, priority: str | Priority, loop_timeout: float | None
) -> Result | None:
    """None if the request needs the loop: to compile a form, to overlap branches, or to be recorded."""
    received_ns = monotonic_ns()
    dispatcher = model.dispatcher
    dispatcher.off_loop.append(None)
    try:
        network = model.network()
        form = network.usual
        if form is not None and form.fits(inputs):
            arrays = inputs
        else:
            arrays = network.rules.check(inputs)
            form = network.forms.get(network.specs(arrays))
            network.usual = form or network.usual
        if form is None or not form.is_chain or dispatcher.recorder is not None:
            return None
        result = _run_chain(model, form, arrays, Priority.parse(priority), loop_seconds(loop_timeout), received_ns)
    except Exception as error:
        failure = dispatcher.count_failure(closed() if dispatcher.is_closing else error)
        raise failure from failure.__cause__
    finally:
        dispatcher.off_loop.pop()
    dispatcher.succeeded += 1
    return result


def _run_chain(
    model: PreparedModel, form: Form, arrays: Inputs, priority: Priority, loop_timeout: float, received_ns: int
) -> Result:
    values = form.bind(list(arrays), None)  # pyright: ignore[reportArgumentType] (they have been checked)
    records, ready_ns = [], received_ns
    spare_actor = model.dispatcher.spare_actor
    for stage in form.stages:
        inputs = [values[tensor] for tensor in stage.inputs]
        job = Job(stage.step, inputs, priority, model.embedded, loop_timeout, ready_ns, _wake)
        _run(job, stage.step.actor)
        if job.error is not None and spare_actor is not None and (again := job.on_the_cpu()):
            _run(job := again, spare_actor)
        if job.error is not None:
            raise job.error
        log.debug("loop->proc done")
        values.update(zip(stage.outputs, job.outputs, strict=True))
        records.append(job.record)
        ready_ns = job.end_ns + job.paced_ns
    return Result(form.collect(values), records, monotonic_ns() - received_ns)


def _run(job: Job, actor: Actor) -> None:
    if actor.run_if_idle(job):
        return
    job.request = ended = threading.Event()
    try:
        actor.post(job)
        ended.wait()
    except BaseException:
        if not actor.withdraw(job) and job.lane is not None:
            ended.wait()
        raise


def _wake(job: Job) -> None:
    job.request.set()
