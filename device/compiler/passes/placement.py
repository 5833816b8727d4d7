"""Removing copies, by having a buffer made where it would have been copied to: inside a concatenation or a border."""

from attrs import evolve

from ..expressions import Load
from ..kernels.elementwise import Elementwise
from ..lowering import Schedule
from ..task import Task
from ..views import View
from .usage import Usage


def place(schedule: Schedule) -> Schedule:
    usage = Usage(schedule)
    for position in reversed(range(len(schedule.tasks))):
        copy = usage.tasks[position]
        if not (isinstance(copy, Elementwise) and isinstance(copy.expression, Load)):
            continue
        source, home = copy.expression.view, copy.output
        if (
            not source.is_whole
            or source.dtype != home.dtype
            or source.buffer.data is not None
            or source.buffer in usage.outside
        ):
            continue
        users = (usage.readers[source.buffer] | usage.writers[source.buffer]) - {position}
        moved = {user: _moved(usage.tasks[user], source, home) for user in users}
        if all(moved.values()):
            usage.remove(position)
            for user, task in moved.items():
                assert task is not None
                usage.put(user, task)
    return usage.schedule()


def _moved(task: Task, source: View, home: View) -> Task | None:
    """The task with the source's buffer at its new home, if it can work there."""

    def translate(view: View) -> View | None:
        if view.buffer is not source.buffer:
            return view
        if home.is_dense:
            return evolve(view, buffer=home.buffer, offset=home.offset + view.offset)
        distinct = evolve(
            view, shape=tuple(size if stride else 1 for size, stride in zip(view.shape, view.strides, strict=True))
        )
        reshaped = home.reshape(distinct.shape) if task.fusable and distinct.is_whole and home.has_dense_rows else None
        return reshaped and reshaped.broadcast(view.shape)

    views = {view: translate(view) for view in (task.output, *task.reads)}
    if not all(views.values()):
        return None
    task = task.map_views(lambda view: views[view] or view)
    return task if task.accepts_inputs() else None
