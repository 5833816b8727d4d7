"""The form of a model that shows its inner values."""

from attrs import evolve

from ...protocol.graph import Model


def keep_all_tensors(model: Model) -> Model:
    """Make every tensor that the main subgraph computes an output, after the model's own outputs."""
    main = model.main
    outputs = set(main.outputs)
    inner = tuple(tensor for operation in main.operations for tensor in operation.outputs if tensor not in outputs)
    subgraphs = list(model.subgraphs)
    subgraphs[model.entry] = evolve(main, outputs=main.outputs + inner)
    return evolve(model, subgraphs=tuple(subgraphs))
