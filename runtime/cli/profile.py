"""`nnloop profile`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from .options import (
    DEFAULT_DEVICES,
    Devices,
    Json,
    ModelFile,
    Partition,
    Signature,
    Threads,
    Verbose,
    device_names,
    output_option,
)


def profile(
    model: ModelFile,
    runs: Annotated[int, Option(metavar="N", min=1, help="Timed runs; each figure is their median.")] = 20,
    top: Annotated[int | None, Option(metavar="N", min=1, help="Show only the N slowest layers.")] = None,
    json: Json = False,
    html: Annotated[Path | None, output_option("--html", "Write the plan's report, with these times.")] = None,
    devices: Devices = DEFAULT_DEVICES,
    partition: Partition = "cost",
    signature: Signature = None,
    threads: Threads = None,
    verbose: Verbose = 0,
) -> None:
    """Show measured beside modelled time for each layer.

    Measured times are this host's, on random data. Modelled times are for the emulated board.
    """
    import trio

    from ...device.npu import resolve_devices
    from ...protocol.graph import Model
    from ..sandbox import open_sandbox
    from .profiling import Profile, measure, print_profile
    from .terminal import print_json, waiting

    content = model.read_bytes()

    async def main() -> Profile:
        async with open_sandbox(device_names(devices), threads) as sandbox:
            prepared = await sandbox.prepare(content, partition=partition, signature=signature, name=model.stem)
            return await measure(sandbox, prepared, runs)

    with waiting("Measuring"):
        found = trio.run(main)
    if html:
        from ..reports import explain, render_html

        measured = {layer.operations: layer.measured_us for layer in found.layers}
        graph, boards = Model.from_tflite(content, signature), resolve_devices(device_names(devices))
        report = explain(graph, boards, strategy=partition, measured=measured, name=model.name)
        html.write_text(render_html([report]), encoding="utf-8")
    if json:
        print_json(found.to_json())
    else:
        print_profile(found, top)
