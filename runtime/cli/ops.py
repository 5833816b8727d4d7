"""`nnloop ops`."""

from typing import Annotated

from typer import Argument, Option

from .options import Json, device_names


def ops(
    operations: Annotated[
        list[str] | None,
        Argument(metavar="[OPERATION]...", help="Show these, with each device's limits.", show_default=False),
    ] = None,
    devices: Annotated[
        str | None,
        Option("--devices", metavar="LIST", help="Device names or NPU profile files, with commas.  [default: all]"),
    ] = None,
    json: Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print a Markdown table.")] = False,
) -> None:
    """List the operations and types that each device supports."""
    from ...device.npu import BUILTIN_PROFILES, resolve_devices
    from ...device.operations_table import operations_table
    from . import ops_display
    from .terminal import print_json

    table = operations_table(resolve_devices(device_names(devices) if devices else ["cpu", *BUILTIN_PROFILES]))
    if operations:
        table = ops_display.select(table, operations)
    if json:
        print_json(ops_display.as_json(table))
    elif markdown:
        print(ops_display.as_markdown(table))
    elif operations:
        ops_display.print_limits(table)
    else:
        ops_display.print_by_device(table)
