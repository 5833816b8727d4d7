"""A stress run on the terminal: its progress, and its report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..stress import Report, Sample, Scenario
from ..stress.report import Percentiles
from .terminal import counted, duration, explain, print_table, progress_bar, say, size, warn

_COLUMNS = ("p50", "p90", "p99", "p99.9", "max")
_LOG_SECONDS = 10
"""How often progress is a line of its own, where there is no terminal to redraw."""


@contextmanager
def live_progress(scenario: Scenario) -> Iterator[Callable[[Sample], None]]:
    logged = 0.0
    with progress_bar() as bar:
        task = bar.add_task("Preparing", total=1)

        def show(sample: Sample) -> None:
            nonlocal logged
            line = f"{sample.sent:,} sent, {sample.throughput:,.0f}/s, p99 {duration(sample.p99_us)}"
            line += f", {sample.failures:,} FAILED" * bool(sample.failures)
            shares = (sample.sent / (scenario.requests or 1e99), sample.seconds / (scenario.seconds or 1e99))
            bar.update(task, description=line, completed=max(shares))
            if bar.disable and sample.seconds >= logged + _LOG_SECONDS:
                logged = sample.seconds
                say(f"{sample.seconds:.0f} s: {line}", stderr=True)

        yield show


def _latency_row(name: str, latency: Percentiles) -> list[str]:
    return [name, f"{latency['count']:,}", *(duration(latency[column]) for column in _COLUMNS)]


def _print_memory(samples: list[Sample]) -> None:
    rows = []
    for name, field in (("SandBox", "memory"), ("its children", "children_memory"), ("this tool", "own_memory")):
        if values := [value for sample in samples if (value := getattr(sample, field)) is not None]:
            quarters = (values[(len(values) - 1) * quarter // 4] for quarter in range(5))
            rows.append([name, *map(size, quarters), size(max(values))])
    print_table(["Memory", ">start", ">1/4", ">1/2", ">3/4", ">end", ">peak"], rows)


def print_stress_report(report: Report) -> None:
    say(f"{counted(report.sent, 'request')} in {report.seconds:.2f} s: {report.throughput:,.0f} results a second")
    say()
    print_table(
        ["Status", ">Requests", ">Share"],
        [(status, f"{count:,}", f"{count / report.sent:.1%}") for status, count in report.statuses.items()],
    )
    say()
    parts = [(model["name"], model["latency_us"]) for model in report.models if len(report.models) > 1]
    parts += [
        (f"{name} priority", latency) for name, latency in report.priorities.items() if len(report.priorities) > 1
    ]
    print_table(
        ["Latency", ">Results", *(f">{column}" for column in _COLUMNS)],
        [_latency_row(*row) for row in (("all", report.latency_us), *parts)],
    )
    say()
    rows = []
    for name, use in report.devices.items():
        queued = (duration(use["queued_us"][column]) for column in ("p50", "p99"))
        rows.append([name, f"{use['steps']:,}", f"{use['busy']:.0%}", *queued, f"{use['fallbacks']:,}"])
    print_table(["Device", ">Steps", ">Busy", ">Queued p50", ">Queued p99", ">Taken over"], rows)
    say()
    _print_memory(report.samples)
    say()

    troubles = [
        f"{kind} x {count:,}" for kind, count in (*report.faults.items(), ("disconnect", report.disconnects)) if count
    ]
    if troubles:
        say(f"Faults: {', '.join(troubles)}.")
    if report.slowest_recovery_s is not None:
        say(f"After a kill, the NPU served again within {report.slowest_recovery_s:.2f} s.")
    if report.still_down_s is not None:
        say(f"The run ended {report.still_down_s:.2f} s after the last kill, before the NPU was seen to serve.")
    if report.faults and set(report.devices) == {"cpu"}:
        warn("no step ran on the NPU, so its faults tested little; try --partition greedy")
    for model in report.models:
        if model["oracle"] == "idle":
            explain(f"{model['name']} rounds floats as it goes, so it was held to its own answers when idle.")
        if model["distinct_answers"] == 1 < model["inputs"]:
            warn(f"{model['name']} gives one answer to all its inputs, so swapped answers would pass")
    for problem in report.problems:
        explain(problem, "red")
    if report.aborted:
        explain(f"The run ended early: {report.aborted}", "red")
    counts = f"{report.wrong:,} wrong, {report.lost:,} lost, {report.duplicate:,} duplicate (seed {report.seed})"
    say(f"{'PASSED' if report.passed else 'FAILED'}: {counts}", "bold green" if report.passed else "bold red")
