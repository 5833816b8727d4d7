"""From a graph's operations to tasks, one module of rules for each family."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve, frozen

from ....protocol.graph import Subgraph, Tensor
from ..task import Task
from ..vector import Vectors
from ..views import View
from . import convolution, elementwise, matrix, movement, pooling, recurrent, reduction, resize, softmax  # noqa: F401
from .context import BYTE_VALUES, Lowering
from .rules import find_rule

__all__ = ["Schedule", "find_rule", "lower"]


@frozen
class Schedule:
    """Tasks in order. Sources and results are dense, and hold values as their tensors do."""

    tasks: Sequence[Task]
    sources: Sequence[View]
    results: Sequence[View]


def lower(graph: Subgraph, vectors: Vectors) -> Schedule:
    graph = evolve(graph, tensors=tuple(map(evolve, graph.tensors)))  # values are kept by each tensor's identity
    lowering = Lowering(vectors)

    def flipped(tensor: Tensor, view: View) -> View:
        return lowering.translate(view, BYTE_VALUES ^ 128) if tensor.dtype == np.int8 else view

    sources = []
    for tensor in (graph.tensors[index] for index in graph.sources):
        sources.append(View.empty(tensor.dtype, tensor.shape))
        lowering.values[tensor] = flipped(tensor, sources[-1]) if tensor.size else sources[-1]

    labelled = 0
    waiting: list[int] = []

    def label_new_tasks() -> None:
        """An operation that makes no task of its own is counted with the next that does."""
        nonlocal labelled
        if len(lowering.tasks) > labelled:
            operations = tuple(dict.fromkeys(waiting or [graph.operations[-1].index]))
            lowering.tasks[labelled:] = [evolve(task, operations=operations) for task in lowering.tasks[labelled:]]
            labelled = len(lowering.tasks)
            waiting.clear()

    for operation in graph.operations:
        node = graph.node(operation)
        rule = find_rule(node)
        assert rule is not None, f"{operation.type} cannot be compiled"
        values = rule(lowering, node)
        lowering.values.update(zip(node.outputs, values if isinstance(values, Sequence) else [values], strict=True))
        waiting.append(operation.index)
        label_new_tasks()

    results = []
    for tensor in (graph.tensors[index] for index in graph.results):
        view = flipped(tensor, lowering.view(tensor))
        results.append(lowering.dense(view) if view.buffer.data is None else lowering.copy(view))
    label_new_tasks()
    return Schedule(lowering.tasks, sources, results)
