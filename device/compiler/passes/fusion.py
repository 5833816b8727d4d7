"""Fusing element-wise tasks into each other, and into the kernel that makes their operand."""

from attrs import evolve

from ..expressions import substitute, walk
from ..kernels.elementwise import Elementwise
from ..lowering import Schedule
from ..task import Task
from ..views import Buffer
from .usage import Usage, joined

_MOST_TERMS = 24
"""An expression is generated once for each vector of a tile, so this bounds the size of the code."""
_FEW_CHANNELS = 6
"""A kernel with fewer leaves most lanes empty: an expression is then quicker in a pass of its own."""


def fuse(schedule: Schedule) -> Schedule:
    usage = Usage(schedule)
    # Backwards, so that both uses in x * sigmoid(x) are in one task by the time that x's maker is looked at.
    for position in reversed(range(len(schedule.tasks))):
        while isinstance(usage.tasks.get(position), Elementwise) and _absorb_one(usage, position):
            pass
    return usage.schedule()


def _absorb_one(usage: Usage, position: int) -> bool:
    consumer = usage.tasks[position]

    def is_private(buffer: Buffer) -> bool:
        return buffer not in usage.outside and usage.readers[buffer] == {position} and len(usage.writers[buffer]) == 1

    makers = {min(usage.writers[view.buffer]) for view in consumer.loads if is_private(view.buffer)}
    # Element-wise makers first, since a task can hold only one other kernel; of those, the latest.
    for maker in sorted(makers, key=lambda at: (isinstance(usage.tasks[at], Elementwise), at), reverse=True):
        if fused := _fused(usage.tasks[maker], consumer):
            usage.remove(maker)
            usage.put(position, fused)
            return True
    return False


def _fused(producer: Task, consumer: Task) -> Task | None:
    made = producer.output
    uses = [view for view in consumer.loads if view.buffer is made.buffer]
    if not (producer.fusable and made.is_whole and all(view.is_whole for view in uses)):
        return None
    if len([*walk(producer.expression), *walk(consumer.expression)]) > _MOST_TERMS:
        return None
    if not isinstance(producer, Elementwise):
        narrow = made.shape[-1] < _FEW_CHANNELS < made.size and len(made.shape) == 4 and made.dtype.kind == "f"
        scattered = not all(view.has_dense_rows or view.strides[-1] == 0 for view in (consumer.output, *consumer.loads))
        if narrow or scattered:
            return None

    if reshaped := consumer.reshape(made.shape):
        consumer = reshaped
    elif isinstance(producer, Elementwise) and (reshaped := producer.reshape(consumer.output.shape)):
        producer = reshaped
    else:
        return None
    expression = substitute(
        consumer.expression, lambda load: producer.expression if load.view.buffer is made.buffer else load
    )
    return evolve(
        producer,
        output=consumer.output,
        expression=expression,
        operations=joined(producer.operations, consumer.operations),
    )
