"""`nnloop demo`."""

from typing import Annotated

from typer import Exit, Option

from .options import Threads, Trace, Verbose


def demo(
    requests: Annotated[int, Option(metavar="N", min=1, max=1000, help="How many to send at once.")] = 16,
    threads: Threads = None,
    trace: Trace = None,
    verbose: Verbose = 0,
) -> None:
    """See it all work, with no file needed.

    Builds a small network, splits it between the emulated NPU and the CPU, serves it on a private socket, sends it
    concurrent requests, and checks each output against the numpy reference.
    """
    import trio

    from .demonstration import demonstrate

    raise Exit(0 if trio.run(demonstrate, requests, threads, trace) else 1)
