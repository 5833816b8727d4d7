"""Where a command's models run: in a SandBox of its own, or on a server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from ...protocol.client import Client, connect
from ...protocol.status import require
from ..sandbox import SandBox, open_sandbox
from ..timeline import format_of, recording
from .options import device_names
from .terminal import counted, say


def announce_trace(path: Path, inferences: int, dropped: int) -> None:
    older = f"; {dropped:,} older ones were dropped" if dropped else ""
    viewer = " (open it in Perfetto)" if format_of(path) == "json" else ""
    say(f"Wrote the timeline of {counted(inferences, 'request')} to {path}{viewer}{older}.", stderr=True)


async def save_server_trace(client: Client, path: Path, enable: bool | None) -> None:
    answer = await client.trace(enable, format_of(path))
    require(answer["data"] is not None, "the server is not recording; `nnloop trace start` makes it")
    path.write_bytes(answer["data"])
    announce_trace(path, answer["inferences"], answer["dropped"])


@asynccontextmanager
async def open_local(devices: str, threads: int | None, trace: Path | None) -> AsyncIterator[SandBox]:
    async with open_sandbox(device_names(devices), threads) as sandbox:
        with recording(sandbox, trace) as recorder:
            yield sandbox
    if trace and recorder:
        timeline = recorder.timeline()
        announce_trace(trace, len(timeline.inferences), timeline.dropped)


@asynccontextmanager
async def open_runtime(
    address: str | None, token: str | None, devices: str, threads: int | None, trace: Path | None
) -> AsyncIterator[SandBox | Client]:
    if address is None:
        async with open_local(devices, threads, trace) as sandbox:
            yield sandbox
        return
    async with connect(address, token=token) as client:
        was_recording = trace is not None and (await client.trace(None, None))["enabled"]
        if trace:
            await client.trace(True, None)
        try:
            yield client
        finally:
            if trace and not client.failure:
                with trio.CancelScope(shield=True):
                    await save_server_trace(client, trace, enable=was_recording)
