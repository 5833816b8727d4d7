"""`nnloop diff`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from .options import Json, ModelFile, Seed, Signature

if TYPE_CHECKING:
    from ...protocol.graph import Array, Model
    from ..reports import Divergence, LayerError


def diff(
    model: ModelFile,
    against: Annotated[
        Path, Option(metavar="DUMP.npz", help="Tensors by name or index, from a board, LiteRT or `run --dump`.")
    ],
    inputs: Annotated[
        list[str] | None, Argument(metavar="INPUT", help="As for `nnloop run`.  [default: the inputs in the dump]")
    ] = None,
    tolerance: Annotated[
        int, Option(metavar="STEPS", min=0, help="How far an integer may be off. Real NPUs often need 1.")
    ] = 0,
    float_tolerance: Annotated[
        float, Option(metavar="SHARE", min=0, help="How far a float may be off, over the tensor's largest value.")
    ] = 1e-3,
    seed: Seed = 0,
    json: Json = False,
    signature: Signature = None,
) -> None:
    """Name the first layer at which a dump of tensors diverges.

    Shows each layer's own error, given the dump's values for its inputs, and its accumulated error. The exit status
    is 1 if a layer diverges.
    """
    from ...protocol.graph import Model
    from ..reports import compare, read_dump
    from .terminal import print_json

    content = model.read_bytes()
    graph = Model.from_tflite(content, signature)
    dump = read_dump(against, graph)
    arrays = _load_inputs(graph, content, inputs, seed) if inputs else _dumped_inputs(graph, dump)
    found = compare(graph, arrays, dump, tolerance, float_tolerance)
    if json:
        print_json(found.to_json())
    else:
        _print_divergence(found)
    raise Exit(1 if found.first or found.different_inputs else 0)


def _load_inputs(model: "Model", content: bytes, arguments: list[str], seed: int) -> "list[Array]":
    from ...protocol.results import TensorInfo
    from ...protocol.status import require
    from ..media.images import ImageOptions
    from ..media.inputs import InputLoader
    from .model_files import metadata_or_warning

    tensors = [TensorInfo.of(model.main.tensors[index]) for index in model.main.inputs]
    loader = InputLoader(tensors, metadata_or_warning(content), ImageOptions(), seed=seed)
    requests = loader.requests(arguments)
    require(len(requests) == 1, f"a dump is of one input, not {len(requests)}")
    return [loaded.array for loaded in loader.load(requests[0])]


def _dumped_inputs(model: "Model", dump: "dict[int, Array]") -> "list[Array]":
    from ...protocol.status import require
    from ..reports.divergence import dumped_value

    arrays = []
    for index in model.main.inputs:
        tensor = model.main.tensors[index]
        require(index in dump, f"the dump does not have the input {tensor.name!r}; give it as INPUT")
        arrays.append(dumped_value(dump[index], tensor.shape if tensor.is_static else dump[index].shape, tensor))
    return arrays


def _shown(layer: "LayerError", error: float) -> str:
    return f"{error:.1e}" if layer.is_float and error else f"{error:.0f}"


def _print_divergence(found: "Divergence") -> None:
    from .terminal import counted, explain, print_table, say

    rows = (
        [
            layer.index,
            layer.type,
            _shown(layer, layer.own),
            _shown(layer, layer.accumulated),
            f"{layer.differing:.1%}",
            "first" if layer is found.first else "diverges" if layer.diverges else "",
        ]
        for layer in found.layers
    )
    print_table([">#", "Type", ">Own error", ">Accumulated", ">Elements off", ""], rows)
    say()
    explain("Each error is the largest: in steps for integers, relative for floats.", "dim")
    if found.missing:
        explain(
            f"The dump lacks {counted(len(found.missing), 'layer')}; an error in one shows in the next that it has."
        )
    if first := found.first:
        say(f"First divergence: operation {first.index} ({first.type})", "bold red")
        explain(f"Its output {first.tensor!r} is off by up to {_shown(first, first.own)}.")
    else:
        say(f"No layer diverges, of {len(found.layers)} compared.", "bold green")
    for name in found.different_inputs:
        explain(f"But the dump's input {name!r} is not the one given here. Check how it was prepared.", "bold red")
