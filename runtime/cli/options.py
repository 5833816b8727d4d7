"""Arguments and options that several commands share. Use one as `devices: Devices = DEFAULT_DEVICES`."""

import math
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

DEFAULT_DEVICES = "vsi-npu,cpu"


def _start_logging(verbosity: int) -> int:
    if verbosity:
        import logging

        logging.basicConfig(format="%(asctime)s.%(msecs)03d %(message)s", datefmt="%H:%M:%S")
        logging.getLogger("nnloop").setLevel(logging.DEBUG)
    return verbosity


def writable(path: Path | None) -> Path | None:
    """Refuse now, and not after the work is done."""
    if path is not None and not path.parent.is_dir():
        raise FileNotFoundError(2, "No such folder", str(path.parent))
    return path


def output_option(name: str, help: str, metavar: str = "FILE") -> object:
    """An option that names a file to write."""
    return Option(name, metavar=metavar, help=help, dir_okay=False, callback=writable)


def device_names(devices: str) -> list[str]:
    return [name.strip() for name in devices.split(",") if name.strip()]


def numbers(text: str, option: str) -> tuple[float, ...]:
    """An option's value such as "0.5,0.5,0.5"."""
    try:
        values = tuple(map(float, text.split(",")))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise BadParameter(f"expected numbers with commas between, not {text!r}", param_hint=option)
    return values


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .tflite file.", show_default=False)]
Devices = Annotated[
    str, Option("--devices", metavar="LIST", help="Device names or NPU profile files, best first, with commas.")
]
Partition = Annotated[
    Literal["cost", "greedy"],
    Option("--partition", metavar="HOW", help="cost: the least modelled time. greedy: all that the NPU accepts."),
]
Threads = Annotated[int | None, Option("--threads", metavar="N", min=1, help="Cores to compute on.  [default: all]")]
Signature = Annotated[str | None, Option("--signature", metavar="NAME", help="Which of the model's signatures to use.")]
Connect = Annotated[
    str | None, Option("--connect", metavar="ADDRESS", help="Use the server at tcp://HOST:PORT or unix:///PATH.")
]
Token = Annotated[str | None, Option("--token", metavar="TOKEN", envvar="NNLOOP_TOKEN", help="The server's token.")]
Trace = Annotated[
    Path | None, output_option("--trace", "Record a timeline: FILE.json for Perfetto, FILE.bin in Arm NN's format.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, help="Seed of the random data.")]
Verbose = Annotated[
    int,
    Option(
        "-v", "--verbose", count=True, callback=_start_logging, show_default=False, help="Log the driver's pipeline."
    ),
]
