"""A server that has a process to itself, and so may set its signals, descriptor limit and garbage collector."""

import contextlib
import gc
import resource
import signal
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import trio

from ...protocol.background import open_background
from ...protocol.status import NNLoopError
from ..planning import Strategy
from ..sandbox import Limits, PreparedModel, SandBox, open_sandbox
from ..timeline import recording
from .limits import ServerLimits
from .server import open_server


async def serve_until_signalled(
    files: Mapping[str, Path],
    partition: Strategy,
    trace: Path | None,
    sandbox_options: Mapping[str, Any],
    server_options: Mapping[str, Any],
) -> None:
    """The first signal drains accepted work. A second, or one that comes while models load, stops at once."""
    limits: ServerLimits = server_options["limits"]
    room = Limits(requests=limits.pending_requests, request_bytes=limits.pending_bytes)
    _allow_descriptors(2 * limits.connections + 256)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, trio.CancelScope() as everything:
        serving, stop = trio.Event(), trio.Event()

        async def watch(signals: AsyncIterator[int]) -> None:
            async for _ in signals:
                if stop.is_set() or not serving.is_set():
                    everything.cancel()
                stop.set()

        async with open_background() as background:
            background.start_soon(watch, signals)
            async with open_sandbox(limits=room, **sandbox_options) as sandbox:
                models = {name: await _prepare(sandbox, name, file, partition) for name, file in files.items()}
                with recording(sandbox, trace):
                    async with open_server(sandbox, models=models, **server_options) as server:
                        gc.freeze()  # a full collection would otherwise walk every module, between two requests
                        gc.set_threshold(10_000)  # and each batch of requests would set off a young one
                        print("".join(f"listening on {address}\n" for address in server.addresses), end="", flush=True)
                        serving.set()
                        await stop.wait()


async def _prepare(sandbox: SandBox, name: str, file: Path, partition: Strategy) -> PreparedModel:
    try:
        return await sandbox.prepare(file, partition=partition, name=name)
    except NNLoopError as error:
        raise NNLoopError(error.status, f"model {name}: {error.message}") from None


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with contextlib.suppress(ValueError, OSError):  # connections past the system's limit wait in the backlog
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
