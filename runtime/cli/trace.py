"""`nnloop trace`: a running server's timeline, and Arm NN's streams."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from .help_text import PlainCommand
from .options import Connect, Token, writable

trace = Typer(help="Trace a running server, or convert an Arm NN timeline.")

Destination = Annotated[
    Path,
    Argument(
        metavar="FILE", dir_okay=False, callback=writable, help="FILE.json for Perfetto, FILE.bin in Arm NN's format."
    ),
]


def _switch(address: str | None, token: str | None, enable: bool | None, file: Path | None) -> None:
    import trio

    from ...protocol.client import connect
    from .opening import save_server_trace

    async def main() -> None:
        async with connect(address, token=token) as client:
            await (save_server_trace(client, file, enable) if file else client.trace(enable, None))

    trio.run(main)


@trace.command(cls=PlainCommand)
def start(connect: Connect = None, token: Token = None) -> None:
    """Make a server record. Only its owner may."""
    _switch(connect, token, True, None)
    print("Recording. `nnloop trace stop FILE` ends it and saves the timeline.")


@trace.command(cls=PlainCommand)
def save(file: Destination, connect: Connect = None, token: Token = None) -> None:
    """Save what a server has recorded, and let it go on."""
    _switch(connect, token, None, file)


@trace.command(cls=PlainCommand)
def stop(file: Destination, connect: Connect = None, token: Token = None) -> None:
    """Save what a server has recorded, and make it stop."""
    _switch(connect, token, False, file)


@trace.command(cls=PlainCommand)
def convert(
    stream: Annotated[Path, Argument(metavar="STREAM", help="A binary timeline from Arm NN or nnloop.")],
    file: Destination,
) -> None:
    """Turn an Arm NN stream into a trace for Perfetto."""
    from .. import timeline
    from .opening import announce_trace

    read = timeline.read_armnn(stream.read_bytes())
    timeline.save(read, file)
    announce_trace(file, len(read.inferences), read.dropped)
