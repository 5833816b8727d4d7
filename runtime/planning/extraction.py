"""One step of a plan as a model of its own."""

from attrs import evolve

from ...device.lowering.liveness import renumbered
from ...protocol.graph import OMITTED, Model, Subgraph
from ...protocol.operations.control import ControlFlow
from .plan import Step

_UNUSED = Subgraph((), (), (), ())


def step_model(specialised: Model, step: Step) -> Model:
    """A model from `step.inputs` to `step.outputs`, in that order, with only the tensors and subgraphs that it needs.

    Tensors are renumbered. Subgraphs keep their numbers, so one that the step never calls is left empty.
    """
    graph = specialised.main
    operations = [graph.operations[position] for position in step.positions]
    touched = (tensor for operation in operations for tensor in (*operation.reads, *operation.outputs))
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys((*step.inputs, *touched)))}

    def place(tensor: int) -> int:
        return OMITTED if tensor == OMITTED else numbers[tensor]

    main = Subgraph(
        tensors=tuple(graph.tensors[tensor] for tensor in numbers),
        operations=tuple(renumbered(operation, place) for operation in operations),
        inputs=tuple(map(place, step.inputs)),
        outputs=tuple(map(place, step.outputs)),
        name=graph.name,
    )
    needed, unvisited = {specialised.entry: main}, [main]
    while unvisited:
        for operation in unvisited.pop().operations:
            for callee in operation.kind.subgraphs if isinstance(operation.kind, ControlFlow) else ():
                if callee not in needed:
                    needed[callee] = specialised.subgraphs[callee]
                    unvisited.append(needed[callee])
    subgraphs = tuple(needed.get(number, _UNUSED) for number in range(max(needed) + 1))
    return evolve(specialised, subgraphs=subgraphs, signatures={})
