"""What `nnloop demo` does and says."""

import statistics
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import trio

from ...protocol.client import RemoteModel, connect
from ...protocol.results import Result
from ..demo import face_network
from ..planning import Plan
from ..sandbox import SandBox
from ..servers import open_server
from ..stress.cases import Case, make_subject
from .opening import open_local
from .options import DEFAULT_DEVICES
from .run_display import print_timing
from .terminal import counted, duration, explain, print_table, say, waiting


def _print_plan(plan: Plan) -> None:
    placements = {placement.index: placement for placement in plan.operations}
    rows = []
    for number, step in enumerate(plan.steps):
        types = Counter(placements[index].type for index in step.operations)
        contents = ", ".join(f"{count} {type}" for type, count in types.items())
        rows.append([number, step.device, contents, duration(step.modelled_us)])
    print_table([">Step", "Device", "Operations", ">Modelled"], rows)
    for type, reason in dict.fromkeys((each.type, each.reason) for each in plan.operations if each.reason):
        explain(f"{type} is on the CPU: {reason}")


async def _send_together(model: RemoteModel, cases: Sequence[Case]) -> list[Result]:
    results: dict[int, Result] = {}

    async def send(number: int) -> None:
        results[number] = await model.execute(cases[number].inputs)

    async with trio.open_nursery() as nursery:
        for number in range(len(cases)):
            nursery.start_soon(send, number)
    return [results[number] for number in range(len(cases))]


async def _serve_and_check(sandbox: SandBox, folder: str, requests: int) -> bool:
    network = face_network()
    say("1. The plan", "bold")
    explain(f"A face-recognition network of {len(network.main.operations)} operations, partitioned greedily.")
    with waiting("Compiling"):
        prepared = await sandbox.prepare(network, partition="greedy", name="face")
        cases = (await trio.to_thread.run_sync(make_subject, network, requests)).cases
    _print_plan(prepared.plan)

    async with (
        open_server(sandbox, f"unix://{folder}/demo.sock", models={"face": prepared}) as server,
        connect(server.address) as client,
    ):
        model = await client.model("face")
        await model.execute(cases[0].inputs)  # the first run pays for touching fresh memory
        say()
        say("2. One request, over a private socket", "bold")
        print_timing((await model.execute(cases[0].inputs)).timing)

        say()
        say(f"3. {counted(requests, 'request')} at once, each with its own input", "bold")
        started = trio.current_time()
        results = await _send_together(model, cases)
        elapsed = duration((trio.current_time() - started) * 1e6)

    queued = duration(statistics.median(result.timing.queued_us for result in results))
    explain(f"All were answered in {elapsed}; the median one queued for {queued}.")
    right = sum(case.is_answered_by(result.outputs) for case, result in zip(cases, results, strict=True))
    say(f"{right} of {requests} match the numpy reference bit for bit.", "green" if right == requests else "bold red")
    return right == requests


async def demonstrate(requests: int, threads: int | None, trace: Path | None) -> bool:
    """Whether every output was right."""
    with tempfile.TemporaryDirectory(prefix="nnloop-") as folder:
        async with open_local(DEFAULT_DEVICES, threads, trace) as sandbox:
            passed = await _serve_and_check(sandbox, folder, requests)
    say()
    explain("Next, with a model of your own: `nnloop plan MODEL` or `nnloop run MODEL IMAGE`.", "dim")
    return passed
