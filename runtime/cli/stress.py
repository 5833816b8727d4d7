"""`nnloop stress`."""

from pathlib import Path
from typing import Annotated, Any, cast, get_args

from typer import Argument, BadParameter, Exit, Option

from .options import (
    DEFAULT_DEVICES,
    Connect,
    Devices,
    Json,
    Partition,
    Threads,
    Token,
    Trace,
    Verbose,
    numbers,
    output_option,
)

DEFAULT_REQUESTS = 2000


def stress(
    models: Annotated[list[Path], Argument(metavar="MODEL", help="One or more .tflite files.")],
    requests: Annotated[
        int | None, Option("--requests", "-n", metavar="N", help=f"How many to send.  [default: {DEFAULT_REQUESTS}]")
    ] = None,
    seconds: Annotated[
        float | None, Option("--seconds", "--duration", metavar="S", help="How long to send for.")
    ] = None,
    concurrency: Annotated[int, Option("--concurrency", "-c", metavar="N", help="Requests kept in flight.")] = 16,
    rate: Annotated[
        float | None, Option(metavar="N", help="Send N a second instead; latency counts from the scheduled time.")
    ] = None,
    connections: Annotated[int, Option(metavar="N", help="Connections that share the requests.")] = 4,
    mix: Annotated[str | None, Option(metavar="W,W...", help="A weight for each model.  [default: equal]")] = None,
    priorities: Annotated[str, Option(metavar="W,W,W", help="Weights of low, medium and high.")] = "0,1,0",
    timeout: Annotated[float | None, Option(metavar="S", help="Each request's deadline.")] = None,
    cancel: Annotated[float, Option(metavar="SHARE", help="Cancel this share of requests, such as 0.05.")] = 0,
    bad: Annotated[float, Option(metavar="SHARE", help="Make this share invalid; they must be refused.")] = 0,
    disconnect_every: Annotated[float | None, Option(metavar="S", help="Drop a connection this often.")] = None,
    faults: Annotated[
        str | None, Option(metavar="LIST", help="What befalls the NPU: any of kill, crash, hang, slow and error.")
    ] = None,
    fault_every: Annotated[float, Option(metavar="S", help="How often a fault does.")] = 1,
    inputs: Annotated[
        int | None, Option(metavar="N", min=1, help="Distinct inputs for each model.  [default: 8 to 256, by its size]")
    ] = None,
    patience: Annotated[float, Option(metavar="S", help="When an unanswered request counts as lost.")] = 60,
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed replays the same requests.")] = 0,
    connect: Connect = None,
    token: Token = None,
    devices: Devices = DEFAULT_DEVICES,
    partition: Partition = "cost",
    threads: Threads = None,
    json: Json = False,
    plot: Annotated[Path | None, output_option("--plot", "Draw throughput, latency and memory.", "FILE.svg")] = None,
    trace: Trace = None,
    verbose: Verbose = 0,
) -> None:
    """Load a SandBox and check every answer.

    Outputs are checked against the numpy reference. Any wrong, lost or duplicate answer makes the exit status 1.
    Ctrl-C ends the run early, with its report.
    """
    import signal

    import trio

    from ...protocol.client import Client
    from ..stress import Embedded, Remote, Report, Scenario, StressRun, make_subject, render_plot
    from ..stress.scenario import Fault
    from .opening import open_runtime
    from .stress_display import live_progress, print_stress_report
    from .terminal import print_json, waiting

    kinds = [kind.strip() for kind in faults.split(",")] if faults else []
    if not set(kinds) <= set(get_args(Fault)):
        raise BadParameter(f"expected any of {', '.join(get_args(Fault))}, not {faults!r}", param_hint="--faults")
    if plot and plot.suffix.lower() != ".svg":
        raise BadParameter("the plot is an SVG picture, so its name must end in .svg", param_hint="--plot")
    scenario = Scenario(
        requests=DEFAULT_REQUESTS if requests is None and seconds is None else requests,
        seconds=seconds,
        concurrency=concurrency,
        rate=rate,
        connections=connections,
        mix=numbers(mix, "--mix") if mix else None,
        priorities=numbers(priorities, "--priorities"),
        timeout=timeout,
        cancel=cancel,
        bad=bad,
        disconnect_every=disconnect_every,
        faults=cast(Any, kinds),
        fault_every=fault_every,
        patience=patience,
        seed=seed,
    )

    async def stop_on_interrupt(run: StressRun) -> None:
        with trio.open_signal_receiver(signal.SIGINT) as signals:
            await anext(signals)
        run.stop()

    async def main() -> Report:
        async with open_runtime(connect, token, devices, threads, trace) as runtime:
            with waiting("Working out the right answers"):
                subjects = [
                    await trio.to_thread.run_sync(make_subject, model, inputs, seed, abandon_on_cancel=True)
                    for model in models
                ]
            if isinstance(runtime, Client):
                target = Remote(runtime, str(connect), token, partition)
            else:
                target = Embedded(runtime, partition)
            with live_progress(scenario) as on_sample:
                run = StressRun(target, subjects, scenario, on_sample)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(stop_on_interrupt, run)
                    report = await run.run()
                    nursery.cancel_scope.cancel()
        return report

    report = trio.run(main)
    if plot:
        plot.write_text(render_plot(report.to_json()))
    if json:
        print_json(report.to_json())
    else:
        print_stress_report(report)
    raise Exit(0 if report.passed else 1)
