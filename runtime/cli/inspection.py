"""What `nnloop inspect` says of a model."""

from collections import Counter
from pathlib import Path
from typing import Any

from attrs import asdict

from ...protocol.graph import Model, Tensor
from ...protocol.results import TensorInfo
from ..media.metadata import Metadata, Normalization
from .terminal import counted, explain, print_table, say, size


def _weight_kind(tensor: Tensor) -> str:
    if not tensor.is_quantized:
        return str(tensor.dtype)
    return f"{tensor.dtype}, per {'channel' if len(tensor.scales) > 1 else 'tensor'}"


def describe_model(model: Model, metadata: Metadata) -> dict[str, Any]:
    main = model.main
    # A reader may turn one operation of the file into several, which share its index.
    operators = Counter(
        type for graph in model.subgraphs for type in {each.index: each.type for each in graph.operations}.values()
    )
    constants: dict[str, Counter[str]] = {}
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors if tensor.is_constant):
        constants.setdefault(_weight_kind(tensor), Counter()).update(tensors=1, values=tensor.size, bytes=tensor.nbytes)
    inputs = [
        {**TensorInfo.of(main.tensors[index]).to_map(), **asdict(metadata.input(position))}
        for position, index in enumerate(main.inputs)
    ]
    return {
        "name": metadata.name,
        "description": metadata.description,
        "inputs": inputs,
        "outputs": [TensorInfo.of(main.tensors[index]).to_map() for index in main.outputs],
        "labels": metadata.labels and metadata.labels.count,
        "signatures": list(model.signatures),
        "subgraphs": len(model.subgraphs),
        "state_tensors": len(main.state),
        "operators": dict(operators.most_common()),
        "constants": dict(sorted(constants.items(), key=lambda entry: -entry[1]["bytes"])),
    }


def _print_tensors(heading: str, tensors: list[dict[str, Any]]) -> None:
    def row(tensor: dict[str, Any]) -> list[object]:
        quantization = [f"{tensor['scale']:.6g}", tensor["zero_point"]] if tensor["scale"] else ["-", "-"]
        return [tensor["name"], f"{tensor['dtype']}{list(tensor['shape_signature'])}", *quantization]

    say()
    print_table([heading, "=Type", ">Scale", ">Zero point"], map(row, tensors))


def print_description(model: dict[str, Any]) -> None:
    facts = [size(model["file_bytes"]), counted(sum(model["operators"].values()), "operation")]
    if model["subgraphs"] > 1:
        facts.append(counted(model["subgraphs"], "subgraph"))
    if model["state_tensors"]:
        facts.append(f"state in {counted(model['state_tensors'], 'tensor')}")
    explain(f"{Path(model['file']).name}: {', '.join(facts)}", "bold")
    if about := ": ".join(filter(None, (model["name"], model["description"]))):
        explain(" ".join(about.split()))
    if model["signatures"]:
        explain(f"Signatures: {', '.join(model['signatures'])}")

    _print_tensors("Input", model["inputs"])
    for tensor in model["inputs"]:
        if tensor["normalization"]:
            explain(f"The metadata has {tensor['name']} normalised {Normalization(**tensor['normalization'])}.")
        if tensor["sample_rate"]:
            explain(f"The metadata has {tensor['name']} at {tensor['sample_rate']} Hz.")
    _print_tensors("Output", model["outputs"])
    if model["labels"]:
        say(f"The metadata has {counted(model['labels'], 'label')}.")
    say()
    print_table(["Operator", ">Count"], model["operators"].items())
    say()
    print_table(
        ["Constants", ">Tensors", ">Values", ">Size"],
        [(kind, f"{n['tensors']:,}", f"{n['values']:,}", size(n["bytes"])) for kind, n in model["constants"].items()],
    )
