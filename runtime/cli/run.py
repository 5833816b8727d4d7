"""`nnloop run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from .options import (
    DEFAULT_DEVICES,
    Connect,
    Devices,
    Json,
    Partition,
    Seed,
    Signature,
    Threads,
    Token,
    Trace,
    Verbose,
    numbers,
    output_option,
)

if TYPE_CHECKING:
    from ..media.metadata import Normalization


def _normalization(pixel_range: str | None, mean: str | None, std: str | None) -> "Normalization | None":
    from ..media.metadata import Normalization

    if pixel_range is not None:
        ends = numbers(pixel_range.replace("..", ","), "--range")
        if len(ends) != 2 or ends[0] == ends[1] or mean or std:
            raise BadParameter(
                "give what black and white become, as in 0,1, with no --mean or --std", param_hint="--range"
            )
        return Normalization.to_range(*ends)
    if mean is None and std is None:
        return None
    normalization = Normalization(numbers(mean or "0", "--mean"), numbers(std or "1", "--std"))
    if not all(normalization.std):
        raise BadParameter("it cannot be 0", param_hint="--std")
    return normalization


def run(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A .tflite file, or with --connect the name of a server's model.")
    ],
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT",
            help="An image, a .wav, .npy, .npz or .bin file, or a folder of them; NAME=FILE for one of several inputs."
            "  [default: seeded random data]",
        ),
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Names of the classes.  [default: the model's own]")
    ] = None,
    label_offset: Annotated[int, Option(metavar="N", help="The class of the first label.")] = 0,
    top: Annotated[int | None, Option(metavar="N", min=1, help="How many classes to show.  [default: 5]")] = None,
    min_score: Annotated[float, Option(metavar="SCORE", help="The weakest detection to show.")] = 0.4,
    pixel_range: Annotated[
        str | None, Option("--range", metavar="LOW,HIGH", help="What black and white pixels become, such as -1,1.")
    ] = None,
    mean: Annotated[str | None, Option(metavar="M[,M,M]", help="Or: subtract this from pixels of 0 to 255...")] = None,
    std: Annotated[str | None, Option(metavar="S[,S,S]", help="...and divide by this.")] = None,
    resize: Annotated[
        Literal["stretch", "crop", "pad"], Option(metavar="HOW", help="Fit an image by stretch, crop or pad.")
    ] = "stretch",
    bgr: Annotated[bool, Option("--bgr", help="The model wants blue first.")] = False,
    sample_rate: Annotated[int | None, Option(metavar="HZ", min=1, help="The rate that the model wants.")] = None,
    seed: Seed = 0,
    json: Json = False,
    output: Annotated[
        Path | None, output_option("--output", "Save the outputs as output_0, output_1...", "FILE.npz")
    ] = None,
    dump: Annotated[Path | None, output_option("--dump", "Save every tensor, for `nnloop diff`.", "FILE.npz")] = None,
    trace: Trace = None,
    connect: Connect = None,
    token: Token = None,
    devices: Devices = DEFAULT_DEVICES,
    partition: Partition = "cost",
    signature: Signature = None,
    threads: Threads = None,
    verbose: Verbose = 0,
) -> None:
    """Run a model on images, recordings or tensors.

    Says how each input was prepared, then shows the top classes, the detections or a summary of each output, and each
    step with its device and times.
    """
    import trio

    from ...protocol.client import Client
    from ...protocol.graph import Model
    from ..media.images import ImageOptions
    from ..media.inputs import InputLoader
    from ..media.labels import parse_labels
    from ..media.metadata import Metadata
    from .model_files import metadata_or_warning, signature_names
    from .opening import open_runtime
    from .run_batch import Batch
    from .terminal import waiting

    if output and output.suffix.lower() != ".npz":
        raise BadParameter("the outputs are saved together, so the name must end in .npz", param_hint="--output")
    images = ImageOptions(_normalization(pixel_range, mean, std), resize, bgr)
    names = parse_labels(labels.read_bytes(), str(labels)).shifted(label_offset) if labels else None
    served = connect is not None and not model.exists() and model.suffix != ".tflite"
    content = b"" if served else model.read_bytes()
    graph = None if served else Model.from_tflite(content, signature)
    metadata = Metadata() if served else metadata_or_warning(content)

    async def main() -> bool:
        async with open_runtime(connect, token, devices, threads, trace) as runtime:
            if served and isinstance(runtime, Client):
                prepared = await runtime.model(str(model))
            else:
                with waiting("Preparing the model"):
                    prepared = await runtime.prepare(content, partition=partition, signature=signature, name=model.stem)
            aliases = signature_names(graph) if graph else ()
            loader = InputLoader(prepared.inputs, metadata, images, sample_rate, seed, aliases)
            requests = loader.requests(inputs or [])
            if dump:
                from ..reports import write_dump

                if graph is None or len(requests) > 1:
                    raise BadParameter("it needs the model's file, and one input", param_hint="--dump")
                write_dump(dump, graph, [each.array for each in loader.load(requests[0])])
            many = len(requests) > 1 or any(Path(argument).is_dir() for argument in inputs or [])
            return await Batch(prepared, loader, names, top, min_score, json, output).run(requests, many)

    raise Exit(0 if trio.run(main) else 1)
