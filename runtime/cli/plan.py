"""`nnloop plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from .options import DEFAULT_DEVICES, Devices, Json, ModelFile, Partition, Signature, device_names, output_option

if TYPE_CHECKING:
    from ...protocol.graph import Model


def plan(
    model: ModelFile,
    devices: Devices = DEFAULT_DEVICES,
    boards: Annotated[
        str | None,
        Option(metavar="LIST", help='Instead, compare profiles side by side, each with its own CPU; or "all".'),
    ] = None,
    partition: Partition = "cost",
    max_partitions: Annotated[
        int | None, Option(metavar="N", min=0, help="Keep only the N most valuable steps on the NPU.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail if any operation falls back to the CPU.")] = False,
    shape: Annotated[
        list[str] | None,
        Option("--shape", "--input-shape", metavar="[NAME=]DIMS", help="An input's shape, such as 1,320,320,3."),
    ] = None,
    brief: Annotated[bool, Option("--brief", help="Leave out the table of operations.")] = False,
    json: Json = False,
    html: Annotated[Path | None, output_option("--html", "Write the plan as one self-contained page.")] = None,
    signature: Signature = None,
) -> None:
    """Show what the NPU takes, why not the rest, and how fast.

    Times are modelled for the emulated board. Nothing is run.
    """
    from ...device.npu import BUILTIN_PROFILES, resolve_devices
    from ...protocol.graph import Model
    from ..reports import explain, render_html
    from .plan_table import print_comparison, print_report
    from .terminal import print_json, say

    if boards is None:
        listings = [device_names(devices)]
    elif devices != DEFAULT_DEVICES or not device_names(boards):
        raise BadParameter("give one or more profiles, and no --devices", param_hint="--boards")
    else:
        listings = [[name, "cpu"] for name in (BUILTIN_PROFILES if boards == "all" else device_names(boards))]
    graph = Model.from_tflite(model.read_bytes(), signature)
    graph = _with_input_shapes(graph, shape or [])
    reports = [
        explain(graph, resolve_devices(listed), partition, None, model.name, max_partitions, strict)
        for listed in listings
    ]
    if html:
        html.write_text(render_html(reports), encoding="utf-8", errors="replace")
    if json:
        print_json({"boards": [report.to_json() for report in reports]} if boards else reports[0].to_json())
        return
    if boards:
        print_comparison(reports)
    else:
        print_report(reports[0], operations=not (brief or html))
    if html:
        say(f"Wrote {html}")


def _with_input_shapes(model: "Model", arguments: list[str]) -> "Model":
    """A shape with no name is for the next input in order. Even fixed sizes may change, as they can in LiteRT."""
    import re

    from attrs import evolve

    tensors = [model.main.tensors[index] for index in model.main.inputs]
    positions = {str(at): at for at in range(len(tensors))} | {tensor.name: at for at, tensor in enumerate(tensors)}
    changed = list(model.main.tensors)
    for order, argument in enumerate(arguments):
        name, _, sizes = argument.rpartition("=")
        if (name or str(order)) not in positions:
            names = ", ".join(repr(tensor.name) for tensor in tensors)
            raise BadParameter(f"there is no input {name or order!r}; the inputs are {names}", param_hint="--shape")
        parts = re.split(r"\s*[,x]\s*", sizes.strip("[]() "))
        if not all(re.fullmatch(r"[1-9][0-9]{0,9}", part) for part in parts):
            raise BadParameter(f"expected positive sizes such as 1,224,224,3, got {sizes!r}", param_hint="--shape")
        index = model.main.inputs[positions[name or str(order)]]
        changed[index] = evolve(changed[index], shape=tuple(map(int, parts)), ranked=True, default_shape=None)
    main = evolve(model.main, tensors=tuple(changed))
    return evolve(model, subgraphs=tuple(main if graph is model.main else graph for graph in model.subgraphs))
