"""Which tasks use which buffers, kept true while a pass replaces and removes tasks."""

from collections import defaultdict

from attrs import evolve

from ..lowering import Schedule
from ..task import Task
from ..views import Buffer


def joined(*operations: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(set().union(*operations)))


class Usage:
    """Tasks are known by their position in the schedule."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.tasks: dict[int, Task] = {}
        self.readers: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, set[int]] = defaultdict(set)
        self.outside = {view.buffer for view in (*schedule.sources, *schedule.results)}
        """Buffers that the caller touches."""
        for position, task in enumerate(schedule.tasks):
            self.put(position, task)

    def put(self, position: int, task: Task) -> None:
        if position in self.tasks:
            self.remove(position)
        self.tasks[position] = task
        self.writers[task.output.buffer].add(position)
        for view in task.reads:
            self.readers[view.buffer].add(position)

    def remove(self, position: int) -> Task:
        task = self.tasks.pop(position)
        self.writers[task.output.buffer].discard(position)
        for view in task.reads:
            self.readers[view.buffer].discard(position)
        return task

    def schedule(self) -> Schedule:
        """An operation that is left with no task is counted with the next task."""
        counted = {operation for task in self.tasks.values() for operation in task.operations}
        tasks: list[Task] = []
        waiting: tuple[int, ...] = ()
        for position, original in enumerate(self._schedule.tasks):
            waiting += tuple(operation for operation in original.operations if operation not in counted)
            if task := self.tasks.get(position):
                tasks.append(evolve(task, operations=joined(waiting, task.operations)) if waiting else task)
                waiting = ()
        if tasks and waiting:
            tasks[-1] = evolve(tasks[-1], operations=joined(waiting, tasks[-1].operations))
        return evolve(self._schedule, tasks=tasks)


def drop_unused(schedule: Schedule) -> Schedule:
    usage = Usage(schedule)
    for position, task in reversed(list(usage.tasks.items())):
        if not (usage.readers[task.output.buffer] or task.output.buffer in usage.outside):
            usage.remove(position)
    return usage.schedule()
