"""`nnloop inspect`."""

from .options import ModelFile


def inspect(model: ModelFile) -> None:
    """Show a model's inputs, outputs, operators and size."""
    from ...protocol import Model
    from .terminal import print_table

    graph = Model.from_tflite(model.read_bytes()).main
    print_table(["Input", "Type"], [(graph.tensors[i].name, graph.tensors[i].describe()) for i in graph.inputs])
